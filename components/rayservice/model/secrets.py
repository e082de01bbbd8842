"""Which values of a config are secret, and keeping them out of messages."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rayservice.pod.redaction import HIDDEN as HIDDEN
from rayservice.pod.redaction import Redactor

from .errors import KeyPath

_SENSITIVE_IN_SERVE = {"user_config", "args", "runtime_env", "ssl_keyfile_password"}
_SENSITIVE_KEY = re.compile(r"(password|token|api[-_]?key)$", re.IGNORECASE)


@dataclass(frozen=True)
class Secret:
    """Wraps a value of a raw config, scalar or not, that Pulumi holds as a secret."""

    value: Any = field(repr=False)


def reveal(value: Any) -> Any:
    """Returns the same data with every `Secret` wrapper removed."""
    if isinstance(value, Secret):
        return reveal(value.value)
    if isinstance(value, dict):
        return {key: reveal(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [reveal(item) for item in value]
    return value


def secret_leaves(value: Any, path: KeyPath = (), secret: bool = False) -> Iterator[tuple[KeyPath, Any]]:
    """Yields each scalar that is wrapped in `Secret`, directly or through a parent, with its path."""
    if isinstance(value, Secret):
        yield from secret_leaves(value.value, path, True)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from secret_leaves(item, (*path, key), secret)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from secret_leaves(item, (*path, index), secret)
    elif secret:
        yield path, value


def variable_at(path: KeyPath) -> KeyPath | None:
    """Returns the path of the variable whose text is at this path, if any. Pods get such secrets from a Secret."""
    for place in (path, path[:-1]) if path[-1:] == ("value",) else (path,):
        in_env = place[:-1] in (("env",), ("head", "env"), ("workers", *place[1:2], "env"))
        if in_env or place in (("faultTolerance", "redis", "username"), ("faultTolerance", "redis", "password")):
            return place
    return None


def is_sensitive(path: KeyPath) -> bool:
    """Tells whether credentials are usually kept at this config path. Used where Pulumi does not mark secrets."""
    if path[:1] == ("standby",):
        return is_sensitive(path[1:])
    if path[:1] == ("serve",):
        return len(path) == 1 or not _SENSITIVE_IN_SERVE.isdisjoint(path)
    in_template_env = "template" in path[:3] and path[-3:-2] == ("env",) and path[-1] == "value"
    in_request = path[:2] == ("rollout", "checks") and path[3:4] in (("headers",), ("json",), ("url",))
    by_name = path[-2:] == ("redis", "address") or _SENSITIVE_KEY.search(str(path[-1] if path else ""))
    return bool(variable_at(path) or in_template_env or in_request or by_name)


def redact(text: str, secrets: Iterable[str]) -> str:
    """Hides each secret, also where JSON or Python has escaped it, or its lines have been indented or cut."""
    return Redactor(secrets)(text)


def hiding_secret_variables(value: Any, secrets: Collection[KeyPath], path: KeyPath = ("serve",)) -> Any:
    """Copies a Serve config, with HIDDEN for each entry of `env_vars` that is secret or lies in secret text."""
    if isinstance(value, dict):
        return {key: hiding_secret_variables(item, secrets, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [hiding_secret_variables(item, secrets, (*path, index)) for index, item in enumerate(value)]
    return HIDDEN if path[-2:-1] == ("env_vars",) and (path in secrets or ("serve",) in secrets) else value
