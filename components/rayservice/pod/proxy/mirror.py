"""Sends copies of requests to a standby. No client waits for one, and its answer is dropped."""

from __future__ import annotations

import asyncio
import uuid
from collections import Counter
from contextlib import suppress
from typing import Any

from .. import protocol
from .asgi import Message, Receive
from .forwarding import Forwarder, path_of
from .sampler import Sampler

_MAX_BODY = 2**20
_MAX_BACKLOG = 32
_TIMEOUT = 60
_REQUEST_ID = b"x-request-id"


class Mirror:
    def __init__(self, forwarder: Forwarder, counts: Counter[str]) -> None:
        self._forwarder, self._counts, self._sampler = forwarder, counts, Sampler()
        self._settings: dict[str, Any] | None = None
        self._copies: set[asyncio.Future[None]] = set()

    def follow(self, settings: dict[str, Any] | None) -> None:
        """Copies that a standby leaves unanswered must not hold up its drain."""
        self._settings = settings
        for copy in () if settings else self._copies:
            copy.cancel()

    def tapped(self, scope: Message, receive: Receive) -> Receive:
        """Returns what the application is to read the request from. The copy leaves once it has read all of it."""
        if not self._picks(scope):
            return receive
        if all(name != _REQUEST_ID for name, _ in scope["headers"]):  # So that both sides log the same.
            scope["headers"] = [*scope["headers"], (_REQUEST_ID, str(uuid.uuid4()).encode())]
        copy = {**scope, "headers": [*scope["headers"], (protocol.MIRROR_HEADER.encode(), b"1")]}
        body = bytearray()

        async def receive_and_keep() -> Message:
            message = await receive()
            if message["type"] == "http.request":
                if len(body) <= _MAX_BODY:
                    body.extend(message.get("body", b"")[: _MAX_BODY + 1])
                if not message.get("more_body"):
                    self._send(copy, bytes(body))
            return message

        return receive_and_keep

    def _picks(self, scope: Message) -> bool:
        settings = self._settings
        if not settings or scope.get("method") not in settings["methods"]:
            return False
        path = path_of(scope)
        is_listed = any(f"{path}/".startswith(f"{prefix.rstrip('/')}/") for prefix in settings["paths"])
        return is_listed and self._sampler.picks(settings["weight"])

    def _send(self, scope: Message, body: bytes) -> None:
        if not self._settings or len(body) > _MAX_BODY or len(self._copies) >= _MAX_BACKLOG:
            self._counts[protocol.NOT_MIRRORED] += 1
            return
        self._counts[protocol.MIRRORED] += 1
        task = asyncio.ensure_future(self._deliver(scope, body))
        self._copies.add(task)
        task.add_done_callback(self._copies.discard)

    async def _deliver(self, scope: Message, body: bytes) -> None:
        with suppress(Exception):
            await asyncio.wait_for(self._forwarder.send_copy(scope, body), _TIMEOUT)
