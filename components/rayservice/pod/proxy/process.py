"""What one of Serve's processes does for the agent, over a Unix socket. Nothing is added to a public port."""

from __future__ import annotations

import asyncio
import json
import math
import socket
import sys
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from .. import protocol
from ..files import PodFiles
from .forwarding import Forwarder, can_forward
from .grpc_calls import counting_server
from .grpc_relay import Relay
from .splitting import Splits
from .traffic import Traffic

_SERVES_GRPC = "ray.serve._private.grpc_util"
_RETIREMENT = ("ray.serve._private.proxy", "PROXY_MIN_DRAINING_PERIOD_S")
_LINGERING = ("ray.serve._private.replica", "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S")
_UNTIL_UNREADY = 5  # From Serve's first 503 until the pod has left the endpoints.
_CLOSE_STEP, _CLOSE_STEPS = 0.25, 8
_BUSY = 2


@lru_cache(maxsize=None)
def this_process() -> Process:
    """A replica loads the middleware once for each port that it tries."""
    process = Process(PodFiles(), _is_a_replica())
    grpc: Any = sys.modules.get(_SERVES_GRPC)
    if hasattr(grpc, "gRPCGenericServer"):  # If not, the agent finds a gRPC port that nobody counts.
        relay = None if process.is_replica else process.relay
        grpc.gRPCGenericServer = counting_server(grpc.gRPCGenericServer, process.traffic, relay)
    return process


class Process:
    def __init__(self, files: PodFiles, is_replica: bool = False) -> None:
        self._files, self.is_replica = files, is_replica
        self.traffic, self.forwarder = Traffic(), Forwarder()
        self.splits = Splits(self.traffic)
        self.relay = Relay(self.traffic, self.forwarder, self.splits)
        self._own_mark = protocol.mark_of(files.control_token().encode())
        self.marks = [self._own_mark]
        """With those that this process sends, so that a request that is led back to it cannot go round again."""
        self._is_listening = False
        self._retirement, self._lingering = _Constant(*_RETIREMENT), _Constant(*_LINGERING)
        self._flushing = 0
        self._servers: list[Any] = []

    def listen(self) -> None:
        if self._is_listening:
            return
        self._is_listening = True
        self._follow_orders()
        path = self._files.traffic_socket("replica" if self.is_replica else "proxy", uuid.uuid4().hex[:12])
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(path.with_suffix("")))
        listener.listen()
        path.with_suffix("").rename(path)  # Only now, since the agent removes a socket that refuses it.
        threading.Thread(target=self._answer_agent, args=(listener, asyncio.get_event_loop()), daemon=True).start()

    def delay_retirement(self) -> None:
        """Extends Serve's draining period to cover `minDrain`, and answers that are still in this process's buffers."""
        needed = math.inf if self._flushing else self._files.runtime()["minDrain"] + _UNTIL_UNREADY
        self._retirement.set(max(self._retirement.default, needed))

    @contextmanager
    def kept_from_retiring(self) -> Iterator[None]:
        self._flushing += 1
        self.delay_retirement()
        try:
            yield
        finally:
            self._flushing -= 1
            self.delay_retirement()

    def _follow_orders(self) -> None:
        self.traffic.closing = self._files.closing.exists()
        if self.is_replica:
            # A replica lingers for load balancers to notice that it stops. A finished generation has none left.
            self._lingering.set(0 if self._files.finished.exists() else self._lingering.default)
        elif not self._files.traffic_sockets("haproxy"):  # Behind HAProxy, which forwards, this is only a fallback.
            self.forwarder.follow(self._files.forwarding())
            for kind, split in self.splits.by_kind.items():
                split.follow(self._files.split(kind))
            self.marks = [self._own_mark, *filter(None, (item.forwarder.mark for item in self.splits.by_kind.values()))]
            self.relay.follow_orders()

    def _answer_agent(self, listener: socket.socket, loop: asyncio.AbstractEventLoop) -> None:
        """Runs in a thread, since a replica's own code may keep its event loop busy for long."""
        while True:
            agent, _ = listener.accept()
            with agent, suppress(OSError):
                action = agent.makefile().readline().strip()
                obeying = asyncio.run_coroutine_threadsafe(self._obey(action), loop)
                has_obeyed = wait([obeying], _BUSY + _CLOSE_STEP * _CLOSE_STEPS * (action == protocol.HANG_UP)).done
                report = {**self.traffic.report(), "forwarding": self.forwarder.is_on}
                splits = {kind: split.report() for kind, split in self.splits.by_kind.items()}
                report.update(canSplit=can_forward(), splits=splits)
                if not has_obeyed:  # More requests may be waiting for the loop.
                    report.update(inFlight=max(1, report["inFlight"]), quietFor=0.0)
                agent.sendall(json.dumps(report).encode())

    async def _obey(self, action: str) -> None:
        self._servers = self._servers or _uvicorn_servers()
        self.traffic.ports.update(server.config.port for server in self._servers)
        self._follow_orders()
        if action == protocol.HANG_UP:
            await self._hang_up()
        if action == protocol.FINISH:
            self._cut()

    def _cut(self) -> None:
        """A replica runs its shutdown hooks only once its requests are gone, and Serve cancels one whose client is."""
        for connection in self._connections():
            connection.transport.abort()
        for channel in self.relay.channels.values():
            channel.abort()

    async def _hang_up(self) -> None:
        """Closes connections, and waits for close frames and late calls: the pod may be killed after the report."""
        connections = self._connections()
        for connection in connections:
            with suppress(Exception):
                connection.shutdown()  # Closes it if idle, else after its answer. A WebSocket gets code 1012.
        for channel in self.relay.channels.values():
            channel.send_goaway()
        for _ in range(_CLOSE_STEPS if connections or self.relay.channels else 0):
            await asyncio.sleep(_CLOSE_STEP)
            if not any(connection.transport.is_closing() for connection in self._connections()):
                return

    def _connections(self) -> list[Any]:
        return [connection for server in self._servers for connection in server.server_state.connections]


class _Constant:
    """One of Serve's settings, which it reads from a variable as it starts and from its module at each use."""

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = sys.modules.get(module), name
        self.default: float = getattr(self._module, name, 0)

    def set(self, value: float) -> None:
        if hasattr(self._module, self._name):
            setattr(self._module, self._name, value)


def _is_a_replica() -> bool:
    from ray.serve import get_replica_context
    from ray.serve.exceptions import RayServeException

    try:
        get_replica_context()
    except RayServeException:
        return False
    return True


def _uvicorn_servers() -> list[Any]:
    """Serve gives a middleware no handle on uvicorn's server, but the server's task runs on this loop."""
    frames = (getattr(task.get_coro(), "cr_frame", None) for task in asyncio.all_tasks())
    owners = (frame.f_locals.get("self") for frame in frames if frame)
    return [owner for owner in owners if type(owner).__module__ == "uvicorn.server"]
