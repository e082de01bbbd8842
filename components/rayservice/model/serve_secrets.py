"""Showing a policy which of a Serve config's variables are Pulumi secrets."""

from collections.abc import Collection
from typing import Any

from .errors import KeyPath
from .secrets import HIDDEN


def hiding_secret_variables(value: Any, secrets: Collection[KeyPath], path: KeyPath = ("serve",)) -> Any:
    """Copies a Serve config, with HIDDEN for each entry of `env_vars` that is secret or lies in secret text."""
    if isinstance(value, dict):
        return {key: hiding_secret_variables(item, secrets, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [hiding_secret_variables(item, secrets, (*path, index)) for index, item in enumerate(value)]
    return HIDDEN if path[-2:-1] == ("env_vars",) and (path in secrets or ("serve",) in secrets) else value
