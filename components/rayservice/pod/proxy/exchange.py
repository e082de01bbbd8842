"""Follows one HTTP request or WebSocket, and tells how it ended for its client."""

from __future__ import annotations

import time

from .. import protocol
from .asgi import Message, Receive, Send
from .traffic import Request, Traffic

_CLIENTS_TIMEOUT = b"x-request-timeout-seconds"
_TIMER_ERROR = 0.05
_ERROR_CODES = (1006, 1011, 1012, 1013, 1014)


class Exchange:
    """Its `receive` and `send` take the place of the server's."""

    def __init__(self, traffic: Traffic, request: Request, scope: Message, receive: Receive, send: Send) -> None:
        self._traffic, self._request, self._scope, self._receive, self._send = traffic, request, scope, receive, send
        self._has_outcome = False

    async def receive(self) -> Message:
        message = await self._receive()
        kind, traffic, request = message["type"], self._traffic, self._request
        if self._has_outcome:
            return message
        if kind == "http.request":
            if message.get("more_body"):
                request.silent_since = None
            else:
                if request.asked and request.silent_since is None:  # The time of an upload is the client's.
                    request.asked = time.monotonic()
                traffic.wait_for_application(request)
        elif kind == "http.disconnect":
            was_waiting = not request.is_counted and request.silent_since is not None
            self._conclude(protocol.GAVE_UP if was_waiting else protocol.ABANDONED)
        elif kind == "websocket.disconnect":
            self._conclude(None if request.is_counted else protocol.GAVE_UP)
        return message

    async def send(self, message: Message) -> None:
        kind, traffic, request = message["type"], self._traffic, self._request
        if self._has_outcome:
            return await self._send(message)
        traffic.wait_for_client(request)
        if kind.endswith("http.response.start"):
            # When a stream raises, Serve tries to begin a second answer, and uvicorn closes the connection.
            failure = protocol.BROKEN if request.is_counted else self._failure_of(message["status"])
            traffic.count(request)
            if failure:
                self._conclude(failure)
        elif kind.endswith("http.response.body"):
            if not message.get("more_body"):
                self._conclude(None)
            elif message.get("body"):  # A stream's headers come long before its first token.
                traffic.count_latency(request)
        elif kind == "websocket.accept":
            traffic.count(request)
            traffic.count_latency(request)
        elif kind in ("websocket.close", "websocket.disconnect"):
            self._conclude(protocol.WEBSOCKET_ERROR if message.get("code") in _ERROR_CODES else None)
        await self._send(message)
        # On an open WebSocket it is nobody's turn.
        if not self._has_outcome and self._scope["type"] == "http":
            traffic.wait_for_application(request)
        return None

    def finish(self) -> None:
        """The application has returned or raised. If it began no answer, uvicorn sends a 500."""
        if self._has_outcome:
            return
        if not self._request.is_counted:
            self._conclude(protocol.SERVER_ERROR)
        elif self._scope["type"] == "http":
            self._conclude(protocol.ABANDONED if self._is_past_clients_timeout() else protocol.BROKEN)
        else:
            self._conclude(protocol.DROPPED)

    def _failure_of(self, status: int) -> str | None:
        if status == 408:
            return protocol.GAVE_UP if self._is_past_clients_timeout() else protocol.TIMED_OUT
        return protocol.SERVER_ERROR if status >= 500 else None

    def _is_past_clients_timeout(self) -> bool:
        """Serve lets a client set its own, and then ends the request for it."""
        try:
            seconds = float(dict(self._scope["headers"])[_CLIENTS_TIMEOUT])
        except (KeyError, ValueError):
            return False
        return 0 < seconds <= time.monotonic() - self._request.began + _TIMER_ERROR

    def _conclude(self, failure: str | None) -> None:
        self._has_outcome = True
        self._traffic.wait_for_client(self._request)
        self._traffic.count(self._request, failure)
        self._traffic.count_latency(self._request)
