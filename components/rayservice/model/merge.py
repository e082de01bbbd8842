"""Merging one document over another. One algorithm serves every caller, and `MergeRules` holds what differs."""

import copy
from typing import Any

from .errors import KeyPath
from .fields import Document

# The lists of a pod template that Kubernetes merges item by item, each with the key that identifies an item.
MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "ports": "containerPort",
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "volumes": "name",
    "imagePullSecrets": "name",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
    "schedulingGates": "name",
    "resourceClaims": "name",
}
# An object may have only one key of each set, so a patch that sets one removes the others.
_ALTERNATIVES = ({"value", "valueFrom"}, {"httpGet", "exec", "tcpSocket", "grpc", "sleep"})
_REPLACE_LIST = {"$patch": "replace"}


class MergeRules:
    """The default rules: mappings merge key by key, null removes a key of the base, and anything else replaces."""

    applies_list_directives = False
    """Whether `$patch` in a list's item is applied, or kept as data."""

    def inherited(self, base: Document, top: Document, path: KeyPath) -> Document:
        """Returns the part of the base mapping that `top` is merged into."""
        return base

    def removes(self, key: str, value: Any, base: Document) -> bool:
        """Tells whether this entry of the top mapping leaves its key out of the result."""
        return value is None and key in base

    def merge_key(self, base: Any, top: list[Any], path: KeyPath) -> str | None:
        """Returns the key by which the items of two lists are matched, or None if `top` replaces the base."""
        return None


class _StrategicMergePatch(MergeRules):
    """Kubernetes' rules for a pod template, with null and `$patch: replace` or `delete`."""

    applies_list_directives = True

    def inherited(self, base: Document, top: Document, path: KeyPath) -> Document:
        return {} if top.get("$patch") == "replace" else without_alternatives(base, top, *_ALTERNATIVES)

    def removes(self, key: str, value: Any, base: Document) -> bool:
        return key == "$patch" or value is None or (isinstance(value, dict) and value.get("$patch") == "delete")

    def merge_key(self, base: Any, top: list[Any], path: KeyPath) -> str | None:
        return MERGE_KEYS.get(str(path[-1])) if all(isinstance(item, dict) for item in top) else None


DEFAULT_RULES = MergeRules()
STRATEGIC = _StrategicMergePatch()


def overlay(base: Document, top: Document, rules: MergeRules = DEFAULT_RULES) -> Document:
    """Merges `top` over `base`, and returns a document that shares nothing with either."""
    merged: Document = copy.deepcopy(_merge(base, top, rules, ()))
    return merged


def without_alternatives(base: Document, top: Document, *alternatives: set[str]) -> Document:
    """Returns `base` without the keys that `top` excludes by setting another key of the same set."""
    excluded = {key for keys in alternatives if keys & top.keys() for key in keys - top.keys()}
    return {key: value for key, value in base.items() if key not in excluded}


def _merge(base: Any, top: Any, rules: MergeRules, path: KeyPath) -> Any:
    if isinstance(top, dict):
        inherited = rules.inherited(base, top, path) if isinstance(base, dict) else {}
        merged = dict(inherited)
        for key, value in top.items():
            if rules.removes(key, value, inherited):
                merged.pop(key, None)
            else:
                merged[key] = _merge(inherited.get(key), value, rules, (*path, key))
        return merged
    if isinstance(top, list) and (merge_key := rules.merge_key(base, top, path)):
        return _merge_items(base or [], top, merge_key, rules, path)
    return top


def _merge_items(base: list[Document], top: list[Document], key: str, rules: MergeRules, path: KeyPath) -> list[Any]:
    deleted = set()
    if rules.applies_list_directives:
        deleted = {item.get(key) for item in top if item.get("$patch") == "delete"}
        if _REPLACE_LIST in top:
            base, top = [], [item for item in top if item != _REPLACE_LIST]
    items = list(base)
    positions = {item.get(key): position for position, item in enumerate(items)}
    for index, item in enumerate(top):
        if (position := positions.pop(item.get(key), None)) is None:
            items.append(_merge(None, item, rules, (*path, index)))
        else:
            items[position] = _merge(items[position], item, rules, (*path, index))
    return [item for item in items if item.get(key) not in deleted]
