"""One-sided tests on counts and histograms. Each returns the chance that noise alone gives a result this bad."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

Histogram = Mapping[int, int]
"""Counts by bucket. A higher bucket is slower."""

_NEGLIGIBLE = 1e-9


def quantile(histogram: Histogram, fraction: float) -> int:
    """Returns the lowest bucket that, with those below it, holds this fraction. The histogram must not be empty."""
    left = fraction * sum(histogram.values()) - _NEGLIGIBLE
    for bucket in sorted(histogram):
        if (left := left - histogram[bucket]) <= 0:
            break
    return bucket


def count_above(histogram: Histogram, bucket: int) -> int:
    return sum(count for other, count in histogram.items() if other > bucket)


def binomial_test(hits: int, tries: int, rate: float) -> float:
    """Tests that the true rate is at most `rate`."""
    if hits <= tries * rate:
        return 1.0
    if not rate:
        return 0.0
    hit, miss = math.log(rate), math.log1p(-rate)
    return _tail(_log_choose(tries, k) + k * hit + (tries - k) * miss for k in range(hits, tries + 1))


def fisher_test(hits: int, tries: int, other_hits: int, other_tries: int) -> float:
    """Tests that the first side's true rate is at most the other's, by Fisher's exact test."""
    if hits * other_tries <= other_hits * tries:
        return 1.0
    both = hits + other_hits
    ways = _log_choose(tries + other_tries, both)
    counts = range(hits, min(both, tries) + 1)
    return _tail(_log_choose(tries, k) + _log_choose(other_tries, both - k) - ways for k in counts)


def quantile_test(one: Histogram, other: Histogram, fraction: float) -> float:
    """Tests that the first side has no more than its part of what lies above the quantile of both together.

    The quantile's own bucket may hold the whole tail, as with a timeout, so it is tried on either side of the cut.
    """
    bucket, sizes = quantile(Counter(one) + Counter(other), fraction), (sum(one.values()), sum(other.values()))
    cuts = (bucket - 1, bucket)
    return 2 * min(fisher_test(count_above(one, cut), sizes[0], count_above(other, cut), sizes[1]) for cut in cuts)


def rank_test(one: Histogram, other: Histogram) -> float:
    """Tests that the first side is not slower as a whole, by the Mann-Whitney test. Ties make it only more lenient."""
    size, other_size = sum(one.values()), sum(other.values())
    wins, below = 0.0, 0
    for bucket in sorted({*one, *other}):
        wins += one.get(bucket, 0) * (below + other.get(bucket, 0) / 2)
        below += other.get(bucket, 0)
    deviation = math.sqrt(size * other_size * (size + other_size + 1) / 12)
    return math.erfc((wins - size * other_size / 2) / deviation / math.sqrt(2)) / 2


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def _tail(logs: Iterable[float]) -> float:
    """Adds up falling probabilities, given as logarithms, until the rest no longer matters."""
    total = 0.0
    for term in map(math.exp, logs):
        total += term
        if term <= total * _NEGLIGIBLE:
            break
    return min(1.0, total)
