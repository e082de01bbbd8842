"""Guessing what an unknown key was meant to be, or where it belongs."""

import difflib
from collections.abc import Iterable, Iterator, Sequence

from rayservice.model.errors import KeyPath, dotted

from . import Table, bare

# In steps between structures. The same key this near is likelier to be meant than a similar one in the same place.
_NEAR = 2
_MAX_DISTANCE = 3


def closest(key: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_letters = {_letters(name): name for name in known}
    close = difflib.get_close_matches(_letters(key[:100]), by_letters, 1, cutoff)
    return by_letters[close[0]] if close else None


def suggestion(key: str, table: Table, ancestors: Sequence[tuple[KeyPath, str]]) -> str | None:
    """Suggests what an unknown key meant. `ancestors` has each enclosing structure's path and name, innermost last."""
    siblings = table[ancestors[-1][1]]
    distance, place = _elsewhere(key, table, ancestors)
    meant = (distance > _NEAR and closest(key, siblings, 0.8)) or place or closest(key, siblings)
    return meant and f"Did you mean {meant}?"


def _letters(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "")


def _elsewhere(key: str, table: Table, ancestors: Sequence[tuple[KeyPath, str]]) -> tuple[int, str | None]:
    """Finds the nearest structure that has this key, and returns the distance and the key's path there."""
    places = [
        (up + len(route), f"{dotted(path)}.{'.'.join(route)}".lstrip(".") if up else ".".join(route))
        for up, (path, name) in enumerate(reversed(ancestors))
        for route in _routes(key, table, name, _MAX_DISTANCE - up)
    ]
    return min(places, key=lambda place: place[0], default=(_MAX_DISTANCE + 1, None))


def _routes(key: str, table: Table, name: str, steps: int) -> Iterator[tuple[str, ...]]:
    for field, kind in table[name].items() if steps >= 0 else ():
        if _letters(field) == _letters(key):
            yield (field,)
        if (inner := bare(kind).strip("[]{}")) in table:
            step = field + {"[": "[*]", "{": ".*"}.get(kind[0], "")
            yield from ((step, *route) for route in _routes(key, table, inner, steps - 1))
