"""A pod of a multi-host replica starts Ray only together with its siblings. See pod/hosts.py."""

from __future__ import annotations

from pathlib import Path

from .. import hosts, protocol
from ..files import replace


class Ticket:
    def __init__(self, folder: str = hosts.TICKET_FOLDER, run: str = protocol.RUN_FOLDER) -> None:
        self._given, self._used = Path(folder, hosts.TICKET), Path(run, hosts.TICKET)

    def take(self) -> bool:
        """Uses up a new ticket, and returns whether there was one. A restarted container finds its last one used."""
        given = _read(self._given)
        if not given or given == _read(self._used):
            return False
        replace(self._used, given)
        return True


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except FileNotFoundError:
        return ""
