"""One service's objects, pods and HTTPRoute at one moment, as the API server has them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from . import names
from .generation import Generation
from .observations import LiveGroup, LiveObject, Pod


@dataclass(frozen=True)
class RouteCondition:
    type: str
    status: str
    reason: str
    message: str


@dataclass(frozen=True)
class LiveRoute:
    name: str
    content: str = ""
    """A digest that changes when the route is edited, and not with its status. Empty if the route was not found."""
    conditions: tuple[RouteCondition, ...] = ()
    """What Gateways say of the present spec. Their verdicts on an earlier one are left out."""
    error: str = ""
    """Why it could not be read."""


@dataclass(frozen=True)
class Live:
    objects: Sequence[LiveObject] = ()
    groups: Sequence[LiveGroup] = ()
    pods: Sequence[Pod] = ()

    @property
    def generations(self) -> set[str]:
        """Those that have any object."""
        return {item.generation for item in self.objects if item.generation}

    @property
    def entries(self) -> dict[str, Generation]:
        """What the generations' own Secrets say of them."""
        return {item.name: item.entry for item in self.objects if item.entry}

    @property
    def serve_services(self) -> list[LiveObject]:
        return [item for item in self.objects if item.is_serve_service]

    @property
    def serving(self) -> set[str]:
        """The generations that have a Ready pod behind a serve Service."""
        selectors = [item.selector for item in self.serve_services]
        return {pod.generation for pod in self.pods if pod.serving and any(map(pod.matches, selectors))}

    @property
    def standby(self) -> str | None:
        """The generation that the standby Service selects."""
        services = [item for item in self.objects if item.kind == "Service" and not item.is_serve_service]
        found = (item for item in services if item.name.endswith(names.standby_service_name("")))
        return next((item.selector.get(names.GENERATION_LABEL) for item in found), None)

    def has_ready_pod(self, selector: Mapping[str, str]) -> bool:
        return any(pod.serving and pod.matches(selector) for pod in self.pods)

    def sizes(self, generation: str | None) -> dict[str, int]:
        """Returns each group's `spec.replicas`."""
        return {group.name: group.replicas for group in self.groups if group.generation == generation}


def is_selected(generation: str, services: Iterable[LiveObject], pods: Sequence[Pod]) -> bool:
    """Whether one of the Services names the generation, or matches one of its pods, Ready or not."""
    return any(
        service.selector.get(names.GENERATION_LABEL) == generation
        or any(pod.generation == generation and pod.matches(service.selector) for pod in pods)
        for service in services
    )
