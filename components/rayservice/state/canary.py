"""Which of `rollout.canary`'s steps an update takes, and how large the new generation is for each."""

import math
from collections.abc import Iterator
from fractions import Fraction

from rayservice.model import serve
from rayservice.model.canary import CanaryStep, ratio
from rayservice.model.fields import Document

from .plan import Plan
from .record import Record, Strategy
from .sizes import Size
from .stored import TextEnum


class Skip(TextEnum):
    """Why an update takes none of its canary steps. Each value completes a sentence that begins with a generation."""

    TOO_OLD = "was deployed by an earlier release of this package, and cannot forward requests"
    NO_PROXY = "cannot forward a part of its requests, since HAProxy takes them"
    OTHER_SCHEME = "cannot forward requests to a generation that differs in TLS"
    NOT_SERVING = "has no Ready pod"


def steps_of(record: Record, plan: Plan, strategy: Strategy) -> tuple[CanaryStep, ...]:
    """Returns none for the release that serves, and for a swap back to one that has served: both must be quick."""
    stable, entry = record.generations.get(record.stable or ""), record.generations.get(plan.generation)
    if stable is None or strategy not in (Strategy.BLUE_GREEN, Strategy.ROLLING):
        return ()
    return () if stable.identity == plan.identity or (entry and entry.has_served) else plan.settings.canary


def fraction_for(weight: str, size: Size, config: Document) -> Fraction:
    """Returns the fraction of the full size that carries a weight.

    Serve rounds a deployment's part to the nearest replica, and none may get fewer than the weight needs. A
    replica that spans pods gets all of them.
    """
    part = ratio(weight)
    needed = {count: math.ceil(count * part) for count in _replica_counts(size, config)}
    enough = (Fraction(100 * replicas - 49, 100 * count) for count, replicas in needed.items() if replicas > 1)
    fraction, unit = max([part, *enough]), size.replica_fraction
    return min(Fraction(1), unit * math.ceil(fraction / unit)) if unit else fraction


def _replica_counts(size: Size, config: Document) -> Iterator[int]:
    listed = [item.get("num_replicas") for _, item in serve.deployments(config)]
    live = [count for counts in size.replicas.values() for count in counts.values()]
    return (count for count in (*listed, *live) if isinstance(count, int))
