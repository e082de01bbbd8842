"""Checking data against a schema table, and normalising each value.

pydantic checks the scalars, but the walk is ours: after an error pydantic returns no data, and the later checks need
the valid remainder to report every error at once. jsonschema does not normalise values (`"2"` to 2), which the hashes
depend on, and neither library has warnings or suggests where a misplaced key belongs.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from rayservice.config.documents import Unquoted, resolve_unquoted
from rayservice.model.errors import KeyPath, Problem, warning
from rayservice.model.fields import Document
from rayservice.model.unknown import UNKNOWN

from . import Table, bare
from .scalars import ANY, MODEL, TEXTS, adapter, expectation
from .suggest import suggestion

_OMITTED: Any = object()
_MAX_SUGGESTIONS = 50  # Each one searches the table.

Remarks = Mapping[tuple[str, str], Problem]
"""By structure and key: the problem to report instead of accepting the key. The problem's path is not used."""


@dataclass
class Walk:
    table: Table
    remarks: Remarks = field(default_factory=dict)
    kept: Collection[tuple[str, str]] = ()
    """The keys among `remarks` that stay in the data."""
    allowed: Collection[str] = ()
    """Keys that pass unchecked."""
    newer: Collection[str] = ()
    """Structures that may have gained keys since the table was written. Their unknown keys pass with a warning."""
    hints: Mapping[str, str] = field(default_factory=dict)
    """By structure: what to add to the error for an unknown key."""
    patches: Collection[str] = ()
    """Structures that are strategic merge patches, in which null and `$patch` mean something."""
    short: Collection[str] = ()
    """Structures that may be written as a scalar."""
    keep_invalid: bool = False

    problems: list[Problem] = field(default_factory=list)
    unknown_paths: list[KeyPath] = field(default_factory=list)
    """The paths of the values, other than text, that a preview does not know."""
    _ancestors: list[tuple[KeyPath, str]] = field(default_factory=list)

    def conform(self, value: Any, kind: str, path: KeyPath = ()) -> Any:
        """Checks a value, and returns a normalised copy of its valid and known parts, or None if it has none."""
        result = self._value(value, kind, path)
        return None if result is _OMITTED else result

    def _value(self, value: Any, kind: str, path: KeyPath) -> Any:
        if kind == MODEL or (kind in self.short and not isinstance(value, dict)):
            return value
        if kind == ANY:
            return self._anything(value, path)
        if value == UNKNOWN and kind != "text":
            self.unknown_paths.append(path)
            return _OMITTED
        if kind.startswith("["):
            if isinstance(value, list):
                return self._items(value, kind[1:-1], path)
            return self._invalid(path, "expected a list", value)
        if kind.startswith("{") or kind in self.table:
            if not isinstance(value, dict):
                return self._invalid(path, "expected a mapping", value)
            if kind in self.table:
                return self._structure(value, kind, path)
            return _present({key: self._entry(key, item, kind[1:-1], path) for key, item in value.items()})
        if isinstance(value, Unquoted):
            value = value.text if kind in TEXTS else value.value
        try:
            return adapter(kind).validate_python(value)
        except ValidationError as error:
            return self._invalid(path, expectation(error.errors()[0]), value)

    def _items(self, value: list[Any], kind: str, path: KeyPath) -> list[Any]:
        items = []
        for index, item in enumerate(value):
            count = len(self.problems)
            result = self._value(item, kind, (*path, index))
            if result is not _OMITTED:
                items.append(result)
            elif len(self.problems) > count and kind in self.table:
                items.append({})  # Later messages must still name the right index.
        return items

    def _structure(self, value: Document, name: str, path: KeyPath) -> Any:
        kinds = self.table[name]
        self._ancestors.append((path, name))
        result = {}
        for key, item in value.items():
            if (name, key) in self.remarks and item is not None and key not in self.allowed:
                remark = self.remarks[name, key]
                self.problems.append(Problem((*path, key), remark.message, is_warning=remark.is_warning))
                result[key] = resolve_unquoted(item) if self.keep_invalid or (name, key) in self.kept else _OMITTED
            elif key in kinds or (key == "$patch" and self._in_patch()):
                result[key] = self._entry(key, item, kinds.get(key, ANY), path)
            elif (name, key) not in self.remarks or key in self.allowed:
                result[key] = self._unknown(key, item, name, path)
        self._ancestors.pop()
        for key in (key for key, kind in kinds.items() if kind.endswith("!")):
            if value.get(key) is None and value.get("$patch") != "replace":
                self.problems.append(Problem((*path, key), "is required"))
            elif value.get(key) == UNKNOWN and result[key] is _OMITTED:
                return _OMITTED
        return _present(result)

    def _entry(self, key: str, value: Any, kind: str, path: KeyPath) -> Any:
        if key == "$patch" and self._in_patch():
            return self._value(value, "replace|delete", (*path, key))
        if value is None:
            return None if kind.endswith("?") or self._in_patch() else _OMITTED
        return self._value(value, bare(kind), (*path, key))

    def _in_patch(self) -> bool:
        return any(name in self.patches for _, name in self._ancestors)

    def _unknown(self, key: str, value: Any, name: str, path: KeyPath) -> Any:
        path = (*path, key)
        if key in self.allowed and name in self.hints:
            return self._anything(value, path)
        guess = suggestion(key, self.table, self._ancestors) if len(self.problems) < _MAX_SUGGESTIONS else None
        if name in self.newer:
            text = f"unknown to this release, and passed on because your Ray is newer. {guess or ''}"
            self.problems.append(warning(path, text.strip()))
            return self._anything(value, path)
        self.problems.append(Problem(path, f"unknown key. {guess or 'Remove it.'} {self.hints.get(name, '')}".strip()))
        return resolve_unquoted(value) if self.keep_invalid else _OMITTED

    def _anything(self, value: Any, path: KeyPath) -> Any:
        if isinstance(value, dict):
            return _present({key: self._anything(item, (*path, key)) for key, item in value.items()})
        if isinstance(value, list):
            items = (self._anything(item, (*path, index)) for index, item in enumerate(value))
            return [item for item in items if item is not _OMITTED]
        if isinstance(value, Unquoted):
            if value.is_word:
                text = "read as a boolean, as Ray reads it. Write true or false, or quote it if it is text"
                self.problems.append(warning(path, text, value.text))
            value = value.value
        if isinstance(value, float) and not math.isfinite(value):
            return self._invalid(path, "JSON cannot carry this number. Quote it if it is text", value)
        return value

    def _invalid(self, path: KeyPath, message: str, value: Any) -> Any:
        self.problems.append(Problem(path, message, resolve_unquoted(value)))
        return resolve_unquoted(value) if self.keep_invalid else _OMITTED


def _present(document: Document) -> Document:
    return {key: value for key, value in document.items() if value is not _OMITTED}
