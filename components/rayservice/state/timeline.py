"""When each part of a status was seen to change. What it stores is a stored format."""

import json
from datetime import datetime, timezone

from .identity import digest

TIMES_KEY = "times.json"
"""In the record's ConfigMap: `{subject: [digest of its state, when that state was first seen]}`."""


class Timeline:
    """Answers from what was stored, and remembers what it was asked, so that an observer can store that in turn."""

    def __init__(self, stored: str = "") -> None:
        self._stored = _parse(stored)
        self._seen: dict[str, str] = {}

    def since(self, subject: str, state: object, key: bytes | None = None) -> str | None:
        """None if nobody has stored this state. One that may quote a secret needs a `key`."""
        self._seen[subject] = digest(state, key)
        return self._time(subject, self._seen[subject])

    def was(self, subject: str, state: object) -> bool:
        return self._time(subject, digest(state)) is not None

    def advanced(self, now: float) -> str | None:
        """What to store, or None if that is there already. A subject that could not be seen loses its time."""
        stamp = datetime.fromtimestamp(now, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
        times = {subject: (state, self._time(subject, state) or stamp) for subject, state in self._seen.items()}
        return None if times == self._stored else json.dumps(times, sort_keys=True)

    def _time(self, subject: str, state: str) -> str | None:
        stored, time = self._stored.get(subject, ("", None))
        return time if stored == state else None


def _parse(text: str) -> dict[str, tuple[str, str]]:
    """Times that cannot be read are times that nobody observed."""
    try:
        return {subject: (str(state), str(time)) for subject, (state, time) in json.loads(text).items()}
    except (ValueError, TypeError, AttributeError):
        return {}
