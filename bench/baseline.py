"""The least that an update without loss takes: our objects, applied, watched, switched, drained and deleted.

It has no Pulumi, no record, no gate beyond readiness and no way back, and its imports are paid before its clock starts.
"""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from rayservice.clients.kube.api import Api
from rayservice.clients.kube.client import KubeClient
from rayservice.clients.kube.credentials import Connection
from rayservice.clients.ray.client import RayClient
from rayservice.config.load import load_service
from rayservice.manifests.generation import generation_objects
from rayservice.manifests.metadata import Placement
from rayservice.manifests.network import network_policy
from rayservice.manifests.shared import shared_objects
from rayservice.model.fields import Document
from rayservice.model.resolved import ResolvedSpec
from rayservice.pod import protocol
from rayservice.state import names
from rayservice.state.errors import PodUnreachable
from rayservice.state.observations import Pod
from tests.stack.harness import Stack

from .timeline import Timeline
from .workbench import empty_stack

_POLL = 0.2
_TIMEOUT = 300
_QUIET = 1.0


@dataclass(frozen=True)
class Rendered:
    service: ResolvedSpec
    generation: str
    objects: list[Document]
    """The generation's, whose Deployments have no pods."""
    shared: list[Document]


def render(stack: Stack, config: Document) -> Rendered:
    service, generation = load_service("shop", config, stack.folder), f"shop-{uuid.uuid4().hex[:8]}"
    place = Placement(service, stack.namespace, "bench")
    objects = [*generation_objects(place, generation, b"bench").values(), network_policy(place, generation)]
    return Rendered(service, generation, [item for item in objects if item], list(shared_objects(place).values()))


class Baseline:
    def __init__(self, stack: Stack, timeline: Timeline) -> None:
        self.stack, self.timeline = stack, timeline
        self._cluster = KubeClient(Api(Connection()), stack.namespace, "shop")
        self._ray = RayClient(self._cluster)
        self._serving: Rendered | None = None

    def deploy(self, new: Rendered) -> None:
        old, self._serving = self._serving, new
        if old is None:
            self.stack.create(_as_list(new.shared))
        self._start(new)
        self._select(new.service.serve_service_name, names.serve_selector(new.generation, exclude_head=False))
        self._select(names.head_service_name("shop"), names.head_selector(new.generation))
        if old:
            self._drain(old)
            self._delete(old)

    def _select(self, name: str, selector: dict[str, str]) -> None:
        service = self._cluster.find("Service", name)
        assert service
        self._cluster.select(service, selector)

    def _start(self, new: Rendered) -> None:
        sizes = {names.deployment_name(new.generation, group.name): group.replicas.min for group in new.service.groups}
        sized = [
            {**item, "spec": {**item["spec"], "replicas": sizes[item["metadata"]["name"]]}}
            if item["kind"] == "Deployment"
            else item
            for item in new.objects
        ]
        self.stack.create(_as_list(sized))
        _until(lambda: any(pod.is_head and pod.running for pod in self._pods(new)), "the head to run")
        (head,) = (pod for pod in self._pods(new) if pod.is_head)

        def is_applied() -> bool:
            with suppress(PodUnreachable):
                self._ray.apply(head, new.service.spec.serve, term=0)
                return True
            return False

        def is_running() -> bool:
            return {item.status for item in self._ray.serve(head).applications.values()} == {"RUNNING"}

        _until(is_applied, "Serve to take its config")
        self.timeline.wait(new.generation, lambda moments: len(moments.ready) == sum(sizes.values()), "Ready")
        _until(is_running, "the application to run")

    def _drain(self, old: Rendered) -> None:
        pods, service = self._pods(old), old.service.serve_service_name
        ours = {pod.name for pod in pods}
        _until(lambda: not any(item.pod in ours for item in self._cluster.endpoints(service)), "the endpoints to move")
        earliest = time.monotonic() + old.service.min_drain

        def is_quiet() -> bool:
            reports = self._ray.tell(pods, protocol.CLOSE).values()
            return time.monotonic() >= earliest and all(report and report.quiet_for >= _QUIET for report in reports)

        _until(is_quiet, "the old generation to be quiet")
        self._ray.tell(pods, protocol.HANG_UP)
        self._ray.tell(pods, protocol.FINISH)

    def _delete(self, old: Rendered) -> None:
        deployments_first = sorted(old.objects, key=lambda item: item["kind"] != "Deployment")
        self.stack.kubectl(
            "delete", "--wait=false", *(f"{item['kind']}/{item['metadata']['name']}" for item in deployments_first)
        )
        self.timeline.wait(old.generation, lambda moments: moments.is_gone, "gone")

    def _pods(self, rendered: Rendered) -> list[Pod]:
        return self._cluster.pods({names.GENERATION_LABEL: rendered.generation})


@contextmanager
def empty_baseline() -> Iterator[Baseline]:
    with empty_stack() as stack, Timeline(stack.namespace) as timeline:
        yield Baseline(stack, timeline)


def _as_list(objects: list[Document]) -> Document:
    return {"apiVersion": "v1", "kind": "List", "items": objects}


def _until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + _TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"the baseline gave up waiting for {what}")
        time.sleep(_POLL)
