"""The middleware: counts requests, forwards them on order, and moves kept-alive clients off a pod that is draining.

A Service's selector moves only new connections. An answer with `Connection: close` is the one way to make a busy client
open a new one without losing a request.
"""

from __future__ import annotations

import asyncio
import os
from functools import partial
from importlib import import_module
from typing import Any

from .. import protocol
from .asgi import Application, Message, Receive, Send
from .exchange import Exchange
from .mark import take_mark
from .process import Process, this_process
from .traffic import is_a_check, is_from_a_prober

_ASKED_BY_HAPROXY = "/internal/route"
_FLUSH_POLL = 0.1


def middlewares() -> list[Any]:
    """Serve calls this through protocol.CALLBACK_VARIABLE. It makes the last one the outermost."""
    from starlette.middleware import Middleware

    module, _, name = os.environ.get(protocol.USERS_CALLBACK_VARIABLE, "").replace(":", ".").rpartition(".")
    users = getattr(import_module(module), name)() if name else None
    process = this_process()
    return [*(users or ()), Middleware(lambda app: Drain(app, process))]  # Serve may deep-copy this, but not a lambda.


class Drain:
    def __init__(self, app: Application, process: Process) -> None:
        self._app, self._process, self._traffic = app, process, process.traffic
        self._unwatched = (*protocol.HEALTH_PATHS, *((_ASKED_BY_HAPROXY,) if process.is_replica else ()))
        process.listen()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        traffic, forwarder = self._traffic, self._process.forwarder
        traffic.ports.add(scope["server"][1])
        is_marked = take_mark(scope, self._process.marks)
        # Probes are forwarded too, so that a load balancer keeps a pod that now answers well.
        is_forwarded = not is_marked and forwarder.takes(scope["client"]) and not is_a_check(scope["headers"])
        app: Application = partial(forwarder.forward, self._app) if is_forwarded else self._app
        if scope["path"].endswith(self._unwatched) or is_from_a_prober(scope["headers"]):
            return await app(scope, receive, self._probe_sender(scope, send))

        def closing_send(message: Message) -> Any:
            is_last = traffic.keep_alive_disabled and message["type"] == "http.response.start"
            return send(_with_close(message) if is_last else message)

        request = traffic.begin(scope.get("method", "WebSocket"), scope["path"])
        for split in () if is_marked or is_forwarded else self._process.splits.in_force():
            if split.takes(scope):
                app = partial(split.forward, request, app)
                break
            receive = split.mirror.tapped(scope, receive)
        exchange = Exchange(traffic, request, scope, receive, closing_send)
        try:
            try:
                await app(scope, exchange.receive, exchange.send)
            finally:
                exchange.finish()
            if _unsent(send):
                with self._process.kept_from_retiring():
                    while _unsent(send):
                        await asyncio.sleep(_FLUSH_POLL)
        finally:
            traffic.end(request)

    def _probe_sender(self, scope: Message, send: Send) -> Send:
        """Watches health checks: only they show that Serve is retiring the proxy of a worker with no replica left."""

        async def watching_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                if scope["path"].endswith(protocol.HEALTH_PATHS):
                    self._traffic.unready = message["status"] == 503
                    if self._traffic.unready:
                        self._process.delay_retirement()
                if self._traffic.keep_alive_disabled:
                    message = _with_close(message)
            await send(message)

        return watching_send


def _unsent(send: Any) -> int:
    """Returns the bytes in uvicorn's buffer, which takes a body of any size at once. The agent sees the kernel's."""
    try:
        return int(send.__self__.transport.get_write_buffer_size())
    except AttributeError:  # A TLS transport that has closed.
        return 0


def _with_close(message: Message) -> Message:
    headers = [header for header in message.get("headers", ()) if header[0].lower() != b"connection"]
    return {**message, "headers": [*headers, (b"connection", b"close")]}
