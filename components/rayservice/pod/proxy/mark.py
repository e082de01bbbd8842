"""The header by which one generation tells another that it has forwarded a request, and for which client."""

from __future__ import annotations

import hmac
from collections.abc import Iterable

from .. import protocol
from .asgi import Message

_HEADER = protocol.FORWARDED_HEADER.encode()
_OURS = (_HEADER, protocol.MIRROR_HEADER.encode())


def header_for(scope: Message, mark: str) -> tuple[str, str]:
    host, port = scope.get("client") or ("", 0)
    return protocol.FORWARDED_HEADER, f"{mark} {port} {host}"


def take_mark(scope: Message, marks: Iterable[str]) -> bool:
    """Removes the header. If it has one of these marks, puts its client's address in the scope and returns True."""
    ours = {name: value for name, value in scope["headers"] if name in _OURS}
    if not ours:
        return False
    given, _, client = ours.get(_HEADER, b"").partition(b" ")
    is_marked = any(hmac.compare_digest(given, mark.encode()) for mark in marks)
    scope["headers"] = [item for item in scope["headers"] if item[0] not in ((_HEADER,) if is_marked else _OURS)]
    if not is_marked:
        return False
    port, _, host = client.decode(errors="replace").partition(" ")
    if host and port.isdecimal():
        scope["client"] = (host, int(port))
    return True
