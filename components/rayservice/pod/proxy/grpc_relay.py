"""Holds the public gRPC port and passes its bytes on, so that it can ask one channel to leave, or forward it.

HTTP/2's GOAWAY does for a channel what `Connection: close` does for a connection, but gRPC's server sends it in only
two cases. As it shuts down, it cancels the calls that are on their way. At a maximum connection age, it would interrupt
every client all the time, and not only in a drain.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Tuple

from .forwarding import CONNECT_TIMEOUT, Forwarder
from .splitting import Splits
from .traffic import Traffic

Connection = Tuple[asyncio.StreamReader, asyncio.StreamWriter]

LOOPBACK = "127.0.0.1"

_CHUNK = 2**18
_BACKLOG = 2048
_HEADER_SIZE = 9
_HEADERS, _GOAWAY, _CONTINUATION = 1, 7, 9
_END_HEADERS = 4
# No error, and the highest stream id there is: every call that the client has begun will be answered.
_GOAWAY_FRAME = bytes.fromhex("000008 07 00 00000000 7fffffff 00000000")


class Channel:
    """Writes to one client in complete frames, so that a GOAWAY can be inserted at any time."""

    def __init__(self, client: asyncio.StreamWriter) -> None:
        self._client = client
        self._buffer = bytearray()
        self._sent_settings = self._sent_goaway = False
        host, port, *_ = client.get_extra_info("peername") or ("", 0)
        self.peer = f"ipv6:%5B{host}%5D:{port}" if ":" in host else f"ipv4:{host}:{port}"
        """The client's address, as gRPC spells it."""

    def write(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        complete = start = 0
        while start + _HEADER_SIZE <= len(buffer):
            kind, flags = buffer[start + 3], buffer[start + 4]
            start += _HEADER_SIZE + int.from_bytes(buffer[start : start + 3], "big")
            # Nothing may come between the frames of one block of headers.
            if start <= len(buffer) and (kind not in (_HEADERS, _CONTINUATION) or flags & _END_HEADERS):
                complete = start
                self._sent_goaway |= kind == _GOAWAY
        if complete and not self._client.is_closing():
            self._client.write(buffer[:complete])
            self._sent_settings = True
        del buffer[:complete]

    def send_goaway(self) -> None:
        """Sends GOAWAY, but not before the server's settings, nor after another GOAWAY, which it could contradict."""
        if self._sent_settings and not self._sent_goaway and not self._client.is_closing():
            self._sent_goaway = True
            self._client.write(_GOAWAY_FRAME)

    def abort(self) -> None:
        self._client.transport.abort()


class Relay:
    def __init__(self, traffic: Traffic, forwarder: Forwarder, splits: Splits) -> None:
        self._traffic, self._forwarder, self._splits = traffic, forwarder, splits
        self._weights: object = []
        self.channels: dict[str, Channel] = {}
        """Those to Serve's server, by the peer that it sees."""
        self._forwarded: set[Channel] = set()

    @property
    def is_forwarding(self) -> bool:
        return self._forwarder.has("grpcPort")

    def follow_orders(self) -> None:
        """Asks each channel that leads to the wrong side to connect again, and all of them when a weight changes."""
        is_forwarding = self.is_forwarding
        orders = (split.order for split in self._splits.in_force() if split.forwarder.has("grpcPort"))
        weights = [(order["generation"], order["weight"]) for order in orders if order["weight"]]
        has_changed, self._weights = weights != self._weights, weights
        for channel in self.channels.values() if is_forwarding or has_changed else ():
            channel.send_goaway()
        is_over = not (is_forwarding or weights)
        for channel in self._forwarded if self._traffic.closing or has_changed or is_over else ():
            channel.send_goaway()

    async def listen(self, port: int, inner_port: int) -> asyncio.Server:
        async def carry(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
            try:
                with suppress(OSError):
                    if target := await self._connect_to_target(to_client):
                        await self._forward((from_client, to_client), target)
                    else:
                        await self._serve((from_client, to_client), inner_port)
            finally:
                to_client.close()

        return await asyncio.start_server(carry, port=port, limit=_CHUNK, backlog=_BACKLOG)

    async def _connect_to_target(self, client: asyncio.StreamWriter) -> Connection | None:
        splits = () if self._forwarder.is_on else self._splits.in_force()
        forwarder = next((split.forwarder for split in splits if split.takes_channel()), self._forwarder)
        for target in forwarder.targets("grpcPort"):
            if forwarder.takes(client.get_extra_info("peername")):
                with suppress(OSError, asyncio.TimeoutError):
                    return await asyncio.wait_for(asyncio.open_connection(*target, limit=_CHUNK), CONNECT_TIMEOUT)
        return None

    async def _forward(self, client: Connection, target: Connection) -> None:
        """Its calls cannot be seen here, so the channel is in flight until its client closes it."""
        channel, request = Channel(client[1]), self._traffic.begin("gRPC channel", "/")
        request.silent_since = None
        self._forwarded.add(channel)
        try:
            await _carry(channel, client, target)
        finally:
            self._forwarded.remove(channel)
            self._traffic.end(request)

    async def _serve(self, client: Connection, port: int) -> None:
        server = await asyncio.open_connection(LOOPBACK, port, limit=_CHUNK)
        name = f"ipv4:{LOOPBACK}:{server[1].get_extra_info('sockname')[1]}"
        channel = self.channels[name] = Channel(client[1])
        try:
            await _carry(channel, client, server)
        finally:
            if self.channels.get(name) is channel:
                del self.channels[name]


async def _carry(channel: Channel, client: Connection, server: Connection) -> None:
    (from_client, to_client), (from_server, to_server) = client, server
    inward = asyncio.ensure_future(_copy(from_client, to_server))
    try:
        while data := await from_server.read(_CHUNK):
            channel.write(data)
            await to_client.drain()
    finally:
        inward.cancel()
        to_server.close()


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while (data := await source.read(_CHUNK)) and not target.is_closing():
            target.write(data)
            await target.drain()
    target.close()
