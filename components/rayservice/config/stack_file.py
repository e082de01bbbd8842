"""A stack's config file, read as Pulumi reads it, without Pulumi."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rayservice.model.errors import KeyPath, Problem, warning
from rayservice.model.fields import as_text
from rayservice.model.secrets import Secret
from rayservice.model.unknown import UNKNOWN

from .documents import Unquoted, YamlDocument, YamlError, parse_document, read_text, resolve_unquoted

SERVICES = "rayservice:services"
DEFAULTS = "rayservice:defaults"
REVISIONS = "rayservice:revisions"

_PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml")
_HOLD_TEXT = {"env", "env_vars", "labels", "annotations", "rayStartParams", "headers", "nodeSelector"}


@dataclass(frozen=True)
class StackFile:
    path: Path
    document: YamlDocument
    project: "StackFile | None" = None
    """Pulumi.yaml, which gives the keys that the stack does not set."""

    @classmethod
    def of(cls, path: Path, document: YamlDocument) -> "StackFile":
        """Pairs a stack file with the nearest Pulumi.yaml in its folder or above."""
        for folder in path.absolute().parents:
            for project in (folder / name for name in _PROJECT_FILES if (folder / name).is_file()):
                with suppress(YamlError):
                    return cls(path, document, cls(project, parse_document(read_text(project))))
        return cls(path, document)

    @classmethod
    def if_readable(cls, path: Path | None) -> "StackFile | None":
        with suppress(YamlError):
            return None if path is None else cls.of(path, parse_document(read_text(path)))
        return None

    @property
    def folder(self) -> Path:
        """Returns the folder that the config's paths are relative to."""
        return self.project.path.parent if self.project else Path.cwd()

    def keys_set(self) -> list[str]:
        config = self.document.data.get("config") if isinstance(self.document.data, dict) else None
        return list(config) if isinstance(config, dict) else []

    def value(self, key: str) -> Any:
        """Returns a config key's value, with each secret still as `{secure: ...}`."""
        found = self._find(key)
        if found is None:
            return None
        value = resolve_unquoted(found[2], words_are_text=True)
        if isinstance(value, str):  # `pulumi config set` without --path stores JSON as text.
            with suppress(ValueError, RecursionError):
                return json.loads(value)
        return value

    def readable_value(self, key: str) -> Any:
        """Returns a config key's value, with each secret replaced by an unknown one."""
        return _without_ciphertext(self.value(key))

    def with_line(self, problem: Problem) -> Problem:
        found = self._find(str(problem.path[0])) if problem.path and not problem.where else None
        if found is None:
            return problem
        file, start, _ = found
        return replace(problem, where=f"{file.path}:{file.document.line_of((*start, *problem.path[1:]))}")

    def rewrite_warnings(self) -> Iterator[Problem]:
        """Warns of unquoted values that Pulumi rewrites, such as 1.10 to 1.1. Only the file shows the original."""
        for key in (SERVICES, DEFAULTS):
            if found := self._find(key):
                yield from map(self.with_line, _rewrite_warnings(found[2], (key,)))

    def _find(self, key: str) -> "tuple[StackFile, KeyPath, Any] | None":
        for file in (self, self.project) if self.project else (self,):
            for name in (name for name in file.keys_set() if name in (key, key.partition(":")[2])):
                value = file.document.data["config"][name]
                for wrapper in ("value", "default") if file.path.name in _PROJECT_FILES else ():
                    if isinstance(value, dict) and wrapper in value:
                        return file, ("config", name, wrapper), value[wrapper]
                return file, ("config", name), value
        return None


def is_secure(value: Any) -> bool:
    return isinstance(value, dict) and list(value) == ["secure"] and isinstance(value["secure"], str)


def _without_ciphertext(value: Any) -> Any:
    if is_secure(value):
        return Secret(UNKNOWN)
    if isinstance(value, dict):
        return {key: _without_ciphertext(item) for key, item in value.items()}
    return [_without_ciphertext(item) for item in value] if isinstance(value, list) else value


def _rewrite_warnings(value: Any, path: KeyPath) -> Iterator[Problem]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _rewrite_warnings(item, (*path, key))
    elif isinstance(value, Unquoted) and isinstance(value.value, str):
        yield warning(path, "Pulumi rewrites an unquoted date, with a time and a zone. Quote it to keep it as typed")
    elif isinstance(value, Unquoted) and not value.is_word and not _HOLD_TEXT.isdisjoint(path[-3:-1]):
        yield warning(path, f"Pulumi reads {value.text} as {as_text(value.value)}. Quote it to keep it as typed")
