"""Where in a config a group's settings and a template's containers were written."""

from collections.abc import Iterator

from rayservice.model.errors import KeyPath
from rayservice.model.fields import Document
from rayservice.model.groups import Group
from rayservice.model.spec import PodSettings, ServiceSpec

SCALER: KeyPath = ("autoscaler",)


def path_of(group: Group) -> KeyPath:
    return ("head",) if group.is_head else ("workers", group.name)


def all_settings(spec: ServiceSpec) -> Iterator[tuple[KeyPath, PodSettings]]:
    yield (), spec
    yield ("head",), spec.head
    yield from ((("workers", name), workers) for name, workers in spec.workers.items())


def settings_of(spec: ServiceSpec, group: Group) -> list[tuple[KeyPath, PodSettings]]:
    """Returns the group's own settings and then the service's, each with its path."""
    return [(path_of(group), spec.head if group.is_head else spec.workers[group.name]), ((), spec)]


def containers_in(template: Document) -> Iterator[tuple[KeyPath, Document]]:
    """Yields a template's containers and init containers, each with its path."""
    for key in ("containers", "initContainers"):
        for index, container in enumerate((template.get("spec") or {}).get(key) or []):
            yield ("spec", key, index), container
