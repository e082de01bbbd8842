"""What the agent and Serve's proxy share on the pod's disk. It outlives a restart of either."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import protocol


class PodFiles:
    def __init__(self, run: str = protocol.RUN_FOLDER, secret: str = protocol.SECRET_FOLDER) -> None:
        self.closing = Path(run, "closing")
        self.finished = Path(run, "finished")
        self.proxy_socket = Path(run, "proxy.sock")
        self.code = Path(run, "code")
        self._pushed = Path(run, protocol.RUNTIME)
        self._mounted = Path(secret, protocol.RUNTIME)
        self._term = Path(run, "term")
        self._token = Path(secret, protocol.CONTROL_TOKEN)

    def control_token(self) -> str:
        return self._token.read_text()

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
        _replace(self._pushed, json.dumps(runtime))

    def term(self) -> int:
        """Returns the stored lease term, or 0 if there is none."""
        try:
            return int(self._term.read_text())
        except (OSError, ValueError):
            return 0

    def store_term(self, term: int) -> None:
        _replace(self._term, str(term))


def _replace(path: Path, text: str) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(text)
    partial.replace(path)
