"""The pod's traffic as its clients see it: from Serve's processes, from HAProxy, and from the kernel's send queues."""

from __future__ import annotations

import json
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Dict

from .. import protocol, tcp, unix
from ..files import PodFiles
from ..haproxy.admin import HAProxy
from .tally import Routes, Tally, added_up

Report = Dict[str, Any]

_THREADS = 32
_LISTED = 5
_FOR_EVER = 1e9


class Meter:
    def __init__(self, files: PodFiles, serve_ports: Sequence[int] = ()) -> None:
        self._files, self._serve_ports = files, set(serve_ports)
        self.haproxy = HAProxy(files, self._serve_ports)
        self._tally, self._latencies = Tally(), Tally()
        self._ports_ever = set(serve_ports)
        self._lock = threading.Lock()
        """Keeps each process's counts in the order in which it gave them."""

    def read(self, action: str, with_replicas: bool = True, is_final: bool = False) -> Report | None:
        """Passes an action to every process that carries requests, and adds up their reports.

        Replicas take requests from other pods too, so a pod that drains alone leaves them to Serve.
        """
        if not self._lock.acquire(timeout=unix.TIMEOUT):
            return None
        try:
            parts = self._collect(action, with_replicas, is_final)
            return None if parts is None else self._report(parts, with_replicas)
        finally:
            self._lock.release()

    def sample(self) -> None:
        """The next generation is judged against this one's recent traffic, which no deployer is there to watch."""
        with self._lock:
            self._collect(protocol.REPORT, with_replicas=True, is_final=False)

    def counts(self) -> Routes:
        """Returns the counts as of the last sample. It takes no lock, since a proxy that hangs may hold that."""
        return {route: dict(counts) for route, counts in dict(self._tally.routes).items()}

    def has_unsent_bytes(self) -> bool:
        return any(item.unsent for item in tcp.sockets() if item.port in self._ports_ever)

    def _collect(self, action: str, with_replicas: bool, is_final: bool) -> dict[Path, Report] | None:
        paths = self._files.traffic_sockets("proxy") + (self._files.traffic_sockets("replica") if with_replicas else [])
        asks = {path: partial(_ask, path, action) for path in paths}
        for path in self._files.traffic_sockets("haproxy"):
            asks[path] = partial(self.haproxy.ask, path, is_final)
        with ThreadPoolExecutor(_THREADS) as pool:
            answers = {path: pool.submit(ask) for path, ask in asks.items()}
        parts, is_complete = {}, True
        for path, answer in answers.items():
            try:
                parts[path] = part = answer.result()
            except (FileNotFoundError, ConnectionRefusedError):  # Its process has ended.
                path.unlink(missing_ok=True)
                self._tally.forget(path.name)
                self._latencies.forget(path.name)
            except (OSError, ValueError):
                is_complete = False
            else:
                self._tally.add(path.name, part["routes"], part["longest"])
                self._latencies.add(path.name, part.get("latencies", {}), {})
                self._ports_ever.update(part["ports"])
        self._tally.advance()
        self._latencies.advance()
        return parts if is_complete else None

    def _report(self, named: dict[Path, Report], with_replicas: bool) -> Report:
        parts, sockets, routes = named.values(), tcp.sockets(), self._tally.routes
        seen = {port for part in parts for port in part["ports"]}
        ports = self._ports_ever if with_replicas else self._serve_ports
        unsent = [item.unsent for item in sockets if item.port in ports and item.unsent]
        # These overlap: HAProxy's request may be this pod's replica's, and either may have bytes in the kernel.
        haproxies = [part for path, part in named.items() if path.name.startswith("haproxy")]
        by_haproxy = sum(part["inFlight"] for part in haproxies)
        in_flight = max(by_haproxy, sum(part["inFlight"] for part in parts) - by_haproxy, len(unsent))
        oldest = [line for part in parts for line in part["oldest"]]
        oldest += [f"an answer with {size} bytes unsent" for size in unsent]
        expected = self._serve_ports.union(*(part.get("localServers", ()) for part in parts if with_replicas))
        unseen = sorted({item.port for item in sockets if item.is_listening} & expected - seen)
        proxies = haproxies or [part for path, part in named.items() if path.name.startswith("proxy")]
        return {
            "inFlight": in_flight,
            "quietFor": 0.0 if in_flight else min((part["quietFor"] for part in parts), default=_FOR_EVER),
            "answered": sum(counts[protocol.REQUESTS] for counts in routes.values()),
            "errors": sum(counts[kind] for counts in routes.values() for kind in protocol.ERRORS),
            "oldest": oldest[:_LISTED],
            "routes": added_up([routes]),
            "waiting": added_up(part["waiting"] for part in parts),
            "latencies": added_up([self._latencies.routes]),
            "pending": added_up(part.get("pending", {}) for part in parts),
            "recent": {**self._tally.recent(), "latencies": self._latencies.recent()["routes"]},
            "unseen": unseen,
            "routesTo": [item for part in haproxies for item in part.get("routesTo", ())] if haproxies else None,
            "forwarding": bool(self._files.forwarding()) and not unseen and all(part["forwarding"] for part in proxies),
            "canSplit": not unseen and all(part.get("canSplit") for part in proxies),
            "splits": _splits([part["splits"] for part in proxies if "splits" in part]),
        }


def _splits(parts: Sequence[Report]) -> Report:
    """A pod has one proxy, but for the moment in which Serve replaces it."""
    return {kind: split for part in parts for kind, split in part.items() if split["generation"]}


def _ask(path: Path, action: str) -> Report:
    report: Report = json.loads(unix.ask(path, action))
    return report
