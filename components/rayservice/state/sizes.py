"""A generation's size, and the arithmetic of a rolling update, in which it runs a fraction of its full size."""

import math
from collections.abc import Mapping
from fractions import Fraction

from rayservice.model.groups import HEAD_GROUP
from rayservice.model.units import surge_of

from .stored import Stored

Pods = Mapping[str, int]
FULL = Fraction(1)


class Size(Stored):
    pods: dict[str, int]
    """By group."""
    replicas: dict[str, dict[str, int]] = {}
    """By application and deployment. They count only where a deployment autoscales."""
    spans: dict[str, int] = {}
    """By group, the pods that one replica takes, where that is several."""

    @property
    def replica_fraction(self) -> Fraction | None:
        """Returns the fraction of its group that the widest replica takes."""
        shares = (Fraction(span, size) for group, span in self.spans.items() if (size := self.pods.get(group)))
        return max(shares, default=None)


def larger(one: Size, other: Size) -> Size:
    """Takes the higher number for each group and each deployment."""

    def each(first: Mapping[str, int], second: Mapping[str, int]) -> dict[str, int]:
        return {key: max(first.get(key, 0), second.get(key, 0)) for key in {**first, **second}}

    names = {**one.replicas, **other.replicas}
    replicas = {name: each(one.replicas.get(name, {}), other.replicas.get(name, {})) for name in names}
    return Size(pods=each(one.pods, other.pods), replicas=replicas, spans=each(one.spans, other.spans))


def following(size: Size, live: Size) -> Size:
    """Grows a size to the live one.

    If a deployment has scaled to zero since, one that has scaled up from zero is left out: they may share a GPU.
    """

    def with_replicas(replicas: Mapping[str, Mapping[str, int]]) -> set[tuple[str, str]]:
        return {(application, name) for application, counts in replicas.items() for name in counts}

    if not with_replicas(size.replicas) <= with_replicas(live.replicas):
        known = {
            application: {name: live.replicas.get(application, {}).get(name, 0) for name in counts}
            for application, counts in size.replicas.items()
        }
        live = Size(pods=live.pods, replicas=known)
    return larger(size, live)


def part_of(full: Pods, fraction: Fraction) -> dict[str, int]:
    """Returns the pods for that fraction: the head, and each group rounded up so that the replicas fit."""
    return {group: size if group == HEAD_GROUP else math.ceil(size * fraction) for group, size in full.items()}


def fraction_of(full: Pods, pods: Pods) -> Fraction:
    """Returns the fraction that these pods can hold, which is that of their smallest group."""
    return min([FULL, *(Fraction(pods.get(group, 0), size) for group, size in _workers(full).items())])


def next_fraction(full: Pods, fraction: Fraction, other_full: Pods, other_pods: Pods, surge: str) -> Fraction:
    """Returns the next step. No group gains more than the surge, or exceeds its size by more with both generations."""
    now, allowed = part_of(full, fraction), {}
    for group, size in _workers(full).items():
        usual = max(size, other_full.get(group, 0))
        extra = surge_of(surge, usual)
        room = usual + extra - other_pods.get(group, 0)
        allowed[group] = max(math.floor(size * fraction) + 1, min(room, now[group] + extra))
    return fraction_of(full, allowed)


def in_whole_replicas(size: Size, fraction: Fraction, above: Fraction = Fraction(0)) -> Fraction:
    """Rounds a step down to whole replicas, where those span pods. If that is not `above`, it takes one more."""
    unit = size.replica_fraction
    if unit is None or fraction == FULL:
        return fraction
    return min(FULL, unit * max(fraction // unit, above // unit + 1))


def _workers(pods: Pods) -> dict[str, int]:
    return {group: size for group, size in pods.items() if size and group != HEAD_GROUP}
