"""The errors that reach users as a message, never as a traceback."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

KeyPath = tuple[str | int, ...]

_LONGEST_SHOWN = 80


class RayServiceError(Exception):
    """Something that the user can act on. Its text stands alone."""


class Interrupted(RayServiceError):
    """The user has cancelled, or Pulumi's CLI is gone."""


class Cancelled(Interrupted):
    """The user has cancelled."""


@dataclass(frozen=True)
class Problem:
    """One mistake in a config. The message gives what is expected and the fix."""

    path: KeyPath
    message: str
    got: object = field(default=None, repr=False)
    """The offending value. It is kept apart until the loader knows that it is no secret."""
    is_warning: bool = False
    where: str = ""
    """`file:line`, where there is a file."""

    def under(self, prefix: KeyPath) -> "Problem":
        return replace(self, path=(*prefix, *self.path))

    def with_value_shown(self) -> "Problem":
        if not isinstance(self.got, str | int | float):
            return replace(self, got=None)
        text = json.dumps(self.got, ensure_ascii=not str(self.got).isprintable())
        text = text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
        return replace(self, message=f"got {text}: {self.message}", got=None)

    def __str__(self) -> str:
        return ": ".join(part for part in (self.where, dotted(self.path), self.message) if part)


def warning(path: KeyPath, message: str, got: object = None) -> Problem:
    return Problem(path, message, got, is_warning=True)


class ConfigError(RayServiceError):
    """Every mistake found in a config."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        found = list(dict.fromkeys(problems))
        self.problems = tuple(problem for problem in found if not problem.is_warning)
        self.warnings = tuple(problem for problem in found if problem.is_warning)
        count = "1 error" if len(self.problems) == 1 else f"{len(self.problems)} errors"
        super().__init__("\n".join([f"The config has {count}:", *(f"  {problem}" for problem in self.problems)]))


def has_errors(problems: Iterable[Problem]) -> bool:
    return any(not problem.is_warning for problem in problems)


def dotted(path: KeyPath) -> str:
    """A path as `pulumi config set --path` takes it."""
    text = ""
    for part in path:
        if isinstance(part, int):
            text += f"[{part}]"
        elif "." in part or not (part and part.isprintable()):
            text += f"[{json.dumps(part)}]"
        else:
            text += f".{part}" if text else part
    return text
