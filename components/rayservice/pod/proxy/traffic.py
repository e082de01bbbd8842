"""Counts the requests that pass through one process, in every protocol."""

from __future__ import annotations

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from .. import protocol
from ..latency import bucket_of

_PROBE_AGENTS = tuple(agent.encode() for agent in protocol.PROBE_AGENTS)
_CHECK_HEADER = protocol.CHECK_HEADER.encode()
GRPC = "gRPC"
_LISTED = 5
_MAX_ROUTES = 50
_SEGMENTS = 3
_WORD = re.compile(r"|[a-z][a-z_.-]{0,23}[0-9]{0,2}")
_SHORTEST_WAIT = 5
_QUICK_FAILURES = frozenset(protocol.ERRORS) - {protocol.TIMED_OUT}


class Request:
    def __init__(self, method: str, path: str, route: str) -> None:
        self.method, self.path, self.route = method, path, route
        self.began = time.monotonic()
        self.silent_since: float | None = self.began
        """Since when the client has waited for the application. None while it is the other way round."""
        self.asked: float | None = self.began
        """When its last byte came. None once its latency is counted."""
        self.is_counted = False
        self.is_forwarded = False
        """A split has handed it to another generation, which counts it."""
        self.failure: str | None = None


class Traffic:
    def __init__(self) -> None:
        self.closing = False
        """The agent has ordered connections to be closed."""
        self.unready = False
        """Serve is retiring this proxy, or has nothing for it to serve."""
        self.ports: set[int] = set()
        """Those whose requests are counted here."""
        self._in_flight: dict[Request, None] = {}
        self._last_activity = time.monotonic()
        self._routes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._latencies: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._longest: dict[str, float] = {}
        self.longest_silence = 0.0
        """Of any request since this process started."""

    @property
    def keep_alive_disabled(self) -> bool:
        return self.closing or self.unready

    def begin(self, method: str, path: str) -> Request:
        route = path if method == GRPC else route_of(path)  # A gRPC method is one that the application has declared.
        if route not in self._routes and len(self._routes) >= _MAX_ROUTES:
            route = protocol.OTHER_ROUTES
        self._routes.setdefault(route, Counter())
        request = Request(method, path, route)
        self._in_flight[request] = None
        return request

    def wait_for_client(self, request: Request) -> None:
        """Ends a silence of the application's."""
        if request.silent_since is not None:
            if not request.is_forwarded:
                self._note_silence(request.route, time.monotonic() - request.silent_since)
            request.silent_since = None

    def wait_for_application(self, request: Request) -> None:
        request.silent_since = time.monotonic()

    def count(self, request: Request, failure: str | None = None) -> None:
        """Counts a request once, as its answer begins or as it ends without one, and counts its failure."""
        is_new, request.is_counted, request.failure = not request.is_counted, True, failure
        if is_new and not request.is_forwarded:
            self._routes[request.route][protocol.REQUESTS] += 1
        if failure and not request.is_forwarded:
            self._routes[request.route][failure] += 1

    def count_latency(self, request: Request) -> None:
        """Call this at the first byte, or at the end if none came. An error is often quick, and so is left out."""
        asked, request.asked = request.asked, None
        if asked is not None and not request.is_forwarded and request.failure not in _QUICK_FAILURES:
            self._latencies[request.route][bucket_of(time.monotonic() - asked)] += 1

    def end(self, request: Request) -> None:
        self.wait_for_client(request)
        self._last_activity = time.monotonic()
        del self._in_flight[request]

    def report(self) -> dict[str, Any]:
        """`longest` holds each route's longest silence since the previous report. Another thread may call this."""
        now, in_flight = time.monotonic(), list(self._in_flight)
        waiting: defaultdict[str, Counter[str]] = defaultdict(Counter)
        pending: defaultdict[str, Counter[int]] = defaultdict(Counter)
        for request in in_flight:
            if (since := request.silent_since) is not None and not request.is_forwarded:
                self._note_silence(request.route, seconds := now - since)
                if asked := request.asked:
                    pending[request.route][bucket_of(now - asked)] += 1
                if seconds >= _SHORTEST_WAIT:
                    waiting[request.route][f"{seconds:.2g}"] += 1
        longest, self._longest = self._longest, {}
        return {
            "inFlight": len(in_flight),
            "quietFor": 0.0 if in_flight else now - self._last_activity,
            "oldest": [f"{item.method} {item.path[:80]!a} ({now - item.began:.0f}s)" for item in in_flight[:_LISTED]],
            "routes": {route: dict(counts) for route, counts in dict(self._routes).items()},
            "latencies": {route: dict(counts) for route, counts in dict(self._latencies).items()},
            "pending": pending,
            "waiting": waiting,
            "longest": longest,
            "ports": sorted(self.ports),
        }

    def _note_silence(self, route: str, seconds: float) -> None:
        if seconds > self._longest.get(route, 0):
            self._longest[route] = seconds
            self.longest_silence = max(seconds, self.longest_silence)


@lru_cache(256)
def route_of(path: str) -> str:
    """Returns the start of a path, with `*` for all but short lower-case words, since verdicts quote it."""
    segments = path.split("/", _SEGMENTS + 1)[1 : _SEGMENTS + 1]
    return "/" + "/".join(item if _WORD.fullmatch(item) else "*" for item in segments)


def is_from_a_prober(headers: Iterable[tuple[bytes, bytes]]) -> bool:
    return any(
        name == _CHECK_HEADER or (name == b"user-agent" and value.startswith(_PROBE_AGENTS)) for name, value in headers
    )


def is_a_check(headers: Iterable[tuple[bytes, bytes]]) -> bool:
    return any(name == _CHECK_HEADER for name, _ in headers)
