"""The header by which one generation tells another that it has forwarded a request, and for which client."""

from __future__ import annotations

import hmac
from collections.abc import Iterable

from .. import protocol
from .asgi import Message

_HEADER = protocol.FORWARDED_HEADER.encode()


def header_for(scope: Message, mark: str) -> tuple[str, str]:
    host, port = scope.get("client") or ("", 0)
    return protocol.FORWARDED_HEADER, f"{mark} {port} {host}"


def take_mark(scope: Message, marks: Iterable[str]) -> bool:
    """Removes the header. If it has one of these marks, puts its client's address in the scope and returns True."""
    values = [value for name, value in scope["headers"] if name == _HEADER]
    if not values:
        return False
    scope["headers"] = [item for item in scope["headers"] if item[0] != _HEADER]
    given, _, client = values[-1].partition(b" ")
    if not any(hmac.compare_digest(given, mark.encode()) for mark in marks):
        return False
    port, _, host = client.decode(errors="replace").partition(" ")
    if host and port.isdecimal():
        scope["client"] = (host, int(port))
    return True
