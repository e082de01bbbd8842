"""Accessors for a manifest's groups, any part of which may be missing."""

from collections.abc import Iterator

from rayservice.model.errors import KeyPath
from rayservice.model.fields import Document

from .conversion import CLUSTER, HEAD

CONTAINER: KeyPath = ("template", "spec", "containers", 0)


def groups_in(cluster: Document) -> Iterator[tuple[KeyPath, Document]]:
    yield HEAD, cluster.get("headGroupSpec", {})
    for index, group in enumerate(cluster.get("workerGroupSpecs", [])):
        yield (*CLUSTER, "workerGroupSpecs", index), group


def ray_container_of(group: Document) -> Document:
    """Returns a group's Ray container, which for KubeRay is the first."""
    container: Document = next(iter(group.get("template", {}).get("spec", {}).get("containers", [])), {})
    return container


def take_variable(group: Document, name: str) -> tuple[KeyPath, Document] | None:
    """Returns a variable with its path, and empties its entry in place so that the others keep their indexes."""
    taken = None
    for index, entry in enumerate(ray_container_of(group).get("env", [])):
        if entry.get("name") == name:
            taken = (*CONTAINER, "env", index), dict(entry)
            entry.clear()
    return taken
