"""Whether a release fails its clients. What is normal for some services is judged against the old generation."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from rayservice.pod import protocol
from rayservice.state.observations import Latencies, Report, Routes, Window

from .statistics import binomial_test

MIN_FAILURES = 3
"""So that one stray failure on a quiet service rolls nothing back."""
MIN_SILENCE = 15
_SILENCE_FACTOR = 3
_TOLERANCE = 2
"""How many times the old generation's share, or rate, of clients that leave is still normal."""
_DEVIATIONS = 3
_ENOUGH_REQUESTS = 20
_LISTED = 10

_UNANSWERED = "unanswered"
_LOST = "forwarded requests"
_RELATIVE = (protocol.GAVE_UP, protocol.ABANDONED, protocol.DROPPED)
_DESCRIPTIONS = {
    protocol.SERVER_ERROR: "answered 5xx",
    protocol.TIMED_OUT: "timed out (408)",
    protocol.BROKEN: "streams broke",
    protocol.WEBSOCKET_ERROR: "WebSockets ended in an error",
    protocol.GRPC_ERROR: "gRPC calls ended in an error",
    protocol.GAVE_UP: "clients gave up waiting",
    protocol.ABANDONED: "clients left in the middle, beyond the old generation's share",
    protocol.DROPPED: "WebSockets were dropped, beyond the old generation's share",
    _UNANSWERED: "unanswered for far longer than the old generation took",
}

Failures = Counter[tuple[str, str]]
"""By route and kind."""


def baseline_of(reports: Iterable[Report | None]) -> Window | None:
    """Returns a generation's last window with traffic, or None if it had none or its agents keep none."""
    windows = [report.recent for report in reports if report and report.recent and report.recent.seconds]
    longest: dict[str, float] = {}
    routes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    latencies: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for window in windows:
        for route, counts in window.latencies.items():
            latencies[route].update(counts)
        longest |= {route: max(seconds, longest.get(route, 0)) for route, seconds in window.longest.items()}
        for route in {*window.routes, *window.longest}:
            routes[route].update(window.routes.get(route, {}))
    return Window(max(window.seconds for window in windows), routes, longest, latencies) if routes else None


class Observed:
    """A generation's requests since each pod's first report, since a pod's counters cover its whole life."""

    def __init__(self) -> None:
        self._previous: dict[str, Report] = {}
        self._routes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._latencies: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._slowest_poll: Latencies = {}
        self.pending: defaultdict[str, Counter[int]] = defaultdict(Counter)
        """The requests that wait for their first byte, by their age at the last poll."""
        self._waiting: list[tuple[str, float, int]] = []
        self._seconds = self._last_success = 0.0

    def add(self, reports: Mapping[str, Report | None], seconds: float) -> None:
        """Takes one poll, made after watching for that long."""
        successes, self._seconds = self._successes, seconds
        given = {pod: report for pod, report in reports.items() if report}
        latencies: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self.pending = defaultdict(Counter)
        for pod, report in given.items():
            for route, ages in report.pending.items():
                self.pending[route].update(ages)
            previous = self._previous.get(pod, report)
            previous = Report() if report.answered < previous.answered else previous  # It has restarted.
            for route, counts in _routes_of(report).items():
                self._routes[route] += Counter(counts) - Counter(_routes_of(previous).get(route, {}))
            for route, buckets in report.latencies.items():
                latencies[route] += Counter(buckets) - Counter(previous.latencies.get(route, {}))
        for route, added in latencies.items():
            self._latencies[route] += added
        self._slowest_poll = max(self._slowest_poll, latencies, key=_slowest)
        self._previous |= given
        self._waiting = [item for report in given.values() for item in report.waiting]
        if self._successes > successes:
            self._last_success = seconds

    def add_lost(self, count: int) -> None:
        """Takes requests that another generation forwarded, and that got no answer at all."""
        if count:
            self._routes[_LOST].update({protocol.REQUESTS: count, protocol.SERVER_ERROR: count})

    def window(self, without_slowest_poll: bool = False) -> Window:
        """One stall or cold start delays many requests at once, and is still only one event. So it can be left out."""
        latencies = dict(self._latencies)
        for route, buckets in self._slowest_poll.items() if without_slowest_poll else ():
            if 2 * sum(buckets.values()) < latencies[route].total():
                latencies[route] = latencies[route] - Counter(buckets)
        return Window(self._seconds, self._routes, {}, latencies)

    @property
    def requests(self) -> int:
        return sum(counts[protocol.REQUESTS] for counts in self._routes.values())

    @property
    def _successes(self) -> int:
        failed = sum(counts.total() - counts[protocol.REQUESTS] for counts in self._routes.values())
        return self.requests - failed

    @property
    def is_stalled(self) -> bool:
        """Requests are waiting, and none has succeeded lately. That is a hang, or a service with only long ones."""
        is_waiting = sum(count for *_, count in self._waiting) >= MIN_FAILURES
        return is_waiting and self._seconds - self._last_success >= min(MIN_SILENCE, self._seconds)

    def failures(self, baseline: Window | None) -> Failures:
        found: Failures = Counter()
        for route, counts in self._routes.items():
            for kind in protocol.ERRORS:
                found[route, kind] = counts[kind]
            for kind in _RELATIVE:
                found[route, kind] = counts[kind] - self._tolerated(route, kind, baseline)
        for route, seconds, count in self._waiting:
            if seconds > _max_silence(route, baseline):
                found[route, _UNANSWERED] += count
        return +found

    def verdict(self, baseline: Window | None, max_error_rate: float, level: float | None = None) -> str | None:
        """Returns why the release fails, if it does. With a significance level, a rate must also pass a test."""
        found = self.failures(baseline)
        unanswered = sum(count for (_, kind), count in found.items() if kind == _UNANSWERED)
        failed, requests = found.total(), max(found.total(), self.requests + unanswered)
        is_above = failed >= MIN_FAILURES and failed > max_error_rate * requests
        if is_above and (level is None or binomial_test(failed, requests, max_error_rate) < level):
            headline = f"{failed} of {requests} requests failed; rollout.maxErrorRate is {max_error_rate:g}"
        elif unanswered >= MIN_FAILURES and self._seconds - self._last_success >= MIN_SILENCE and max_error_rate < 1:
            # Clients that wait for their answer send nothing more, so their failures never reach the rate.
            headline = f"{failed} of {requests} requests failed, and none has succeeded for {MIN_SILENCE}s"
        else:
            return None
        lines = [f"  {route}: {count} {_DESCRIPTIONS[kind]}" for (route, kind), count in found.most_common(_LISTED)]
        return "\n".join([headline, *lines])

    def _tolerated(self, route: str, kind: str, baseline: Window | None) -> int:
        count, requests = self._routes[route][kind], self._routes[route][protocol.REQUESTS]
        requests += sum(waiting for other, _, waiting in self._waiting if other == route)
        if baseline is None or route not in baseline.routes:
            return 0 if kind == protocol.GAVE_UP and count > requests / 2 else count
        before, of = baseline.routes[route].get(kind, 0), baseline.routes[route].get(protocol.REQUESTS, 0)
        # A share of few requests is taken generously. It also swings with the mix of clients, which a rate does not.
        by_share = min(1, _TOLERANCE * (before + 1) / (of + 2)) * requests
        by_rate = _TOLERANCE * before / baseline.seconds * self._seconds
        expected = max(by_share, by_rate)
        return int(expected + _DEVIATIONS * math.sqrt(expected))


def _max_silence(route: str, baseline: Window | None) -> float:
    """Returns how long a request may go without a byte of its answer. A route with no baseline has no limit."""
    if baseline is None or route not in baseline.routes:
        return math.inf
    is_well_known = baseline.routes[route].get(protocol.REQUESTS, 0) >= _ENOUGH_REQUESTS
    longest = baseline.longest.get(route, 0) if is_well_known else max(baseline.longest.values(), default=0)
    return max(MIN_SILENCE, _SILENCE_FACTOR * longest)


def _slowest(latencies: Latencies) -> int:
    return max((bucket for buckets in latencies.values() for bucket in buckets), default=-1)


def _routes_of(report: Report) -> Routes:
    """An agent of format 1 gives only totals."""
    return report.routes or {"all routes": {protocol.REQUESTS: report.answered, protocol.SERVER_ERROR: report.errors}}
