"""Waiting for a component's arguments. Which children it has depends on their values."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pulumi
from pulumi.output import Unknown

from rayservice.model.errors import KeyPath, dotted
from rayservice.model.secrets import Secret
from rayservice.model.unknown import UNKNOWN


@dataclass
class Inputs:
    """Resolves arguments to a raw config, and notes what they came from."""

    sources: set[pulumi.Resource] = field(default_factory=set)
    has_unknowns: bool = False

    async def resolve(self, value: Any, path: KeyPath = ()) -> Any:
        if isinstance(value, pulumi.Output):
            self.sources |= await value.resources()
            known = await value.is_known()
            plain = await value.future(with_unknowns=True)
            resolved = await self.resolve(plain if known or _holds_unknown(plain) else UNKNOWN, path)
            return Secret(resolved) if await value.is_secret() and resolved != UNKNOWN else resolved
        if inspect.isawaitable(value):
            return await self.resolve(await value, path)
        if isinstance(value, Mapping):
            return {key: await self.resolve(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [await self.resolve(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, Unknown) or (isinstance(value, str) and value == UNKNOWN):
            if not pulumi.runtime.is_dry_run():
                raise pulumi.RunError(
                    f"{dotted(path)} has no value, since the resource that gives it failed or was left out of this "
                    "update. The service was left as it is."
                )
            self.has_unknowns = True
            return UNKNOWN
        return value


def is_plain(value: Any) -> bool:
    """Whether there is nothing to wait for."""
    if isinstance(value, Mapping):
        return all(map(is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return not (isinstance(value, pulumi.Output) or inspect.isawaitable(value))


def _holds_unknown(value: Any) -> bool:
    return isinstance(value, dict | list) and pulumi.output.contains_unknowns(value)
