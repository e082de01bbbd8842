"""Laying one document over another."""

import copy
from typing import Any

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
# Of each set an object may have only one, so a patch that names one takes the others away.
_ALTERNATIVES = ({"value", "valueFrom"}, {"httpGet", "exec", "tcpSocket", "grpc", "sleep"})


def overlay(base: Any, top: Any) -> Any:
    """Mappings merge key by key, null removes a key of the base, and anything else replaces."""
    if not (isinstance(base, dict) and isinstance(top, dict)):
        return top
    merged = {**base, **{key: overlay(base.get(key), value) for key, value in top.items()}}
    return {key: value for key, value in merged.items() if not (value is None and key in base and key in top)}


def strategic_merge(base: Document, patch: Document) -> Document:
    """Applies a strategic merge patch to a pod template, with null and `$patch: replace` or `delete`."""
    merged = {} if patch.get("$patch") == "replace" else copy.deepcopy(base)
    for choices in _ALTERNATIVES:
        if choices & patch.keys():
            merged = {key: value for key, value in merged.items() if key not in choices - patch.keys()}
    for key, value in patch.items():
        if key == "$patch":
            continue
        if value is None or (isinstance(value, dict) and value.get("$patch") == "delete"):
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = strategic_merge(merged[key] if isinstance(merged.get(key), dict) else {}, value)
        elif key in MERGE_KEYS and isinstance(value, list) and all(isinstance(item, dict) for item in value):
            merged[key] = _merge_list(merged.get(key) or [], value, MERGE_KEYS[key])
        else:
            merged[key] = copy.deepcopy(value)
    return merged


def _merge_list(base: list[Document], patch: list[Document], key: str) -> list[Document]:
    replace = {"$patch": "replace"}
    items = [] if replace in patch else list(base)
    inherited = {item.get(key): index for index, item in enumerate(items)}
    deleted = {item.get(key) for item in patch if item.get("$patch") == "delete"}
    for item in patch:
        if item.get(key) in inherited:
            index = inherited.pop(item.get(key))
            items[index] = strategic_merge(items[index], item)
        elif item != replace:
            items.append(strategic_merge({}, item))
    return [item for item in items if item.get(key) not in deleted]
