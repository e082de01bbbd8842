"""What pods request of a Kubernetes cluster."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from decimal import Decimal
from functools import reduce
from operator import or_
from typing import Any

from rayservice.model.devices import is_gpu
from rayservice.model.fields import Document
from rayservice.model.units import parse_quantity


def by_resource(amounts: Mapping[str, Any]) -> dict[str, Decimal]:
    """Adds up the GPUs of every vendor as `gpu`. A resource that is not listed reads as 0."""
    total: dict[str, Decimal] = defaultdict(Decimal)
    for name, amount in amounts.items():
        total["gpu" if is_gpu(name) else name] += amount if isinstance(amount, Decimal) else parse_quantity(amount)
    return total


def container_requests(container: Document) -> dict[str, Decimal]:
    """Returns a container's requests. As in Kubernetes, a missing request defaults to the limit."""
    resources = container.get("resources", {})
    return by_resource({**resources.get("limits", {}), **resources.get("requests", {})})


def pod_request(pod: Document, resource: str) -> Decimal:
    """Returns a pod's effective request: sidecars add to it, and other init containers run one at a time first."""
    first = pod.get("initContainers", [])
    together = sum((container_requests(container)[resource] for container in _long_running(pod)), Decimal())
    return max([together, *(container_requests(item)[resource] for item in (pod, *first))])


def pod_requests(pod: Document) -> dict[str, Decimal]:
    """Returns every effective request of a pod, by Kubernetes' own names."""

    def of(container: Document) -> Counter[str]:
        resources = container.get("resources", {})
        given = {**resources.get("limits", {}), **resources.get("requests", {})}
        return Counter({name: parse_quantity(amount) for name, amount in given.items()})

    first = pod.get("initContainers", [])
    together = sum(map(of, _long_running(pod)), Counter[str]())
    return {name: Decimal(amount) for name, amount in reduce(or_, map(of, (pod, *first)), together).items()}


def format_amount(resource: str, amount: Decimal) -> str:
    return f"{float(amount / 2**30):g}Gi" if resource == "memory" else f"{float(amount):g}"


def _long_running(pod: Document) -> list[Document]:
    """Returns the containers and the native sidecars, which all run at the same time."""
    sidecars = (item for item in pod.get("initContainers", []) if item.get("restartPolicy") == "Always")
    return [*pod["containers"], *sidecars]
