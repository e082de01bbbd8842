"""What our middleware costs Serve's proxy: CPU time per request and throughput, against the same pod without it."""

import base64
import http.client
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from statistics import mean

from rayservice.clients.kube.api import Api
from rayservice.clients.kube.client import KubeClient
from rayservice.clients.kube.credentials import Connection
from rayservice.clients.ray.client import RayClient
from rayservice.config.load import load_service
from rayservice.manifests import library
from rayservice.manifests.generation import generation_objects
from rayservice.manifests.metadata import Placement
from rayservice.pod import protocol
from rayservice.state import names
from rayservice.state.errors import PodUnreachable
from rayservice.state.observations import Application, Pod
from testbed.layout import host_port
from tests.stack import configs
from tests.stack.harness import Stack, wait_for

from . import cpu
from .table import Row, compared
from .workbench import Workbench, ask, by_turns, empty_stack

_GENERATION = "shop-0123abcd"
_WITHOUT = {f"{protocol.PACKAGE}/proxy/middleware.py": "middlewares = list\n"}
_PER_ROUND = 400


class _Head:
    """A head that serves alone. It is made without Pulumi, since the gate would refuse one with no middleware."""

    def __init__(self, stack: Stack, changed_sources: dict[str, str]) -> None:
        self._stack, self._cluster = stack, KubeClient(Api(Connection()), stack.namespace, "shop")
        self._ray, self._service = RayClient(self._cluster), load_service("shop", configs.service("v0"), stack.folder)
        objects = generation_objects(Placement(self._service, stack.namespace, "bench"), _GENERATION, b"bench")
        objects["head"]["spec"]["replicas"] = 1
        stack.create(objects.pop("secret"))
        code = library.config_map(stack.get("secret", _GENERATION))
        archive = library.zipped({**library.pod_sources(), **changed_sources})
        code["binaryData"][protocol.LIBRARY_ARCHIVE] = base64.b64encode(archive).decode()
        stack.create({"apiVersion": "v1", "kind": "List", "items": [code, *objects.values()]})

    @contextmanager
    def connected(self) -> Iterator[http.client.HTTPConnection]:
        wait_for(self._takes_config, "Serve to take its config")
        wait_for(lambda: all(item.status == "RUNNING" for item in self._applications()), "the application to run")
        with closing(http.client.HTTPConnection(host_port(self._pods()[0].ip, 8000), timeout=30)) as connection:
            yield connection

    def proxy_seconds(self) -> float:
        return cpu.of_proxy(self._stack, self._pods()[0].name)

    def counted(self) -> int:
        """The requests that the middleware has seen."""
        return sum(report.answered for report in self._ray.tell(self._pods(), protocol.REPORT).values() if report)

    def _takes_config(self) -> bool:
        try:
            for head in (pod for pod in self._pods() if pod.running):
                self._ray.apply(head, self._service.spec.serve, term=0)
                return bool(self._applications())
        except PodUnreachable:
            pass
        return False

    def _applications(self) -> list[Application]:
        return list(self._ray.serve(self._pods()[0]).applications.values())

    def _pods(self) -> list[Pod]:
        return self._cluster.pods({names.GENERATION_LABEL: _GENERATION})


def measure(bench: Workbench) -> Iterator[Row]:
    """The pods take turns request by request, so that whatever slows the machine slows all alike.

    Each side has two, since two proxies with the same code differ by a few percent.
    """
    with ExitStack() as cleanup:
        pods = [_Head(cleanup.enter_context(empty_stack()), changed) for changed in ({}, _WITHOUT) * 2]
        connections = {pod: cleanup.enter_context(pod.connected()) for pod in pods}
        sides = (pods[::2], pods[1::2])
        cpu_times, rates = (list[float](), list[float]()), (list[float](), list[float]())
        for number in range(1 + bench.rounds):
            before, seconds = {pod: pod.proxy_seconds() for pod in pods}, dict.fromkeys(pods, 0.0)
            for pod in by_turns(pods, _PER_ROUND):
                began = time.perf_counter()
                ask(connections[pod])
                seconds[pod] += time.perf_counter() - began
            used = {pod: pod.proxy_seconds() - before[pod] for pod in pods}
            for index, side in enumerate(sides) if number else ():  # The first round warms the proxies up.
                cpu_times[index].append(mean(used[pod] for pod in side) / _PER_ROUND * 1e6)
                rates[index].append(_PER_ROUND / mean(seconds[pod] for pod in side))
        if [bool(pod.counted()) for pod in pods] != [True, False] * 2:
            raise RuntimeError("the middleware is not on exactly one side")
    figure = "with the middleware, against without"
    yield compared(f"The proxy's CPU time per request {figure}", "µs", *cpu_times, at_most=1.02)
    yield compared(f"One client's throughput {figure}", "requests/s", *rates, at_least=0.97)
