"""Which of `rollout.canary`'s steps an update takes, why it skips them, and the new generation's size in each."""

import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from rayservice.model import serve
from rayservice.model.canary import CanaryStep, ratio
from rayservice.model.fields import Document

from .observations import Pod, Report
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
    """Returns the steps that are left: from the weight of an interrupted run, or that of a standby that is promoted.

    The last step always stays, so that no release that is new reaches the switch unjudged.
    """
    stable, steps = record.generations.get(record.stable or ""), plan.settings.canary
    if not (stable and steps and strategy in (Strategy.BLUE_GREEN, Strategy.ROLLING)) or has_served(record, plan):
        return ()
    held = stable.standby_weight if stable.splits_to == plan.generation else "0%"
    reached = record.update.canary_weight if record.update and record.candidate == plan.generation else None
    last = steps[-1].model_copy(update={"weight": max(held, steps[-1].weight, key=ratio)})
    return (*(step for step in steps[:-1] if ratio(step.weight) >= max(ratio(held), ratio(reached or "0%"))), last)


def has_served(record: Record, plan: Plan) -> bool:
    """Whether the update replaces a damaged generation, or swaps back. Neither may wait for steps or for traffic."""
    stable, entry = record.generations.get(record.stable or ""), record.generations.get(plan.generation)
    if stable is None or record.stable == plan.generation:
        return False
    return stable.identity == plan.identity or bool(entry and entry.has_served)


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


def why_not_split(
    record: Record, generation: str, pods: Sequence[Pod], reports: Mapping[str, Report | None], to_tls: bool | None
) -> Skip | None:
    """Goes by what its agents say. Their silence is no reason, since that would skip a canary over a dropped call."""
    serving = [pod for pod in pods if pod.serving and pod.matches(record.selector(generation))]
    answers = {report.can_split for pod in serving if (report := reports.get(pod.name))}
    if not serving:
        return Skip.NOT_SERVING
    if answers and True not in answers:
        return Skip.TOO_OLD if None in answers else Skip.NO_PROXY
    return Skip.OTHER_SCHEME if to_tls not in (None, serving[0].serves_tls) else None


def _replica_counts(size: Size, config: Document) -> Iterator[int]:
    listed = [item.get("num_replicas") for _, item in serve.deployments(config)]
    live = [count for counts in size.replicas.values() for count in counts.values()]
    return (count for count in (*listed, *live) if isinstance(count, int))
