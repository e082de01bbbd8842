"""What every step of the converter shares: the config that is being built, and accessors for a manifest's groups.

Any part of a group may be missing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rayservice.model.errors import KeyPath, Problem, warning
from rayservice.model.fields import Document

SPEC: KeyPath = ("spec",)
CLUSTER: KeyPath = (*SPEC, "rayClusterConfig")
HEAD: KeyPath = (*CLUSTER, "headGroupSpec")
ANNOTATIONS: KeyPath = ("metadata", "annotations")


CONTAINER: KeyPath = ("template", "spec", "containers", 0)


@dataclass
class Conversion:
    config: Document = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    """Their paths are those of the manifest."""
    origins: dict[KeyPath, KeyPath] = field(default_factory=dict)
    """For parts of the config, where in the manifest they came from."""
    is_partial: bool = False
    """Whether a preview does not know enough of the manifest to convert it."""
    as_earlier: bool = False
    """Whether to convert as 063d03c did, which left out every init container that names the head's address."""

    def set(self, path: KeyPath, value: Any, origin: KeyPath) -> None:
        """Sets a config value and records its origin. Empty values are left out, to keep the config short."""
        self.origins[path] = origin
        if value is None or value in ({}, [], ""):
            return
        section: Any = self.config
        for part in path[:-1]:
            section = section.setdefault(part, {})
        section[path[-1]] = value

    def warn(self, origin: KeyPath, message: str) -> None:
        self.problems.append(warning(origin, message))

    def refuse(self, origin: KeyPath, message: str, got: object = None) -> None:
        self.problems.append(Problem(origin, message, got))

    def warn_of(self, section: Document, origin: KeyPath, messages: Mapping[str, str]) -> None:
        """Adds the warning for each of these keys that the section sets."""
        for key, message in messages.items():
            if section.get(key):
                self.warn((*origin, key), message)

    def origin_of(self, path: KeyPath) -> KeyPath:
        for length in range(len(path), 0, -1):
            if path[:length] in self.origins:
                return (*self.origins[path[:length]], *path[length:])
        return ()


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
