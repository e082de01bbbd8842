"""The head and each worker group, each with its own pod settings merged over the service's."""

import math
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial, reduce

from .devices import asks_for_devices, is_gpu, sees_node_devices
from .fields import Document
from .merge import STRATEGIC, overlay
from .spec import Bounds, Node, ServiceSpec, Value
from .units import parse_quantity

HEAD_GROUP = "headgroup"
RAY_CONTAINER = "ray"
GPU = "nvidia.com/gpu"
TPU = "google.com/tpu"
MAX_MULTI_HOST_REPLICAS = 100
_RAY_RESOURCE_NAMES = {TPU: "TPU", "aws.amazon.com/neuroncore": "neuron_cores"}


@dataclass(frozen=True)
class Group:
    name: str
    replicas: Bounds
    runs_replicas: bool
    image: str
    env: dict[str, Value]
    env_from: tuple[Document, ...]
    ray_start_params: dict[str, str]
    resources: Document
    templates: tuple[Document, ...]
    hosts: int = 1
    """The pods of one replica. `replicas`, and every size that follows from it, counts whole replicas."""

    @property
    def is_head(self) -> bool:
        return self.name == HEAD_GROUP

    def patched(self, pod: Document) -> Document:
        """Applies the service's template and then the group's to a pod template."""
        return reduce(partial(overlay, rules=STRATEGIC), map(_with_account_name, self.templates), pod)

    def pod(self) -> Document:
        """Returns the pod template with only what the config sets."""
        container = {"name": RAY_CONTAINER, "image": self.image, "resources": self.resources}
        return self.patched({"spec": {"containers": [container]}})

    def amounts(self) -> dict[str, Decimal]:
        """Returns each Kubernetes resource of Ray's container: its limit, or else its request."""
        resources = ray_container(self.pod()).get("resources", {})
        given = {**resources.get("requests", {}), **resources.get("limits", {})}
        return {name: parse_quantity(amount) for name, amount in given.items()}

    def ray_resources(self) -> dict[str, int]:
        """Returns what a pod offers, by Ray's resource names, before `rayStartParams`. Ray detects the rest."""
        amounts = self.amounts()
        offered = {"GPU": sum(int(amount) for name, amount in amounts.items() if is_gpu(name))}
        # Otherwise it stays 0: a CUDA image can see all of its node's GPUs, and Ray would take those of other pods.
        if not offered["GPU"] and self._may_have_gpus():
            del offered["GPU"]
        if not self.runs_replicas:
            offered["CPU"] = 0
        elif "cpu" in amounts:
            offered["CPU"] = math.ceil(amounts["cpu"])
        if "memory" in amounts:
            offered["memory"] = int(amounts["memory"])
        return offered | {ray: int(amounts[name]) for name, ray in _RAY_RESOURCE_NAMES.items() if amounts.get(name)}

    def _may_have_gpus(self) -> bool:
        pod = self.pod()
        ray, variables = ray_container(pod), {name: given.value for name, given in self.env.items()}
        return asks_for_devices(ray) or (self.runs_replicas and sees_node_devices(pod, ray, variables))


def _with_account_name(template: Document) -> Document:
    """Respells `serviceAccount`, which Kubernetes takes as an alias, so that it overrides a `serviceAccountName`."""
    spec = dict(template.get("spec") or {})
    if not (alias := spec.pop("serviceAccount", None)):
        return template
    return {**template, "spec": {**spec, "serviceAccountName": spec.get("serviceAccountName") or alias}}


def ray_container(pod: Document) -> Document:
    container: Document = next(item for item in pod["spec"]["containers"] if item.get("name") == RAY_CONTAINER)
    return container


def groups_of(spec: ServiceSpec) -> tuple[Group, ...]:
    """Returns the head, and then the worker groups by name."""
    on_head = not spec.workers if spec.head.run_replicas is None else spec.head.run_replicas
    head = _group(spec, HEAD_GROUP, spec.head, Bounds(min=1, max=1), on_head)
    workers = sorted(spec.workers.items())
    return (head, *(replace(_group(spec, name, node, node.replicas, True), hosts=node.hosts) for name, node in workers))


def _group(spec: ServiceSpec, name: str, node: Node, replicas: Bounds, runs_replicas: bool) -> Group:
    requests = {"cpu": node.cpu, "memory": node.memory}
    limits = {"memory": node.memory, GPU: node.gpu, TPU: node.tpu}
    return Group(
        name=name,
        replicas=replicas,
        runs_replicas=runs_replicas,
        image=node.image or spec.image,
        env={**spec.env, **node.env},
        env_from=(*spec.env_from, *node.env_from),
        ray_start_params={**spec.ray_start_params, **node.ray_start_params},
        resources={
            kind: {resource: str(amount) for resource, amount in amounts.items() if amount}
            for kind, amounts in (("requests", requests), ("limits", limits))
            if any(amounts.values())
        },
        templates=tuple(template for template in (spec.template, node.template) if template),
    )
