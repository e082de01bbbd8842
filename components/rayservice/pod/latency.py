"""The buckets in which latencies are counted. Part of the agent's protocol."""

from __future__ import annotations

import math

PER_DOUBLING = 16
"""So each bucket's bound is 4.4% above the one before."""
_FIRST_BOUND = 0.0001


def bucket_of(seconds: float) -> int:
    """Returns the lowest bucket whose bound is not below this time."""
    return math.ceil(PER_DOUBLING * math.log2(seconds / _FIRST_BOUND)) if seconds > _FIRST_BOUND else 0


def bound_of(bucket: int) -> float:
    return _FIRST_BOUND * math.pow(2, bucket / PER_DOUBLING)
