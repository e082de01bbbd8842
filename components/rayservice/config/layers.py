"""A service's config comes in layers: the stack's defaults, a manifest, and the service's own keys."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from pydantic.alias_generators import to_snake

from rayservice.model.errors import ConfigError, KeyPath, Problem
from rayservice.model.fields import Document, as_text
from rayservice.model.merge import MERGE_KEYS, MergeRules, overlay, without_alternatives
from rayservice.model.secrets import Secret

from .documents import MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY
from .schema.config import in_camel_case

_SERVE_KEYS = {"serve", "serveFile"}
_CACHE_KEYS = ("size", "claim", "hostPath")


@dataclass(frozen=True)
class Layer:
    data: Document
    """With camelCase keys, and `Secret` around scalars only."""
    place: Callable[[Problem], Problem]
    """Gives a problem the path, and the line, at which the user wrote the value."""
    earlier: Document | None = None
    """The data as 063d03c converted it, if that differs."""


def written_layer(raw: Any, prefix: KeyPath) -> Layer:
    """Makes a layer of a raw config. Raises ConfigError unless it is a mapping of plain data within the limits."""
    written = plain_data(raw, prefix)
    if not isinstance(written, dict):
        raise ConfigError([Problem(prefix, "expected a mapping with keys such as image and serve")])
    return Layer(
        in_camel_case(written), lambda found: replace(found, path=(*prefix, *_as_written(written, found.path)))
    )


def plain_data(raw: Any, prefix: KeyPath) -> Any:
    budget = iter(range(MAX_VALUES))

    def copy(value: Any, path: KeyPath, secret: bool) -> Any:
        if len(path) > MAX_DEPTH:
            raise ConfigError([Problem((*prefix, *path[:3]), TOO_DEEP)])
        if next(budget, None) is None:
            raise ConfigError([Problem(prefix, TOO_MANY)])
        if isinstance(value, Secret):
            return copy(value.value, path, True)
        if isinstance(value, Mapping):
            entries = ((str(as_text(key)), item) for key, item in value.items())
            return {key: copy(item, (*path, key), secret) for key, item in entries}
        if isinstance(value, list | tuple):
            return [copy(item, (*path, index), secret) for index, item in enumerate(value)]
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(value, str | int | float | None):
            expected = "expected text, a number, a boolean, a list or a mapping"
            raise ConfigError([Problem((*prefix, *path), f"got a {type(value).__name__}: {expected}")])
        return Secret(value) if secret and value is not None else value

    return copy(raw, (), False)


def merge_layers(layers: Sequence[Layer]) -> Document:
    """Merges the layers' data, the lowest layer first."""
    return reduce(lambda base, top: overlay(base, top, _LayerRules()), (layer.data for layer in layers))


def layer_of(path: KeyPath, layers: Sequence[Layer]) -> Layer:
    """Returns the layer that contains the longest prefix of the path, and the topmost one in a tie."""
    return max(reversed(layers), key=lambda layer: sum(1 for _ in _existing_prefix(layer.data, path)))


class _LayerRules(MergeRules):
    """Mappings merge key by key, and a template's lists item by item. A variable, or any other value, replaces.

    Null and `$patch` stay in the result, because a merged template is itself a patch for the pod.
    """

    def inherited(self, base: Document, top: Document, path: KeyPath) -> Document:
        if path[-2:-1] == ("env",) or "$patch" in top:
            return {}
        if path[-1:] == ("cache",) and path[:-1] in ((), ("standby",)):
            volumes = {key for key in _CACHE_KEYS if top.get(key)}
            return base if volumes <= base.keys() else {}  # Another kind of volume takes none of this one's keys.
        return base if path else without_alternatives(base, top, _SERVE_KEYS)

    def removes(self, key: str, value: Any, base: Document) -> bool:
        return False

    def merge_key(self, base: Any, top: list[Any], path: KeyPath) -> str | None:
        key = MERGE_KEYS.get(str(path[-1])) if "template" in path[:3] and path[0] != "serve" else None
        return key if key and _are_keyed(base, key) and _are_keyed(top, key) else None


def _are_keyed(items: Any, key: str) -> bool:
    """Tells whether this is a list of mappings, each with a unique value for the key."""
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        return False
    return len({item[key] for item in items if isinstance(item.get(key), str | int | float)}) == len(items)


def _existing_prefix(data: Any, path: KeyPath) -> Iterator[str | int]:
    """Yields the parts of a path that exist in the data, spelled as the data spells them."""
    for part in path:
        if isinstance(data, dict):
            part = part if part in data or isinstance(part, int) else to_snake(part)
            if part not in data:
                return
        elif not (isinstance(data, list) and isinstance(part, int) and part < len(data)):
            return
        yield part
        data = data[part]


def _as_written(written: Document, path: KeyPath) -> KeyPath:
    present = tuple(_existing_prefix(written, path))
    return (*present, *path[len(present) :])
