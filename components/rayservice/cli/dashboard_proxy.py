"""A loopback listener that passes each request on with Ray's token.

The token lets its holder run code in the cluster, and any web page can make a browser call 127.0.0.1. So a request must
name this machine as its host, which defeats DNS rebinding, and must not come from another origin's page.
"""

import http.client
import io
import re
import select
import socket
import socketserver
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from email.message import Message
from http import HTTPStatus
from typing import Protocol

from rayservice.model.errors import RayServiceError
from rayservice.state.errors import PodTimeout

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?")
_REPLACED = ("authorization", "x-ray-authorization", "connection")
_END_OF_HEAD = b"\r\n\r\n"
_CHUNK = 65536
_CLIENT_TIMEOUT = 30
_TURN = 0.01


class Upstream(Protocol):
    def send(self, data: bytes) -> None: ...

    def receive(self, deadline: float) -> bytes: ...

    def close(self) -> None: ...


class DashboardProxy(socketserver.ThreadingTCPServer):
    """`reach` runs for each request. It gives a connection to the dashboard, and the headers that log in to it."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, port: int, reach: Callable[[], tuple[Upstream, Mapping[str, str]]]) -> None:
        super().__init__(("127.0.0.1", port), socketserver.BaseRequestHandler)
        self._reach, self.port = reach, self.server_address[1]

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        request.settimeout(_CLIENT_TIMEOUT)
        with suppress(OSError):
            self._forward(request)

    def _forward(self, client: socket.socket) -> None:
        try:
            line, headers, rest = _read_head(client)
        except http.client.HTTPException:
            return _answer(client, HTTPStatus.BAD_REQUEST, "This is not an HTTP request.")
        if _is_foreign(headers):
            return _answer(client, HTTPStatus.FORBIDDEN, f"Type http://127.0.0.1:{self.port} into the address bar.")
        try:
            upstream, login = self._reach()
        except RayServiceError as error:
            return _answer(client, HTTPStatus.BAD_GATEWAY, str(error))
        # One request to a connection: a second would be neither checked nor logged in.
        added = {**login, "Connection": "Upgrade" if "Upgrade" in headers else "close"}
        fields = [*(item for item in headers.items() if item[0].lower() not in _REPLACED), *added.items()]
        head = line + "".join(f"\r\n{name}: {value}" for name, value in fields).encode("latin-1")
        with closing(upstream):
            return _relay(client, upstream, head + _END_OF_HEAD + rest)


def _read_head(client: socket.socket) -> tuple[bytes, Message, bytes]:
    """The request line, the headers, and what has come after them."""
    data = b""
    while _END_OF_HEAD not in data:
        more = client.recv(_CHUNK)
        if not more or len(data) > _CHUNK:
            raise http.client.HTTPException
        data += more
    head, _, rest = data.partition(_END_OF_HEAD)
    line, _, fields = head.partition(b"\r\n")
    return line, http.client.parse_headers(io.BytesIO(fields + _END_OF_HEAD)), rest


def _is_foreign(headers: Message) -> bool:
    """The port is not compared with ours, since the user may forward it further, as with `ssh -L`."""
    host = headers.get("Host", "")
    origin = f"http://{host}"
    return not (
        _LOOPBACK.fullmatch(host)
        and headers.get("Origin", origin) == origin
        and headers.get("Referer", f"{origin}/").startswith(f"{origin}/")
        and headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
    )


def _relay(client: socket.socket, upstream: Upstream, request: bytes) -> None:
    """Takes turns in one thread, since a TLS connection cannot be read and written at once."""
    answered = False
    try:
        upstream.send(request)
        while True:
            while select.select([client], [], [], 0 if answered else _TURN)[0]:
                if not (data := client.recv(_CHUNK)):
                    return
                upstream.send(data)
            with suppress(PodTimeout):
                if not (data := upstream.receive(time.monotonic() + _TURN)):
                    return
                answered = True
                client.sendall(data)
    except RayServiceError as error:
        if not answered:
            _answer(client, HTTPStatus.BAD_GATEWAY, f"Ray's dashboard does not answer: {error}")


def _answer(client: socket.socket, status: HTTPStatus, text: str) -> None:
    body = f"{text}\n".encode()
    fields = f"Content-Type: text/plain; charset=utf-8\r\nContent-Length: {len(body)}\r\nConnection: close"
    client.sendall(f"HTTP/1.1 {status.value} {status.phrase}\r\n{fields}".encode() + _END_OF_HEAD + body)
