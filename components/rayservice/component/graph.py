"""The children of one RayService, and their order.

    record -> a generation's objects -> Guard -> Services -> Ingresses and HTTPRoute -> Rollout

Deletion runs backwards, so `pulumi destroy` removes the Service before it asks the Guard.
"""

import asyncio
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pulumi
import pulumi.dynamic

from rayservice.clients.kube.access import require_access
from rayservice.clients.kube.client import KubeClient
from rayservice.clients.ray.client import RayClient
from rayservice.manifests.generation import generation_objects
from rayservice.manifests.hosts import extras
from rayservice.manifests.metadata import Placement
from rayservice.manifests.network import network_policy
from rayservice.manifests.scaler import hosts_access
from rayservice.manifests.shared import shared_objects
from rayservice.model.fields import Document
from rayservice.model.merge import overlay
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.secrets import variable_at
from rayservice.model.serve import autoscales
from rayservice.model.unknown import UNKNOWN
from rayservice.planner.deployed import Deployed, deployed_of, read_deployed, with_deployed_timings
from rayservice.planner.healing import HEAL_ONLY_VARIABLE, require_healing
from rayservice.planner.planner import PlanResult, make_plan, make_plan_offline
from rayservice.planner.review import review
from rayservice.planner.summary import summary
from rayservice.state import names
from rayservice.state.identity import digest

from .cache import NEVER_DELETED, owned_by, require_usable_cache
from .children import FROZEN, KubernetesObject, holds_secret
from .inputs import Inputs
from .preflight import claim, only_a_warning_in_preview, readable_objects, require_scheduler, warn_of_unscraped_pods
from .properties import Properties
from .providers import GuardProvider, Props
from .target import find_target

# Secrets under these keys reach pods through the generation's Secret, or never reach the cluster.
_NOT_IN_MANIFESTS = ("serve", "rollout", "epoch", "recovery")
# Without the first, `--replace` creates an object over itself and then deletes it, never asking the Guard. The second
# is for a protected service, whose old generations must still go.
_OF_A_GENERATION = pulumi.ResourceOptions(delete_before_replace=True, protect=False)
# The Rollout writes these, except clusterIP: an import does not read that, and would then replace the Service for it.
_NOT_PULUMIS = {
    "record": ["data"],
    "metrics-token": ["data"],
    "serve-svc": ["spec.selector"],
    "standby-svc": ["spec.selector"],
    "head-svc": ["spec.selector", "spec.clusterIP"],
}
_DOWNTIME = (
    "This update has downtime: with rollout.strategy recreate, the service answers nothing from when its old "
    "generation stops until the new one has passed the gate."
)
_NEW_BEHAVIOUR = (
    "Unlike this service's last update, this one shuts the old applications down before their pods stop "
    "(rollout.stopTimeout: 0s turns that off), and counts 408s, broken streams and hangs towards rollout.maxErrorRate."
    " With rolling or recreate, it first pulls the new images (rollout.pullAhead: false turns that off)."
)


class Guard(pulumi.dynamic.Resource, module="rayservice", name="Guard"):
    pass


class Login(pulumi.dynamic.Resource, module="rayservice", name="Login"):
    pass


class Rollout(pulumi.dynamic.Resource, module="rayservice", name="Rollout"):
    generation: pulumi.Output[str]


@dataclass(frozen=True)
class Graph:
    place: Placement
    cluster: KubeClient | None
    children: Sequence[pulumi.Resource]
    rollout_props: Props
    is_status_known: bool
    """False in a preview that cannot tell what the status will be after the update."""


@dataclass(frozen=True)
class _Rendered:
    generation: str
    objects: Mapping[str, Document]
    extras: Mapping[str, Document]
    """These may be added while the generation runs, so the Guard does not watch them."""
    changing: Mapping[str, Document]
    """Nor these, which may also change and go."""


async def register_children(
    component: pulumi.ComponentResource, name: str, service: ResolvedSpec, inputs: Inputs, pinned: int | None
) -> Graph:
    urn = str(await component.urn.future())  # Its own dependencies are done then, and its policies have passed.
    provider = component.get_provider("kubernetes:core/v1:Service")
    target = await find_target(provider)
    owner = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}/{name}"
    place = Placement(service, service.spec.namespace or target.namespace, owner)
    shared = shared_objects(place)
    claim(target.connection if target.api else provider, urn, shared.values())
    cluster = (
        KubeClient(target.api, place.namespace, service.name) if target.api and place.namespace != UNKNOWN else None
    )
    found, deployed = await _plan(component, cluster, place, shared)
    pairs = zip(service.releases, found.plan.releases, strict=True)
    generations = [
        await asyncio.to_thread(_render, replace(place, service=release), plan.generation, found, cluster)
        for release, plan in pairs
    ]
    if cluster:
        await require_scheduler(component, cluster, service)
        await _require_access(component, cluster, shared, generations)
        if not inputs.has_unknowns:
            await require_usable_cache(component, cluster, service)
        await warn_of_unscraped_pods(component, cluster, service, found.plan.generations)
    reviewed = await asyncio.to_thread(review, cluster, service, found, pinned)
    is_as_deployed = cluster is not None and (await asyncio.to_thread(read_deployed, cluster)).digest == deployed.digest
    if pulumi.runtime.is_dry_run():
        text = summary(service, found, reviewed, is_as_deployed, not inputs.has_unknowns)
        pulumi.log.info(text, component)
    if found.has_downtime:
        pulumi.log.warn(_DOWNTIME, component)
    if found.replaces_format_1:
        pulumi.log.info(_NEW_BEHAVIOUR, component)

    properties = Properties(urn, place, target)
    if cluster:
        login = {**properties.of_login(), "hasWork": bool(found.drift)}
        # It has no parent. Pulumi reads it even if `--target` leaves a new component out, and would store an orphan.
        Login(GuardProvider(), f"{name}-{digest(urn)[:6]}", login, pulumi.ResourceOptions(id=name))
    children, objects = _Children(component, name, place, found, inputs, properties).declare_all(shared, generations)
    props = properties.of_rollout(found, deployed, reviewed.releases, objects, inputs.has_unknowns)
    is_status_known = not pulumi.runtime.is_dry_run() or (is_as_deployed and not reviewed.drift and _is_steady(found))
    return Graph(place, cluster, children, props, is_status_known)


def _is_steady(found: PlanResult) -> bool:
    """Whether neither a repair nor an autoscaler will change the service."""
    return not found.drift and not any(plan.max_sizes or autoscales(plan.serve) for plan in found.plan.releases)


async def _plan(
    component: pulumi.Resource, cluster: KubeClient | None, place: Placement, shared: Mapping[str, Document]
) -> tuple[PlanResult, Deployed]:
    """Raises if this run may not go on."""
    service = place.service
    if cluster:
        readable = await readable_objects(component, cluster, shared.values())
        wanted = [(item["kind"], item["metadata"]["name"]) for item in readable]
        found = await asyncio.to_thread(
            make_plan, cluster, RayClient(cluster), service, place.owner, wanted, time.time()
        )
        found = await asyncio.to_thread(with_deployed_timings, cluster, service, found, shared)
    else:
        found = make_plan_offline(service, place.namespace, place.owner)
    deployed = deployed_of(service, found, shared)
    if cluster and (watched := os.environ.get(HEAL_ONLY_VARIABLE)):
        await asyncio.to_thread(require_healing, cluster, found, deployed, watched.split(","))
    return found, deployed


def _render(place: Placement, generation: str, found: PlanResult, cluster: KubeClient | None) -> _Rendered:
    added = extras(
        place, generation, found.existing, lambda name: cluster.get("StatefulSet", name) if cluster else None
    )
    changing = hosts_access(place, generation, found.existing)
    if policy := network_policy(place, generation):
        changing["network"] = policy
    objects = generation_objects(place, generation, found.hash_key)
    if f"ConfigMap/{generation}" in found.existing:
        # An earlier release had Pulumi create the pods' code. Left out, it would be deleted under running pods.
        objects["agent"] = place.object("ConfigMap", generation, generation, data={})
    return _Rendered(generation, objects, added, changing)


async def _require_access(
    component: pulumi.Resource, cluster: KubeClient, shared: Mapping[str, Document], generations: Sequence[_Rendered]
) -> None:
    """A preview only warns, since it may run as someone who can only read."""
    objects = list(shared.values())
    for rendered in generations:
        objects += [*rendered.objects.values(), *rendered.extras.values(), *rendered.changing.values()]
    with only_a_warning_in_preview(component):
        await asyncio.to_thread(require_access, cluster.api, cluster.namespace, objects)


@dataclass(frozen=True)
class _Children:
    component: pulumi.ComponentResource
    name: str
    place: Placement
    found: PlanResult
    inputs: Inputs
    properties: Properties

    def declare_all(
        self, shared: Mapping[str, Document], rendered: Sequence[_Rendered]
    ) -> tuple[list[pulumi.Resource], list[KubernetesObject]]:
        """Returns what the Rollout waits for, and the objects that it must find in the cluster."""
        rest = dict(shared)
        record = self._shared("record", rest.pop("record"), [])
        generations = [self._generation(item, record) for item in rendered]
        guards, objects = [guard for guard, _ in generations], [item for _, items in generations for item in items]
        roles = [role for role, manifest in rest.items() if manifest["kind"] == "Service"]
        services = [self._shared(role, rest.pop(role), guards) for role in roles]
        if "cache" in rest:
            rest["cache"] = owned_by(rest["cache"], [record, services[roles.index("head-svc")]])
        ingresses = [self._shared(role, manifest, services) for role, manifest in rest.items()]
        return [*guards, *services, *ingresses], [record, *objects, *services]

    def _generation(self, rendered: _Rendered, record: KubernetesObject) -> tuple[Guard, list[KubernetesObject]]:
        generation, suffix = rendered.generation, rendered.generation.rpartition("-")[2]
        frozen = _OF_A_GENERATION.merge(pulumi.ResourceOptions(ignore_changes=FROZEN))
        objects = [
            self._object(f"{suffix}-{role}", manifest, [record], frozen) for role, manifest in rendered.objects.items()
        ]
        # An extra is listed only if another object names its kind, so it must not be the first to exist.
        others = [self._object(f"{suffix}-{role}", item, objects[:1], frozen) for role, item in rendered.extras.items()]
        unprotected = pulumi.ResourceOptions(protect=False)
        for role, manifest in rendered.changing.items():
            others.append(self._object(f"{suffix}-{role}", manifest, [record], unprotected))
        name = f"{self.name}-{suffix}"
        props = self.properties.of_guard(name, generation, objects)
        options = pulumi.ResourceOptions(parent=self.component, depends_on=[record, *objects, *others])
        return Guard(GuardProvider(), name, props, options.merge(_OF_A_GENERATION)), objects

    def _shared(self, role: str, manifest: Document, after: Sequence[pulumi.Resource]) -> KubernetesObject:
        # Under one name for two objects, a revert after a failed rename would delete the one that serves.
        prefix = digest([self.place.namespace, manifest["metadata"]["name"]])[:6]
        options = pulumi.ResourceOptions(ignore_changes=_NOT_PULUMIS.get(role))
        options = NEVER_DELETED if role == "cache" else options
        return self._object(f"{prefix}-{role}", manifest, after, options)

    def _object(
        self, ending: str, manifest: Document, after: Sequence[pulumi.Resource], own: pulumi.ResourceOptions
    ) -> KubernetesObject:
        options = pulumi.ResourceOptions(parent=self.component, depends_on=[*after, *self.inputs.sources]).merge(own)
        exists = f"{names.kind_of(manifest)}/{manifest['metadata']['name']}" in self.found.existing
        secrets = _secrets_in_manifests(self.place.service)
        if exists and manifest["kind"] in ("Deployment", "StatefulSet") and holds_secret(manifest["spec"], secrets):
            # An import would store the secret unencrypted. If the state lacks the Deployment, Pulumi applies this
            # over it or refuses to, and either way leaves its pods alone.
            manifest = overlay(manifest, {"spec": {"replicas": None}})
        elif exists:
            # Takes in an object that is adopted, or that the state has lost. For one that is in the state it does
            # nothing, except that Pulumi then refuses to replace it, which would delete it first.
            options.import_ = f"{self.place.namespace}/{manifest['metadata']['name']}"
        return KubernetesObject(f"{self.name}-{ending}", manifest, secrets, options)


def _secrets_in_manifests(service: ResolvedSpec) -> list[str]:
    given = [entry for release in service.releases for entry in release.secrets.items()]
    return [text for path, text in given if text and path[0] not in _NOT_IN_MANIFESTS and not variable_at(path)]
