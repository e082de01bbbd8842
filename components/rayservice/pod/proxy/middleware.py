"""Runs inside Serve's proxy: counts requests, and moves kept-alive clients off a pod that is draining.

A Service's selector moves only new connections. An answer with `Connection: close` is the one way to make a busy client
open a new one without losing a request. The agent reaches this over a Unix socket; nothing is added to the public port.
"""

from __future__ import annotations

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from .. import protocol
from ..files import PodFiles
from .grpc_calls import draining_server
from .grpc_relay import Relay
from .traffic import Traffic, is_from_a_prober

Message = dict[str, Any]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Message, Any, Send], Awaitable[None]]

_HEALTH_PATHS = ("/-/healthz", "/-/routes")
_SERVES_PROXY, _SERVES_GRPC = "ray.serve._private.proxy", "ray.serve._private.grpc_util"
_RETIREMENT = "PROXY_MIN_DRAINING_PERIOD_S"
_UNTIL_UNREADY = 5  # From Serve's first 503 until the pod has left the endpoints.
_CLOSE_STEP, _CLOSE_STEPS = 0.25, 8


def middlewares() -> list[Any]:
    """Returns the drain's middleware. Serve calls this through RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH."""
    from starlette.middleware import Middleware

    if _is_a_replica():
        return []
    traffic, relay = Traffic(), Relay()
    grpc: Any = sys.modules.get(_SERVES_GRPC)
    if hasattr(grpc, "gRPCGenericServer"):
        grpc.gRPCGenericServer = draining_server(grpc.gRPCGenericServer, traffic, relay)
    else:
        print("rayservice: the drain does not cover gRPC on this version of Ray", file=sys.stderr, flush=True)
    return [Middleware(lambda app: Drain(app, PodFiles(), traffic, relay))]


class Drain:
    def __init__(self, app: Application, files: PodFiles, traffic: Traffic, relay: Relay) -> None:
        self._app, self._files, self._traffic, self._relay = app, files, traffic, relay
        traffic.closing = files.closing.exists()
        self._serves_retirement = getattr(sys.modules.get(_SERVES_PROXY), _RETIREMENT, None)
        self._listening = asyncio.ensure_future(asyncio.start_unix_server(self._handle_action, files.proxy_socket))

    async def __call__(self, scope: Message, receive: Any, send: Send) -> None:
        if scope["path"].endswith(_HEALTH_PATHS) or is_from_a_prober(scope["headers"]):
            return await self._app(scope, receive, self._probe_sender(scope, send))
        traffic = self._traffic

        async def counting_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                traffic.count_answer(is_error=message["status"] >= 500)
                if traffic.keep_alive_disabled:
                    message = _with_close(message)
            await send(message)

        traffic.begin(scope, scope.get("method", "WebSocket"), scope["path"])
        try:
            await self._app(scope, receive, counting_send)
        finally:
            traffic.end(scope)

    def _probe_sender(self, scope: Message, send: Send) -> Send:
        """Watches health checks: only they show that Serve is retiring the proxy of a worker with no replica left."""

        async def watching_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                if scope["path"].endswith(_HEALTH_PATHS):
                    self._traffic.unready = message["status"] == 503
                    if self._traffic.unready:
                        self._delay_retirement()
                if self._traffic.keep_alive_disabled:
                    message = _with_close(message)
            await send(message)

        return watching_send

    def _delay_retirement(self) -> None:
        """Extends Serve's draining period to cover `minDrain`, which can change after Serve has read its variable."""
        if self._serves_retirement is not None:
            needed = self._files.runtime()["minDrain"] + _UNTIL_UNREADY
            setattr(sys.modules[_SERVES_PROXY], _RETIREMENT, max(self._serves_retirement, needed))

    async def _handle_action(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        action = (await reader.readline()).decode().strip()
        self._traffic.closing = self._files.closing.exists()
        if action == protocol.HANG_UP:
            await self._hang_up()
        writer.write(json.dumps(self._traffic.report()).encode())
        writer.close()

    async def _hang_up(self) -> None:
        """Closes connections, and waits for close frames and late calls: the pod may be killed after the report."""
        connections = _connections()
        for connection in connections:
            with suppress(Exception):
                connection.shutdown()  # Closes it if idle, else after its answer. A WebSocket gets code 1012.
        for channel in self._relay.channels.values():
            channel.send_goaway()
        for _ in range(_CLOSE_STEPS if connections or self._relay.channels else 0):
            await asyncio.sleep(_CLOSE_STEP)
            if not any(connection.transport.is_closing() for connection in _connections()):
                return


def _is_a_replica() -> bool:
    """With direct ingress, replicas load the middleware too, and would take the agent's socket from the proxy."""
    from ray.serve import get_replica_context
    from ray.serve.exceptions import RayServeException

    try:
        get_replica_context()
    except RayServeException:
        return False
    return True


def _with_close(message: Message) -> Message:
    headers = [header for header in message.get("headers", ()) if header[0].lower() != b"connection"]
    return {**message, "headers": [*headers, (b"connection", b"close")]}


def _connections() -> list[Any]:
    """Serve gives a middleware no handle on uvicorn's server, but the server's task runs on this loop."""
    found: list[Any] = []
    for task in asyncio.all_tasks():
        frame = getattr(task.get_coro(), "cr_frame", None)
        owner = frame.f_locals.get("self") if frame else None
        if type(owner).__module__ == "uvicorn.server":
            found += owner.server_state.connections  # type: ignore[union-attr]
    return found
