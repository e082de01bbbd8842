"""Hands a part of a proxy's requests to another generation: to a canary in its step, or to the standby."""

from __future__ import annotations

import time
from collections import Counter
from typing import Any

from .. import protocol
from .asgi import Application, Message, Receive, Send
from .breaker import Breaker
from .forwarding import Forwarder
from .mirror import Mirror
from .sampler import Sampler, picks_by_key
from .traffic import Request, Traffic


class Split:
    """Follows one order to split. One that does not lapse has no deployer to watch it, and gets a circuit breaker."""

    def __init__(self, traffic: Traffic) -> None:
        self._traffic, self.forwarder = traffic, Forwarder()
        self.order: dict[str, Any] = {}
        self._counts: Counter[str] = Counter()
        self.mirror = Mirror(self.forwarder, self._counts)
        self._requests, self._channels, self._breaker = Sampler(), Sampler(), Breaker()
        self._generation: str | None = None
        self._routed_by: set[tuple[bytes, bytes]] = set()
        self._sticky = b""

    def follow(self, order: dict[str, Any]) -> None:
        self.forwarder.follow(order)
        self.order = order = order if self.forwarder.is_on else {}
        if order and order["generation"] != self._generation:
            self._generation, self._breaker = order["generation"], Breaker()
            self._counts.clear()
        self._routed_by = {(name.lower().encode(), value.encode()) for name, value in order.get("headers", {}).items()}
        self._sticky = (order.get("sticky") or "").lower().encode()
        self.mirror.follow(order.get("mirror"))

    @property
    def is_on(self) -> bool:
        if "until" in self.order:
            return bool(time.time() < self.order["until"])
        return bool(self.order) and not self._breaker.is_open(self._traffic.longest_silence)

    def takes(self, scope: Message) -> bool:
        headers, weight = scope["headers"], self.order["weight"]
        if self._routed_by and self._routed_by.issubset(map(tuple, headers)):
            return True
        if self._sticky and (key := dict(headers).get(self._sticky)):
            return picks_by_key(self.order["generation"].encode() + key, weight)
        return self._requests.picks(weight)

    def takes_channel(self) -> bool:
        return self.forwarder.has("grpcPort") and self._channels.picks(self.order["weight"])

    async def forward(self, request: Request, local: Application, scope: Message, receive: Receive, send: Send) -> None:
        """The other generation counts the request. If it takes no connection, `local` answers and this one does."""
        breaker, failure = self._breaker, None

        async def fall_back(scope: Message, receive: Receive, send: Send) -> None:
            nonlocal failure
            request.is_forwarded, failure = False, protocol.SERVER_ERROR
            self._counts[protocol.RETURNED] += 1
            await local(scope, receive, send)

        request.is_forwarded = True
        self._counts[protocol.REQUESTS] += 1
        breaker.begin(request)
        try:
            await self.forwarder.forward(fall_back, scope, receive, send)
        except Exception:
            failure = protocol.SERVER_ERROR
            self._counts[protocol.LOST] += request.is_forwarded and not request.is_counted
            raise
        finally:
            breaker.end(request, failure or request.failure)

    def report(self) -> dict[str, Any]:
        weight = self.order.get("weight", 0)
        return {"generation": self._generation, "isOn": self.is_on, "weight": weight, "counts": dict(self._counts)}


class Splits:
    """The standby takes its requests first, and a step its part of the rest."""

    def __init__(self, traffic: Traffic) -> None:
        self.by_kind = {kind: Split(traffic) for kind in protocol.SPLITS}
        self._standby, self._step = self.by_kind[protocol.STANDBY], self.by_kind[protocol.STEP]

    def in_force(self) -> list[Split]:
        """A step that promotes the standby takes the place of the standby's own split."""
        found = [split for split in (self._standby, self._step) if split.order and split.is_on]
        return found[1:] if found[1:] and found[0].order["generation"] == found[1].order["generation"] else found
