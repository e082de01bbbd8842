"""Making the keys beside a manifest override it, even where the manifest sets them at a more specific level."""

from typing import Any

from rayservice.model.fields import Document
from rayservice.model.groups import GPU, TPU

from .conversion import ray_container_of

_RESOURCES = {"cpu": "cpu", "memory": "memory", "gpu": GPU, "tpu": TPU}


def remove_overridden(converted: Document, own: Document) -> None:
    """Removes the converted values that would otherwise take precedence over the keys beside the manifest.

    A group's settings override the service's, and a template overrides short keys such as `cpu`.
    """
    pairs = [(converted.get("head", {}), _mapping(own, "head"))]
    pairs += [(group, _mapping(_mapping(own, "workers"), name)) for name, group in converted.get("workers", {}).items()]
    for group, beside in pairs:
        for key in ("env", "rayStartParams"):
            for name in _mapping(own, key):
                group.get(key, {}).pop(name, None)
        resources = ray_container_of(group).get("resources", {})
        for name in (name for key, name in _RESOURCES.items() if key in beside):
            for kind in ("requests", "limits"):
                resources.get(kind, {}).pop(name, None)


def _mapping(section: Document, key: str) -> dict[str, Any]:
    return section[key] if isinstance(section.get(key), dict) else {}
