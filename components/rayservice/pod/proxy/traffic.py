"""Counts the requests that pass through one proxy, in every protocol."""

from __future__ import annotations

import time
from collections.abc import Iterable
from itertools import islice
from typing import Any

from .. import protocol

_PROBE_AGENTS = (b"kube-probe/", b"ELB-HealthChecker/", b"GoogleHC/", b"Envoy/HC")
_CHECK_HEADER = protocol.CHECK_HEADER.encode()
_LISTED = 5


class Traffic:
    def __init__(self) -> None:
        self.closing = False
        """The agent has ordered connections to be closed."""
        self.unready = False
        """Serve is retiring this proxy, or has nothing for it to serve."""
        self._in_flight: dict[int, tuple[float, str, str]] = {}
        self._last_activity = time.monotonic()
        self._answered = self._errors = 0

    @property
    def keep_alive_disabled(self) -> bool:
        return self.closing or self.unready

    def begin(self, request: object, kind: str, path: str) -> None:
        self._in_flight[id(request)] = (time.monotonic(), kind, path)

    def count_answer(self, is_error: bool) -> None:
        self._answered += 1
        self._errors += is_error

    def end(self, request: object) -> None:
        del self._in_flight[id(request)]
        self._last_activity = time.monotonic()

    def report(self) -> dict[str, Any]:
        now = time.monotonic()
        oldest = islice(self._in_flight.values(), _LISTED)
        return {
            "inFlight": len(self._in_flight),
            "quietFor": 0.0 if self._in_flight else now - self._last_activity,
            "answered": self._answered,
            "errors": self._errors,
            "oldest": [f"{kind} {path[:80]!a} ({now - began:.0f}s)" for began, kind, path in oldest],
        }


def is_from_a_prober(headers: Iterable[tuple[bytes, bytes]]) -> bool:
    return any(
        name == _CHECK_HEADER or (name == b"user-agent" and value.startswith(_PROBE_AGENTS)) for name, value in headers
    )
