"""The component."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import pulumi

from rayservice.config.load import load_service
from rayservice.manifests.routing import url_of
from rayservice.model.errors import RayServiceError
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.secrets import redact
from rayservice.model.unknown import UNKNOWN
from rayservice.state.names import COMPONENT_TYPE
from rayservice.status.conditions import route_condition
from rayservice.status.read import read_status
from rayservice.status.report import unreadable

from .args import RayServiceArgs
from .graph import Graph, Rollout, register_children
from .inputs import Inputs, is_plain
from .pins import at_revision, check_pins, declared, pins
from .policy_inputs import KEYS, policy_inputs
from .properties import ROLLOUT_KEYS
from .providers import RolloutProvider

T = TypeVar("T")


class RayService(pulumi.ComponentResource):
    """A Ray Serve service whose updates lose no request. Its outputs resolve once it serves.

    shop = RayService("shop", {"image": image.ref, "serve": {...}, "workers": {"cpu": {"replicas": 2}}})
    pulumi.export("url", shop.url)
    """

    url: pulumi.Output[str]
    """At the Ingress's host or the route's if there is one, else at the Service."""
    namespace: pulumi.Output[str]
    service_name: pulumi.Output[str]
    """Of the Service that carries requests."""
    port: pulumi.Output[int]
    generation: pulumi.Output[str]
    """The Ray cluster that serves, as its pods' label `ray.io/cluster` names it."""
    status: pulumi.Output[dict[str, Any]]
    """What `rayservice status --json` prints, read at the end of each run."""

    def __init__(
        self,
        name: str,
        args: RayServiceArgs | Mapping[str, Any] | ResolvedSpec,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        inputs = Inputs()
        declared().names.add(name)
        with plain_errors(f"RayService {name}: "):
            pinned = pins().get(name)
            if not isinstance(args, ResolvedSpec) and is_plain(args):
                args = load_service(name, args, project_folder(), is_pinned=bool(pinned))
        loading = asyncio.ensure_future(_load(self, name, args, inputs, pinned))
        shown = _output(loading).apply(policy_inputs)
        super().__init__(COMPONENT_TYPE, name, {key: shown[key] for key in KEYS}, opts)

        async def register() -> Graph:
            service = await loading
            for warning in service.warnings:
                pulumi.log.warn(str(warning), self)
            with plain_errors(f"RayService {name}: "):
                return await register_children(self, name, service, inputs, pinned)

        # The other children wait for the arguments. This one is there at once, so `depends_on=[service]` waits for it.
        graph = _output(register())
        rollout = Rollout(
            RolloutProvider(),
            name,
            {key: graph.apply(_prop(key)) for key in ROLLOUT_KEYS},
            pulumi.ResourceOptions(parent=self, depends_on=graph.apply(lambda graph: list(graph.children))),
        )
        self.generation = rollout.generation
        served = pulumi.Output.all(graph, rollout.urn).apply(lambda values: values[0])
        self.url = served.apply(_url)
        self.namespace = served.apply(lambda graph: graph.place.namespace)
        self.service_name = served.apply(lambda graph: graph.place.service.serve_service_name)
        self.port = served.apply(lambda graph: graph.place.service.port)
        self.status = pulumi.Output.all(graph, rollout.generation).apply(
            lambda values: _status(values[0]) if values[0].is_status_known else _unknown()
        )
        self.register_outputs(self.summary())

    @classmethod
    def from_manifest(
        cls,
        name: str,
        manifest: str | os.PathLike[str],
        overrides: RayServiceArgs | Mapping[str, Any] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> Self:
        """From a KubeRay RayService manifest, as it is."""
        return cls(name, {"manifest": os.fspath(manifest), **(overrides or {})}, opts)

    def summary(self) -> dict[str, pulumi.Output[Any]]:
        """All of the outputs, as the stack output `services.<name>` has them."""
        return {
            "url": self.url,
            "namespace": self.namespace,
            "serviceName": self.service_name,
            "port": self.port,
            "generation": self.generation,
            "status": self.status,
        }


def project_folder() -> Path:
    """Where relative paths start. An old CLI does not tell, and runs the program there."""
    root = Path(pulumi.get_root_directory() or ".")
    return root if root.is_absolute() else Path.cwd()


@contextmanager
def plain_errors(prefix: str = "") -> Iterator[None]:
    """Pulumi shows a RunError as its text alone."""
    try:
        yield
    except RayServiceError as error:
        raise pulumi.RunError(f"{prefix}{error}") from None


async def _load(
    component: RayService, name: str, args: Mapping[str, Any] | ResolvedSpec, inputs: Inputs, pinned: int | None
) -> ResolvedSpec:
    with plain_errors(f"RayService {name}: "):
        if not isinstance(args, ResolvedSpec):
            raw = await inputs.resolve(args, (name,))
            args = load_service(name, raw, project_folder(), is_pinned=bool(pinned))
        check_pins()
        return await at_revision(component, name, args, pinned) if pinned else args


def _output(value: Awaitable[T]) -> pulumi.Output[T]:
    return pulumi.Output.from_input(asyncio.ensure_future(value))


def _unknown() -> pulumi.Output[Any]:
    return pulumi.Output.from_input(pulumi.output.UNKNOWN)


def _prop(key: str) -> Callable[[Graph], Any]:
    return lambda graph: graph.rollout_props[key]


def _url(graph: Graph) -> pulumi.Input[str]:
    url = url_of(graph.place)
    if UNKNOWN in url:
        return _unknown()
    secrets = graph.place.service.secrets
    is_secret = any(text and text in url for path, text in secrets.items() if path[0] in ("ingress", "route"))
    return pulumi.Output.secret(url) if is_secret else url


async def _status(graph: Graph) -> dict[str, Any]:
    """The update has done its work by now, so not even a reply that we cannot parse may fail it."""
    if graph.cluster is None:
        return unreadable("there is no cluster to ask")
    secrets = graph.place.service.secret_texts
    try:
        status = await asyncio.to_thread(read_status, graph.cluster, secrets)
    except Exception as error:
        why = redact(str(error), secrets) if isinstance(error, RayServiceError) else type(error).__name__
        pulumi.log.warn(f"The status of {graph.place.service.name} could not be read: {why}")
        return unreadable(why)
    if (route := route_condition(status)) and route["status"] != "True":
        pulumi.log.warn(f"Requests may not reach {graph.place.service.name} by its route: {route['message']}")
    return status
