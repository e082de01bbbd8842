"""Runs inside Serve's proxy: counts gRPC calls, and moves channels off a pod that is draining.

Serve has no middleware for gRPC, so this takes the place of the class that it makes its server from.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .grpc_relay import LOOPBACK, Relay
from .traffic import Traffic, is_from_a_prober

_HEALTH_SERVICES = ("/ray.serve.RayServeAPIService/", "/grpc.health.v1.Health/")
# UNKNOWN, DEADLINE_EXCEEDED, UNIMPLEMENTED, INTERNAL, UNAVAILABLE and DATA_LOSS: those that stand for a 5xx.
_SERVER_FAULTS = {2, 4, 12, 13, 14, 15}


def draining_server(base: Any, traffic: Traffic, relay: Relay) -> Any:
    """A subclass of Serve's server, which listens on loopback behind the relay."""

    class Server(base):  # type: ignore[misc]
        _ports: tuple[int, int] | None = None

        def __init__(self, service_handler_factory: Callable[..., Any], *args: Any, **options: Any) -> None:
            def factory(service_method: str, *args: Any, **options: Any) -> Any:
                handler = service_handler_factory(service_method, *args, **options)
                return _watched(handler, service_method, traffic, relay)

            super().__init__(factory, *args, **options)

        def add_insecure_port(self, address: str) -> int:
            port = int(address.rpartition(":")[2])
            self._ports = (port, super().add_insecure_port(f"{LOOPBACK}:0"))
            return port

        async def start(self) -> None:
            await super().start()
            if self._ports:
                self.listener = await relay.listen(*self._ports)

    return Server


def _watched(handler: Any, method: str, traffic: Traffic, relay: Relay) -> Any:
    """Wraps a handler to count its calls. gRPC inspects the kind of function, so the wrapper is of the same kind."""

    async def answer(request: Any, context: Any) -> Any:
        with _call(method, context, traffic, relay) as outer:
            return await handler(request, outer)

    async def stream(request: Any, context: Any) -> AsyncIterator[Any]:
        with _call(method, context, traffic, relay) as outer:
            async for message in handler(request, outer):
                yield message

    if inspect.isasyncgenfunction(handler):
        return stream
    return answer if inspect.iscoroutinefunction(handler) else handler


@contextmanager
def _call(method: str, context: Any, traffic: Traffic, relay: Relay) -> Iterator[Any]:
    channel = relay.channels.get(context.peer())
    # Now its client waits for this call, so it is the least likely to be starting another.
    if channel and traffic.keep_alive_disabled:
        channel.send_goaway()
    outer = _Context(context, channel.peer) if channel else context
    task = asyncio.current_task()
    if task is None or _is_probe(method, context):
        yield outer
        return
    # The call's task ends once the status is sent or the client has gone. A generator may be closed much later.
    traffic.begin(task, "gRPC", method)
    task.add_done_callback(traffic.end)
    try:
        yield outer
    except Exception:
        traffic.count_answer(is_error=True)
        raise
    code = context.code()
    traffic.count_answer(is_error=getattr(code, "value", (code,))[0] in _SERVER_FAULTS)


def _is_probe(method: str, context: Any) -> bool:
    metadata = context.invocation_metadata() or ()
    headers = ((name.encode(), value.encode()) for name, value in metadata if isinstance(value, str))
    return method.startswith(_HEALTH_SERVICES) or is_from_a_prober(headers)


class _Context:
    """A call's context, with the client's address in place of the relay's."""

    def __init__(self, context: Any, peer: str) -> None:
        self._context, self._peer = context, peer

    def peer(self) -> str:
        return self._peer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)
