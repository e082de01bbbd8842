"""Whether a release is slower than its limits allow, or fails more often than the old generation, route by route.

A limit fails a release only if the measured figure is beyond it, and a test says that noise is unlikely to be why.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeVar

from rayservice.model.canary import Analysis, Latency, percent, ratio
from rayservice.pod import protocol
from rayservice.pod.latency import PER_DOUBLING, bound_of, bucket_of
from rayservice.state.history import Comparison, Figures
from rayservice.state.observations import Latencies, Window
from rayservice.state.reasons import Reason

from . import statistics
from .failures import MIN_FAILURES
from .statistics import Histogram

EARLY = 1e-6
"""The significance level of a look while a step lasts. It is tiny, since there is a look every second."""
FINAL = 1e-3
"""That of the one look at its end."""
_DEFAULT_PERCENTILE = Latency.model_fields["percentile"].default
_ENOUGH = 20
_LISTED = 10
_LATENCIES_WATCHED = 4

Key = TypeVar("Key")


class Verdict(NamedTuple):
    reason: Reason
    text: str


def judge(analysis: Analysis, new: Window, old: Window | None, level: float, with_failures: bool) -> Verdict | None:
    """Returns why the release fails, if it does. The routes share the significance level."""
    enough = max(1, analysis.min_requests)
    if with_failures and old and (lines := list(_more_failures(analysis, new, old, enough, level))):
        limit = f"rollout.analysis.maxErrorIncrease is {analysis.max_error_increase}"
        return _verdict(Reason.ERROR_RATE, f"it fails more requests than the old generation; {limit}", lines)
    if analysis.latency and (lines := list(_too_slow(analysis.latency, new, old, enough, level))):
        return _verdict(Reason.LATENCY, "it is too slow for rollout.analysis.latency", lines)
    return None


def with_overdue(analysis: Analysis, window: Window, pending: Latencies) -> Window:
    """Adds the requests that have waited beyond their route's percentile, at their age so far. It can only rise."""
    latencies, fraction = dict(window.latencies), percentile_of(analysis) / 100
    for route, ages in pending.items():
        answered = latencies.get(route, {})
        usual = statistics.quantile(answered, fraction) if answered else -1
        latencies[route] = _sum([answered, {bucket: count for bucket, count in ages.items() if bucket > usual}])
    return replace(window, latencies=latencies)


def seconds_needed(analysis: Analysis, old: Window) -> float:
    """Returns how long a release must be watched, since no request can be seen to take longer than that."""
    known = [counts for counts in old.latencies.values() if counts and analysis.latency]
    buckets = (statistics.quantile(counts, percentile_of(analysis) / 100) for counts in known)
    return _LATENCIES_WATCHED * max(map(bound_of, buckets), default=0)


def has_enough(window: Window, analysis: Analysis) -> bool:
    """Whether the old generation's traffic of this time can be compared with."""
    return _requests(_sum(window.routes.values())) >= max(_ENOUGH, analysis.min_requests)


def percentile_of(analysis: Analysis | None) -> float:
    return analysis.latency.percentile if analysis and analysis.latency else _DEFAULT_PERCENTILE


def figures(window: Window, percentile: float) -> Figures:
    counts, latencies = _sum(window.routes.values()), _sum(window.latencies.values())
    latency = round(bound_of(statistics.quantile(latencies, percentile / 100)), 4) if latencies else None
    return Figures(requests=_requests(counts), failed=_errors(counts), latency=latency)


def described(comparison: Comparison) -> str:
    sides = (("new", comparison.new), ("old", comparison.old))
    parts = [f"{name} {described_side(side, comparison.percentile)}" for name, side in sides]
    return "; ".join([*parts, *(f"{name} {value}" for name, value in comparison.queries.items())])


def described_side(side: Figures, percentile: float) -> str:
    latency = "" if side.latency is None else f", p{percentile:g} {format_latency(side.latency)}"
    return f"{side.failed} of {side.requests} failed{latency}"


def format_latency(seconds: float) -> str:
    return f"{seconds * 1000:.3g}ms" if seconds < 0.9995 else f"{seconds:.3g}s" if seconds < 100 else f"{seconds:.0f}s"


def _more_failures(analysis: Analysis, new: Window, old: Window, enough: int, level: float) -> Iterator[str]:
    pairs = _paired(new.routes, old.routes, {route: _requests(item) for route, item in new.routes.items()}, enough)
    for route, (ours, theirs) in pairs.items():
        failed, requests, before, of = _errors(ours), _requests(ours), _errors(theirs), _requests(theirs)
        if failed < MIN_FAILURES or not of or failed / requests - before / of <= ratio(analysis.max_error_increase):
            continue
        if statistics.fisher_test(failed, requests, before, of) < level / len(pairs):
            yield f"{route}: {failed} of {requests} failed ({percent(failed / requests)}), against {before} of {of}"


def _too_slow(limits: Latency, new: Window, old: Window | None, enough: int, level: float) -> Iterator[str]:
    sizes = {route: sum(item.values()) for route, item in new.latencies.items()}
    pairs = _paired(new.latencies, old.latencies if old else {}, sizes, enough)
    fraction = limits.percentile / 100
    for route, (ours, theirs) in pairs.items():
        if ours.total() < enough:
            continue
        bucket, share = statistics.quantile(ours, fraction), level / len(pairs)
        measured = f"{route}: p{limits.percentile:g} is {format_latency(bound_of(bucket))} in {ours.total()} requests"
        if limits.max and _exceeds(ours, bucket_of(limits.max), fraction, share):
            yield f"{measured}; max is {format_latency(limits.max)}"
        elif limits.max_increase and theirs and _is_slower(ours, theirs, limits.max_increase, fraction, share):
            before = format_latency(bound_of(statistics.quantile(theirs, fraction)))
            yield f"{measured}, against {before} in {theirs.total()}; maxIncrease is {limits.max_increase}"


def _exceeds(histogram: Histogram, bucket: int, fraction: float, level: float) -> bool:
    above = statistics.count_above(histogram, bucket)
    return statistics.binomial_test(above, sum(histogram.values()), 1 - fraction) < level


def _is_slower(ours: Histogram, theirs: Histogram, increase: str, fraction: float, level: float) -> bool:
    """Compares with the old generation, slowed down by as much as is allowed.

    Few requests lie above a high percentile, so a slowdown of all of them counts as evidence too.
    """
    shift = math.ceil(PER_DOUBLING * math.log2(1 + ratio(increase)))
    allowed = {bucket + shift: count for bucket, count in theirs.items()}
    if statistics.quantile(ours, fraction) <= statistics.quantile(allowed, fraction):
        return False
    return min(statistics.quantile_test(ours, allowed, fraction), statistics.rank_test(ours, allowed)) < level / 2


def _paired(
    new: Mapping[str, Mapping[Key, int]], old: Mapping[str, Mapping[Key, int]], sizes: Mapping[str, int], enough: int
) -> dict[str, tuple[Counter[Key], Counter[Key]]]:
    """Pairs the two sides' counts by route. Routes with too few requests of their own are taken together."""
    groups = {route: [route] for route in new if sizes[route] >= enough}
    if rest := [route for route in new if route not in groups and sizes[route]]:
        groups.setdefault(rest[0] if len(rest) == 1 else protocol.OTHER_ROUTES, []).extend(rest)
    return {
        name: (_sum(new[route] for route in routes), _sum(old.get(route, {}) for route in routes))
        for name, routes in groups.items()
    }


def _sum(parts: Iterable[Mapping[Key, int]]) -> Counter[Key]:
    return sum(map(Counter, parts), Counter())


def _requests(counts: Mapping[str, int]) -> int:
    """A stream is counted as it begins, which may be before the time in which it breaks."""
    return max(counts.get(protocol.REQUESTS, 0), _errors(counts))


def _errors(counts: Mapping[str, int]) -> int:
    return sum(counts.get(kind, 0) for kind in protocol.ERRORS)


def _verdict(reason: Reason, headline: str, lines: list[str]) -> Verdict:
    return Verdict(reason, "\n  ".join([headline, *lines[:_LISTED]]))
