"""Gives HAProxy the agent's orders and reads its counts, over each process's admin socket."""

from __future__ import annotations

import csv
import os
import re
import signal
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import protocol, tcp, unix
from ..files import PodFiles
from . import config

_RELOAD_INTERVAL = 10
_NO_REPLICA = "routes with no replica"
_LOOPBACK = re.compile(r"(?:127\.0\.0\.1|\[::1\]):(\d+)")
_REPLICA = re.compile(r"SERVE_REPLICA.*-(\w+)")


class HAProxy:
    def __init__(self, files: PodFiles, ports: Collection[int]) -> None:
        self._files, self._ports = files, ports
        self.reload: Callable[[], None] = lambda: None
        self._reloading = threading.Lock()
        self._requests: dict[Path, str] = {}
        self._last_activity = time.monotonic()

    def ask(self, path: Path, is_final: bool) -> dict[str, Any]:
        """Returns one process's report, in the middleware's form. Raises ConnectionRefusedError if it has ended."""
        pid = int(path.stem.rpartition("-")[2])
        try:
            report = self._ask_current(path)
        except ConnectionRefusedError:
            if not _is_running(pid):
                self._requests.pop(path, None)
                raise
            report = self._ask_replaced(pid)
        if report["inFlight"]:
            self._last_activity = time.monotonic()
        if (is_final and not report["inFlight"]) or self._files.finished.exists():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        quiet_for = time.monotonic() - self._last_activity
        return {"oldest": [], "waiting": {}, "longest": {}, "quietFor": quiet_for, **report}

    def _ask_current(self, path: Path) -> dict[str, Any]:
        is_closing = self._files.closing.exists()
        entries = config.orders(is_closing, self._files.forwarding())
        commands = [f"set map {self._files.haproxy_map} {key} {value}" for key, value in entries.items()]
        table = unix.ask(path, ";".join([*commands, f"show table {config.TABLE}"]))
        counts = {"conn_cur": "0", "http_req_cnt": "0", "gpc0": "0", **dict(re.findall(r"(\w+)=(\d+)", table))}
        if counts["http_req_cnt"] != self._requests.get(path, "0"):
            self._requests[path], self._last_activity = counts["http_req_cnt"], time.monotonic()
        rows = list(csv.DictReader(unix.ask(path, "show stat").lstrip("# ").splitlines()))
        if not rows:
            raise ConnectionResetError("HAProxy is being replaced")
        if is_closing and any(row["pxname"] == config.GRPC_FRONTEND and row["scur"] != "0" for row in rows):
            threading.Thread(target=self._send_goaway, daemon=True).start()
        errors = int(counts["gpc0"])
        local = (_LOOPBACK.fullmatch(row["addr"]) for row in rows)
        replicas = {row["pxname"]: match[1] for row in rows if (match := _REPLICA.fullmatch(row["svname"]))}
        return {
            "inFlight": int(counts["conn_cur"]),
            "routes": {_NO_REPLICA: {protocol.REQUESTS: errors, protocol.SERVER_ERROR: errors}},
            "ports": list(self._ports),
            "localServers": [int(match[1]) for match in local if match],
            "routesTo": list(replicas.values()),
            "forwarding": entries["httpPort"] != "0",
        }

    def _ask_replaced(self, pid: int) -> dict[str, Any]:
        """After a reload, a process takes no commands. It holds a connection to a replica for each request left."""
        held = tcp.inodes_of(pid)
        outward = [item for item in tcp.sockets() if item.inode in held and item.port not in self._ports]
        return {"inFlight": sum(item.is_established for item in outward), "routes": {}, "ports": [], "forwarding": True}

    def _send_goaway(self) -> None:
        """Only a reload makes HAProxy ask gRPC clients to leave, and Serve must make it, since it checks the pid."""
        if self._reloading.acquire(blocking=False):
            try:
                self.reload()
                time.sleep(_RELOAD_INTERVAL)
            finally:
                self._reloading.release()


def _is_running(pid: int) -> bool:
    """After a restart of the container, another program may have that pid."""
    with suppress(OSError):
        return b"haproxy" in Path(f"/proc/{pid}/cmdline").read_bytes()
    return False
