"""Hands HTTP requests and WebSockets to the pods of another generation. A request is sent to at most one of them."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import lru_cache
from importlib.util import find_spec
from itertools import count
from typing import Any, List, Tuple

from .asgi import Application, Message, Receive, Send
from .mark import header_for

Headers = List[Tuple[str, str]]

_HOP_BY_HOP = (b"connection", b"keep-alive", b"proxy-connection", b"te", b"trailer", b"transfer-encoding", b"upgrade")
_SET_BY_UVICORN = (b"date", b"server")
_AUTOMATIC = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
CONNECT_TIMEOUT = 2
_KEEP_ALIVE = 2  # Shorter than Serve's, so that no request meets a connection as it closes.
_TRIED = 3
_RECONNECT_EVERY = 20  # Kubernetes balances a Service's connections, and not its requests.
_MAX_HEADER = 2**16
_INTERNAL_ERROR = 1011
_UNSENDABLE_CODES = {None: _INTERNAL_ERROR, 0: 1000, 1005: 1000, 1006: _INTERNAL_ERROR}


@lru_cache(maxsize=None)
def can_forward() -> bool:
    return bool(find_spec("aiohttp"))


class Forwarder:
    def __init__(self) -> None:
        self._order: dict[str, Any] = {}
        self._turns = count()
        self._sent = count(1)
        self._session: Any = None

    def follow(self, order: dict[str, Any]) -> None:
        self._order = order if order and can_forward() else {}

    @property
    def is_on(self) -> bool:
        return bool(self._order)

    @property
    def mark(self) -> str | None:
        return self._order.get("mark")

    def has(self, port_name: str) -> bool:
        return bool(self._order.get(port_name))

    def takes(self, client: tuple[str, int] | None) -> bool:
        """What comes from a target may have been forwarded once already."""
        return bool(self._order) and not (client and client[0] in self._order["addresses"])

    def targets(self, port_name: str) -> list[tuple[str, int]]:
        """Returns where to try next, in turn."""
        addresses, port = self._order.get("addresses", ()), self._order.get(port_name)
        turn = next(self._turns)
        return [(addresses[(turn + step) % len(addresses)], port) for step in range(_TRIED)] if port else []

    async def forward(self, local: Application, scope: Message, receive: Receive, send: Send) -> None:
        """`local` answers if no target takes a connection."""
        import aiohttp

        urls = [_url(scope, *target, self._order["tls"]) for target in self.targets("httpPort")]
        headers, first = self._headers(scope), await receive()
        carry = _http if scope["type"] == "http" else _websocket
        for url in urls:
            try:
                return await carry(self._open_session(), url, headers, scope, first, receive, send)
            except (aiohttp.ClientConnectorError, asyncio.TimeoutError):  # Only connecting has a timeout.
                continue
        unread = [first]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await local(scope, replay, send)

    async def send_copy(self, scope: Message, body: bytes) -> None:
        """Sends a request to one target, and drops the answer."""
        url = _url(scope, *self.targets("httpPort")[0], self._order["tls"])
        options = {"headers": self._headers(scope), "data": body or None, "allow_redirects": False}
        async with self._open_session().request(scope["method"], url, **options) as response:
            async for _ in response.content.iter_any():
                pass

    def _headers(self, scope: Message) -> Headers:
        kept = _without(scope["headers"], (*_HOP_BY_HOP, b"expect"))
        headers = [(name.decode(), value.decode(errors="replace")) for name, value in kept]
        if self.mark:
            headers.append(header_for(scope, self.mark))
        if "host" in self._order and scope["type"] == "http" and not next(self._sent) % _RECONNECT_EVERY:
            headers.append(("connection", "close"))
        return headers

    def _open_session(self) -> Any:
        import aiohttp

        self._session = self._session or aiohttp.ClientSession(
            # A certificate names the service, and not a pod's address.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE, ssl=False),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=_AUTOMATIC,
            max_line_size=_MAX_HEADER,
            max_field_size=_MAX_HEADER,
        )
        return self._session


async def _http(
    session: Any, url: Any, headers: Headers, scope: Message, first: Message, receive: Receive, send: Send
) -> None:
    """If the target fails, this raises, and uvicorn answers 500 or breaks the stream."""
    uploaded = asyncio.Event()

    async def upload() -> AsyncIterator[bytes]:
        message = first
        while message.get("more_body"):
            yield message["body"]
            message = await receive()
        uploaded.set()
        if message["type"] != "http.request":
            raise ConnectionResetError("the client has gone")
        yield message.get("body", b"")

    async def answer() -> None:
        body = upload() if first.get("more_body") else first.get("body") or None
        options = {"headers": headers, "data": body, "allow_redirects": False}
        async with session.request(scope["method"], url, **options) as response:
            kept = _without(response.raw_headers, (*_HOP_BY_HOP, *_SET_BY_UVICORN))
            await send({"type": "http.response.start", "status": response.status, "headers": kept})
            async for chunk in response.content.iter_any():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})

    async def client_leaves() -> None:
        if first.get("more_body"):
            await uploaded.wait()
        await receive()

    if first["type"] == "http.request":
        await _until_one_ends(answer, client_leaves)


async def _websocket(
    session: Any, url: Any, headers: Headers, scope: Message, first: Message, receive: Receive, send: Send
) -> None:
    import aiohttp

    headers = [item for item in headers if not item[0].startswith("sec-websocket-")]
    try:
        target = await session.ws_connect(url, headers=headers, protocols=scope["subprotocols"], max_msg_size=0)
    except aiohttp.WSServerHandshakeError:
        return await send({"type": "websocket.close"})
    codes = []

    async def inward() -> None:
        while (message := await receive())["type"] == "websocket.receive":
            text = message.get("text")
            await (target.send_bytes(message["bytes"]) if text is None else target.send_str(text))
        codes.append(message.get("code"))

    async def outward() -> None:
        kinds = {aiohttp.WSMsgType.TEXT: "text", aiohttp.WSMsgType.BINARY: "bytes"}
        while (message := await target.receive()).type in kinds:
            await send({"type": "websocket.send", kinds[message.type]: message.data})
        code = _UNSENDABLE_CODES.get(target.close_code, target.close_code)
        await send({"type": "websocket.close", "code": code, "reason": message.extra or ""})

    try:
        await send({"type": "websocket.accept", "subprotocol": target.protocol})
        await _until_one_ends(inward, outward)
    finally:
        code = next(iter(codes), None)
        await target.close(code=_UNSENDABLE_CODES.get(code, code))
    return None


async def _until_one_ends(*steps: Callable[[], Awaitable[None]]) -> None:
    tasks = [asyncio.ensure_future(step()) for step in steps]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    for task in done:
        task.result()


def path_of(scope: Message) -> str:
    """Returns the path as the client sent it. uvicorn has put `root_path` in front, as the target's will do again."""
    path, root = scope["raw_path"].decode("latin-1"), scope.get("root_path", "")
    return str(path[len(root) :] if path.startswith(root) else path)


def _url(scope: Message, address: str, port: int, tls: bool) -> Any:
    from yarl import URL

    path, query = path_of(scope), scope["query_string"].decode("latin-1")
    host = f"[{address}]" if ":" in address else address
    return URL(f"{'https' if tls else 'http'}://{host}:{port}{path}{'?' * bool(query)}{query}", encoded=True)


def _without(headers: Iterable[tuple[bytes, bytes]], names: tuple[bytes, ...]) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in headers if name.lower() not in names]
