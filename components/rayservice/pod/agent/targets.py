"""Which pods an order to forward or to split can use."""

from __future__ import annotations

import http.client
import random
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import compress
from typing import Any

from .. import protocol

_TIMEOUT = 1


def reachable(order: dict[str, Any]) -> dict[str, Any]:
    """Returns an order with some of its addresses that take a connection, or nothing if none does.

    A split has a good alternative, so its targets must also answer: a mesh may take a connection and then refuse it.
    """

    def connects(address: str) -> bool:
        with suppress(OSError), socket.create_connection((address, order["httpPort"]), _TIMEOUT):
            return "weight" not in order or _is_healthy(address, order)
        return False

    given = order.get("addresses", [])
    addresses = sorted(random.sample(given, min(len(given), protocol.MAX_TARGETS)))
    with ThreadPoolExecutor(protocol.MAX_TARGETS) as pool:
        addresses = list(compress(addresses, pool.map(connects, addresses)))
    return {**order, "addresses": addresses} if addresses else {}


def _is_healthy(address: str, order: dict[str, Any]) -> bool:
    """One that is slow to answer may only be busy, and is left to the analysis or the circuit breaker."""
    proxy = http.client.HTTPConnection(address, order["httpPort"], timeout=_TIMEOUT)
    if order["tls"]:  # A certificate names the service, and not a pod's address.
        context = ssl._create_unverified_context()
        proxy = http.client.HTTPSConnection(address, order["httpPort"], timeout=_TIMEOUT, context=context)
    try:
        with closing(proxy):
            proxy.request("GET", protocol.HEALTH_PATHS[0])
            response = proxy.getresponse()
            # A Service with no other endpoint leads to a pod that is draining, which would then never be quiet.
            return response.status == 200 and not ("host" in order and response.will_close)
    except (OSError, http.client.HTTPException) as error:
        return isinstance(error, socket.timeout)


def resolved(order: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    """Gives an order the addresses of its `host`. While DNS fails, it keeps those that it had."""
    try:
        found = socket.getaddrinfo(order["host"], order["httpPort"], type=socket.SOCK_STREAM)
    except OSError:
        return {**order, "addresses": earlier.get("addresses", [])}
    return {**order, "addresses": [address[0] for *_, address in found]}
