"""Which pods an order to forward or to split can use."""

from __future__ import annotations

import random
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import compress
from typing import Any

from .. import protocol

_TIMEOUT = 1


def reachable(order: dict[str, Any]) -> dict[str, Any]:
    """Returns an order with some of its addresses that take a connection, or nothing if none does."""

    def connects(address: str) -> bool:
        with suppress(OSError), socket.create_connection((address, order["httpPort"]), _TIMEOUT):
            return True
        return False

    given = order.get("addresses", [])
    addresses = sorted(random.sample(given, min(len(given), protocol.MAX_TARGETS)))
    with ThreadPoolExecutor(protocol.MAX_TARGETS) as pool:
        addresses = list(compress(addresses, pool.map(connects, addresses)))
    return {**order, "addresses": addresses} if addresses else {}


def resolved(order: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    """Gives an order the addresses of its `host`. While DNS fails, it keeps those that it had."""
    try:
        found = socket.getaddrinfo(order["host"], order["httpPort"], type=socket.SOCK_STREAM)
    except OSError:
        return {**order, "addresses": earlier.get("addresses", [])}
    return {**order, "addresses": [address[0] for *_, address in found]}
