"""The arithmetic of a rolling update. A share is how much of its whole size a generation runs."""

import math
from collections.abc import Mapping
from fractions import Fraction

from rayservice.model.groups import HEAD_GROUP
from rayservice.model.units import surge_of

Pods = Mapping[str, int]
FULL = Fraction(1)


def part_of(whole: Pods, share: Fraction) -> dict[str, int]:
    """Rounded up, so that it holds that share of the replicas, and always has the head."""
    return {group: size if group == HEAD_GROUP else math.ceil(size * share) for group, size in whole.items()}


def fraction_of(whole: Pods, live: Pods) -> Fraction:
    return min([FULL, *(Fraction(live.get(group, 0), size) for group, size in _workers(whole).items())])


def next_fraction(whole: Pods, share: Fraction, other_whole: Pods, other_live: Pods, surge: str) -> Fraction:
    """The most that a generation may grow to: no group gains more than the surge, or exceeds its size by more."""
    now, allowed = part_of(whole, share), {}
    for group, size in _workers(whole).items():
        usual = max(size, other_whole.get(group, 0))
        extra = surge_of(surge, usual)
        room = usual + extra - other_live.get(group, 0)
        allowed[group] = max(math.floor(size * share) + 1, min(room, now[group] + extra))
    return fraction_of(whole, allowed)


def _workers(pods: Pods) -> dict[str, int]:
    return {group: size for group, size in pods.items() if size and group != HEAD_GROUP}
