"""Counts gRPC calls, and moves channels off a pod that is draining.

Serve has no middleware for gRPC, so this takes the place of the class that it makes its server from.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .. import protocol
from .grpc_relay import LOOPBACK, Relay
from .traffic import GRPC, Request, Traffic, is_from_a_prober

# UNKNOWN, DEADLINE_EXCEEDED, UNIMPLEMENTED, INTERNAL, UNAVAILABLE and DATA_LOSS: those that stand for a 5xx.
_SERVER_FAULTS = {2, 4, 12, 13, 14, 15}
_CANCELLED, _UNKNOWN = 1, 2


def counting_server(base: Any, traffic: Traffic, relay: Relay | None) -> Any:
    """A subclass of Serve's server. With a relay, it listens on loopback behind that."""

    class Server(base):  # type: ignore[misc]
        _ports: tuple[int, int] | None = None

        def __init__(self, service_handler_factory: Callable[..., Any], *args: Any, **options: Any) -> None:
            def factory(service_method: str, *args: Any, **options: Any) -> Any:
                handler = service_handler_factory(service_method, *args, **options)
                return _watched(handler, service_method, traffic, relay)

            super().__init__(factory, *args, **options)

        def add_insecure_port(self, address: str) -> int:
            port = int(address.rpartition(":")[2])
            traffic.ports.add(port)
            if relay is None:
                return int(super().add_insecure_port(address))
            self._ports = (port, super().add_insecure_port(f"{LOOPBACK}:0"))
            return port

        async def start(self) -> None:
            await super().start()
            if relay and self._ports:
                self.listener = await relay.listen(*self._ports)

    return Server


def _watched(handler: Any, method: str, traffic: Traffic, relay: Relay | None) -> Any:
    """Wraps a handler to count its calls. gRPC inspects the kind of function, so the wrapper is of the same kind."""

    async def answer(message: Any, context: Any) -> Any:
        with _call(method, context, traffic, relay) as (outer, request):
            return await handler(_heard(message, traffic, request), outer)

    async def stream(message: Any, context: Any) -> AsyncIterator[Any]:
        with _call(method, context, traffic, relay) as (outer, request):
            async for reply in handler(_heard(message, traffic, request), outer):
                if request:
                    traffic.wait_for_client(request)
                    traffic.count(request)
                    traffic.count_latency(request)
                yield reply
                if request and not _is_stream(message):
                    traffic.wait_for_application(request)

    if inspect.isasyncgenfunction(handler):
        return stream
    return answer if inspect.iscoroutinefunction(handler) else handler


def _is_stream(message: Any) -> bool:
    return hasattr(message, "__aiter__")


def _heard(message: Any, traffic: Traffic, request: Request | None) -> Any:
    """While a client streams, the application's silence says nothing."""
    if request is None or not _is_stream(message):
        return message
    request.silent_since = None

    async def messages() -> AsyncIterator[Any]:
        async for item in message:
            yield item
        traffic.wait_for_application(request)
        request.asked = request.asked and request.silent_since

    return messages()


@contextmanager
def _call(method: str, context: Any, traffic: Traffic, relay: Relay | None) -> Iterator[tuple[Any, Request | None]]:
    channel = relay.channels.get(context.peer()) if relay else None
    # Now its client waits for this call, so it is the least likely to be starting another.
    if relay and channel and (traffic.keep_alive_disabled or relay.is_forwarding):
        channel.send_goaway()
    outer = _Context(context, channel.peer) if channel else context
    task = asyncio.current_task()
    if task is None or _is_probe(method, context):
        yield outer, None
        return
    request, codes = traffic.begin(GRPC, method), [_CANCELLED]

    def end(_: object) -> None:
        left = protocol.ABANDONED if request.is_counted else protocol.GAVE_UP
        failure = protocol.GRPC_ERROR if codes[-1] in _SERVER_FAULTS else None
        traffic.count(request, left if codes[-1] == _CANCELLED else failure)
        traffic.count_latency(request)
        traffic.end(request)

    # The call's task ends once the status is sent or the client has gone. A generator may be closed much later.
    task.add_done_callback(end)
    try:
        yield outer, request
    except Exception:
        codes.append(_code(context) or _UNKNOWN)
        raise
    codes.append(_code(context))


def _code(context: Any) -> int:
    code = context.code()
    return getattr(code, "value", (code,))[0] or 0


def _is_probe(method: str, context: Any) -> bool:
    metadata = context.invocation_metadata() or ()
    headers = ((name.encode(), value.encode()) for name, value in metadata if isinstance(value, str))
    return method.startswith(protocol.HEALTH_SERVICES) or is_from_a_prober(headers)


class _Context:
    """A call's context, with the client's address in place of the relay's."""

    def __init__(self, context: Any, peer: str) -> None:
        self._context, self._peer = context, peer

    def peer(self) -> str:
        return self._peer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)
