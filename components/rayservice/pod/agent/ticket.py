"""A pod of a multi-host replica starts Ray only together with its siblings. See pod/hosts.py."""

from __future__ import annotations

from pathlib import Path

from .. import hosts, protocol
from ..files import replace


class Ticket:
    def __init__(self, folder: str = hosts.TICKET_FOLDER, run: str = protocol.RUN_FOLDER) -> None:
        self._given, self._used = Path(folder, hosts.TICKET), Path(run, hosts.TICKET)
        self._has_taken = False

    def is_taken(self) -> bool:
        """Uses up a new ticket if there is one. A restarted container finds its last one used, and waits."""
        if not self._has_taken and (given := _read(self._given)) not in ("", _read(self._used)):
            replace(self._used, given)
            self._has_taken = True
        return self._has_taken


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except FileNotFoundError:
        return ""
