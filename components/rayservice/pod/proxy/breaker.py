"""A circuit breaker, which takes a standby's requests away from it while it fails them. No deployer is there to."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable

from .. import protocol
from .traffic import Request

_IN_A_ROW = 5
_WINDOW, _OF_THE_WINDOW = 50, 10
_FIRST_PAUSE, _LONGEST_PAUSE = 30, 300
_HUNG = 3
_MIN_SILENCE, _SILENCE_FACTOR = 15, 3


class Breaker:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._errors: deque[bool] = deque(maxlen=_WINDOW)
        self._in_a_row = 0
        self._pause, self._paused_until = _FIRST_PAUSE, 0.0
        self._last_success = clock()
        self._waiting: dict[Request, None] = {}

    def is_open(self, usual_silence: float) -> bool:
        """`usual_silence` is the longest that the main release has kept a client waiting."""
        now = self._clock()
        if now < self._paused_until:
            return True
        limit = now - max(_MIN_SILENCE, _SILENCE_FACTOR * usual_silence)
        if self._last_success > limit:
            return False
        silences = (request.silent_since for request in list(self._waiting))
        return sum(since is not None and since <= limit for since in silences) >= _HUNG

    def begin(self, request: Request) -> None:
        self._waiting[request] = None

    def end(self, request: Request, failure: str | None) -> None:
        """Clients give up on a good release too, so that counts only if all of them do."""
        del self._waiting[request]
        now, is_error = self._clock(), failure in protocol.ERRORS
        if now < self._paused_until or failure in (protocol.ABANDONED, protocol.DROPPED):
            return
        self._errors.append(is_error)
        self._in_a_row = self._in_a_row + 1 if failure else 0
        if not failure:
            self._last_success = now
        if self._in_a_row >= _IN_A_ROW or sum(self._errors) >= _OF_THE_WINDOW:
            self._paused_until, self._pause = now + self._pause, min(2 * self._pause, _LONGEST_PAUSE)
            self._errors.clear()  # The run of failures stays, so that one more after the pause begins the next.
        elif len(self._errors) == _WINDOW:
            self._pause = _FIRST_PAUSE
