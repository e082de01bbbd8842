"""Building the model from as much of a config as is valid and known."""

import copy
from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rayservice.model.errors import KeyPath, Problem
from rayservice.model.fields import Document
from rayservice.model.secrets import variable_at
from rayservice.model.spec import ServiceSpec
from rayservice.model.unknown import UNKNOWN

from .schema.scalars import expectation


def build_spec(config: Document, secrets: Iterable[KeyPath]) -> tuple[ServiceSpec, list[Problem], bool]:
    """Builds the model. Also returns the errors, and whether an unknown value had to be left out."""
    data = copy.deepcopy(config)
    for path in secrets:
        _mark_secret(data, path)
    problems: list[Problem] | None = None
    is_partial = _remove_unknown_flags(data)
    while True:
        try:
            return ServiceSpec.model_validate(data), problems or [], is_partial
        except ValidationError as error:
            details = error.errors()
        # Errors in later rounds come only from the values that the first round removed.
        if problems is None:
            problems = [_explained(detail) for detail in details if detail["input"] != UNKNOWN]
            is_partial |= len(problems) < len(details)
        for detail in reversed(details):
            _remove(data, _path(detail))
        data.setdefault("image", UNKNOWN)


def _remove_unknown_flags(data: Document) -> bool:
    """Removes flags that a preview does not know: the model takes any text, but its readers expect numbers."""
    found = False
    for section in (data, data.get("head", {}), *data.get("workers", {}).values()):
        flags = section.get("rayStartParams")
        if isinstance(flags, dict) and UNKNOWN in flags.values():
            section["rayStartParams"], found = {key: value for key, value in flags.items() if value != UNKNOWN}, True
    return found


def _mark_secret(data: Any, path: KeyPath) -> None:
    """Marks the variable at this path as secret, so that its text goes to a Kubernetes Secret."""
    if variable := variable_at(path):
        path = variable
        for part in path[:-1]:
            data = data.get(part, {})
        if path[-1] in data:
            given = data[path[-1]]
            data[path[-1]] = {**(given if isinstance(given, dict) else {"value": given}), "secret": True}


def _remove(data: Any, path: KeyPath) -> None:
    """Removes the value at a path or, if a required value is missing there, its parent."""
    holder, key = data, path[0]
    for part in path[1:]:
        inner = holder.get(key) if isinstance(holder, dict) else holder[key] if key in range(len(holder)) else None
        if not (isinstance(inner, dict) and part in inner) and not (isinstance(inner, list) and isinstance(part, int)):
            break
        holder, key = inner, part
    if key in (holder if isinstance(holder, dict) else range(len(holder))):
        del holder[key]


def _path(detail: ErrorDetails) -> KeyPath:
    return tuple(part for part in detail["loc"] if part != "[key]")


def _explained(detail: ErrorDetails) -> Problem:
    if detail["type"] == "missing":
        return Problem(_path(detail), "is required")
    return Problem(_path(detail), expectation(detail), detail["input"])
