"""HTTP to a pod through the API server's port-forward, which needs no route from here or from the control plane.

The official client's forward is not used: its thread prints a traceback whenever a pod is down and cannot be
interrupted, and it goes through a proxy by other rules than its calls do.
"""

import http.client
import io
import ssl
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import httpx
import urllib3

from rayservice.state.errors import ForwardFailed, PodTimeout, PodUnreachable

from .api import Api

_DATA, _ERROR = 0, 1
_PROTOCOL = ("Sec-WebSocket-Protocol", "v4.channel.k8s.io")
_HANDSHAKE_TIMEOUT = 5
_SLICE = 0.5


class Tunnel:
    """One TCP connection to a port of a pod."""

    def __init__(self, api: Api, namespace: str, pod: str, port: int) -> None:
        import websocket

        self._api, self._greeted = api, set[int]()
        self._unwatched = 0.0
        """The seconds spent in the API's hooks, in which an answer would not have been read."""
        url = f"ws{api.server.removeprefix('http')}/api/v1/namespaces/{namespace}/pods/{pod}/portforward?ports={port}"
        headers = [f"{name}: {value}" for name, value in (*api.headers(), _PROTOCOL)]
        self._socket: Any = websocket.WebSocket()
        try:
            options = {"header": headers, "redirect_limit": 0, "socket": api.route.connect(_HANDSHAKE_TIMEOUT)}
            self._socket.connect(url, **options)  # type: ignore[no-untyped-call]
        except websocket.WebSocketBadStatusException as error:
            if error.status_code in (401, 403):
                api.get("/version")  # Logs in again, or raises, if the token has expired.
            if error.status_code == 403 and not api.is_warming_up:
                raise api.refusal(403, error.resp_body or b"") from None
            raise ForwardFailed(f"the port-forward was refused with HTTP {error.status_code}") from None
        except (
            websocket.WebSocketException,
            urllib3.exceptions.HTTPError,
            http.client.HTTPException,
            OSError,
        ) as error:
            raise ForwardFailed(f"the port-forward failed: {api.route.explain(error)}") from None

    def send(self, data: bytes) -> None:
        import websocket

        try:
            self._socket.settimeout(_HANDSHAKE_TIMEOUT)
            self._socket.send_binary(bytes([_DATA]) + data)
        except (websocket.WebSocketException, OSError) as error:
            raise ForwardFailed(f"the port-forward was dropped: {error}") from None

    def receive(self, deadline: float) -> bytes:
        """The next bytes, or none once the pod has closed the connection. `deadline` is on the monotonic clock."""
        import websocket

        self._socket.settimeout(_SLICE)
        while time.monotonic() < deadline + self._unwatched:
            try:
                opcode, frame = self._socket.recv_data()
            except websocket.WebSocketTimeoutException:
                began = time.monotonic()
                self._api.heartbeat()
                self._api.while_waiting()
                self._unwatched += time.monotonic() - began
                continue
            except (websocket.WebSocketException, OSError) as error:
                raise ForwardFailed(f"the port-forward was dropped: {error}") from None
            if opcode == websocket.ABNF.OPCODE_CLOSE:
                return b""
            channel, data = frame[0], bytes(frame[1:])
            if channel not in self._greeted:  # Each channel begins with the port's number.
                self._greeted.add(channel)
            elif channel == _ERROR:
                text = data.decode(errors="replace")
                raise PodUnreachable("nothing listens on its port yet" if "refused" in text else text)
            elif data:
                return data
        raise PodTimeout("no answer came in time")

    def require_alive(self) -> None:
        """Raises ForwardFailed unless the node's end of the port-forward answers a ping."""
        import websocket

        try:
            self._socket.settimeout(_HANDSHAKE_TIMEOUT)
            self._socket.ping()
            self._socket.recv_data(control_frame=True)
        except (websocket.WebSocketException, OSError):
            raise ForwardFailed("the port-forward stalled") from None
        if _DATA not in self._greeted:
            raise ForwardFailed("the port-forward stalled")

    def close(self) -> None:
        self._socket.shutdown()


class TunnelTransport(httpx.BaseTransport):
    """Sends each request through a tunnel of its own. The request's read timeout bounds the whole answer."""

    def __init__(self, open_tunnel: Callable[[], Tunnel]) -> None:
        self._open_tunnel = open_tunnel

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        with closing(self._open_tunnel()) as tunnel:
            stream = _Stream(tunnel, time.monotonic() + request.extensions["timeout"]["read"])
            try:
                if request.url.scheme == "https":
                    stream.start_tls()
                head = [request.method.encode() + b" " + request.url.raw_path + b" HTTP/1.1"]
                head += [name + b": " + value for name, value in request.headers.raw]
                stream.sendall(b"\r\n".join([*head, b"", request.read()]))
                response = http.client.HTTPResponse(stream, method=request.method)  # type: ignore[arg-type]
                response.begin()
                return httpx.Response(response.status, headers=response.getheaders(), content=response.read())
            except (http.client.HTTPException, OSError, httpx.DecodingError):
                raise PodUnreachable("the connection ended before the answer did") from None
            except PodTimeout:
                tunnel.require_alive()
                raise


class _Stream(io.RawIOBase):
    """As much of a socket as http.client needs to read an answer."""

    def __init__(self, tunnel: Tunnel, deadline: float) -> None:
        self._tunnel, self._deadline = tunnel, deadline
        self._unread = b""
        self._tls: ssl.SSLObject | None = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()

    def start_tls(self) -> None:
        """Serve's certificate is for its public name. The API server has already vouched for the pod."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        self._tls = context.wrap_bio(self._incoming, self._outgoing)
        self._pump(self._tls.do_handshake)

    def sendall(self, data: bytes) -> None:
        if self._tls:
            self._tls.write(data)
            data = self._outgoing.read()
        self._tunnel.send(data)

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self._unread = self._pump(self._tls.read) if self._tls else self._tunnel.receive(self._deadline)
        count = min(len(buffer), len(self._unread))
        buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        return count

    def _pump(self, step: Callable[[], Any]) -> Any:
        while True:
            try:
                return step()
            except ssl.SSLWantReadError:
                if self._outgoing.pending:
                    self._tunnel.send(self._outgoing.read())
                if data := self._tunnel.receive(self._deadline):
                    self._incoming.write(data)
                else:
                    self._incoming.write_eof()
