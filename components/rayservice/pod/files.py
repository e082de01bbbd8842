"""What the agent and Serve's processes share on the pod's disk. It outlives a restart of either."""

from __future__ import annotations

import json
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import protocol


class PodFiles:
    def __init__(self, run: str = protocol.RUN_FOLDER, secret: str = protocol.SECRET_FOLDER) -> None:
        self.closing = Path(run, "closing")
        self.finished = Path(run, "finished")
        self.haproxy_launcher = Path(run, "haproxy")
        self.haproxy_map = Path(run, "haproxy.map")
        self._traffic = Path(run, "traffic")
        self._forwarding = Path(run, "forwarding.json")
        self._splits = {kind: Path(run, f"split-{kind}.json") for kind in protocol.SPLITS}
        self.code = Path(run, "code")
        self._pushed = Path(run, protocol.RUNTIME)
        self._mounted = Path(secret, protocol.RUNTIME)
        self._term = Path(run, "term")
        self._token = Path(secret, protocol.CONTROL_TOKEN)
        self._redacted = Path(secret, protocol.REDACTED)

    def control_token(self) -> str:
        return self._token.read_text()

    def redacted(self) -> dict[str, list[str]]:
        try:
            return dict(json.loads(self._redacted.read_text()))
        except (OSError, ValueError):
            return {}

    def runtime(self) -> dict[str, Any]:
        """Returns the newer of the runtime that the kubelet has mounted and the one that a deployer has sent.

        An unreadable file is skipped.
        """
        found = [dict(protocol.EMPTY_RUNTIME)]
        for path in (self._mounted, self._pushed):
            with suppress(OSError, ValueError, TypeError):
                runtime = {**protocol.EMPTY_RUNTIME, **json.loads(path.read_text())}
                if isinstance(runtime["version"], (int, float)):
                    found.append(runtime)
        return max(found, key=lambda runtime: runtime["version"])

    def store_runtime(self, runtime: dict[str, Any]) -> None:
        replace(self._pushed, json.dumps(runtime))

    def forwarding(self) -> dict[str, Any]:
        """Returns the `forward` of the order in force, which is empty if there is none."""
        return _read_order(self._forwarding)

    def store_forwarding(self, order: dict[str, Any]) -> None:
        _store_order(self._forwarding, order)

    def split(self, kind: str) -> dict[str, Any]:
        """Returns the split of this kind, with the addresses that took a connection. A step's lasts `until` a time."""
        return _read_order(self._splits[kind])

    def store_split(self, kind: str, order: dict[str, Any]) -> None:
        _store_order(self._splits[kind], order)

    def traffic_socket(self, role: str, name: str) -> Path:
        """Returns where a process that carries requests listens for the agent."""
        self._traffic.mkdir(exist_ok=True)
        return self._traffic / f"{role}-{name}.sock"

    def traffic_sockets(self, role: str) -> list[Path]:
        return sorted(self._traffic.glob(f"{role}-*.sock"))

    def term(self) -> int:
        """Returns the stored lease term, or 0 if there is none."""
        try:
            return int(self._term.read_text())
        except (OSError, ValueError):
            return 0

    def store_term(self, term: int) -> None:
        replace(self._term, str(term))


def _read_order(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text()))
    except FileNotFoundError:
        return {}


def _store_order(path: Path, order: dict[str, Any]) -> None:
    if order != _read_order(path):
        replace(path, json.dumps(order))


def replace(path: Path, text: str) -> None:
    """Writes a file so that no reader sees a part of it."""
    partial = path.with_name(f"{path.name}.{os.getpid()}.{threading.get_ident()}")
    partial.write_text(text)
    partial.replace(path)
