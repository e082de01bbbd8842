"""Checks that the pods have room for the replicas.

Only what the config itself says counts: code may ask for more, and Ray detects what no limit counts.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass

from rayservice.model.errors import KeyPath, Problem, warning
from rayservice.model.fields import Document
from rayservice.model.groups import Group
from rayservice.model.resolved import ResolvedSpec

from .flags import custom_resources
from .places import path_of

Amounts = dict[str, float]

_OPTIONS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
_TOLERANCE = 1e-6  # Ten replicas of 0.1 CPU fit one CPU.


@dataclass(frozen=True)
class _Pool:
    offer: Amounts
    pods: int
    """The group's maximum number of pods."""


@dataclass(frozen=True)
class _Demand:
    path: KeyPath
    bundles: list[Amounts]
    """What one replica needs. Each bundle must fit a pod."""
    replicas: int
    max_replicas: int
    per_pod: float
    accelerator: str | None
    is_spread: bool = False
    """Each bundle needs a pod of its own."""

    def of(self, resource: str) -> float:
        return sum(bundle.get(resource, 0) for bundle in self.bundles)


def capacity_problems(service: ResolvedSpec) -> Iterator[Problem]:
    pools = [_Pool(_offer(group), group.replicas.max * group.hosts) for group in service.groups]
    placed, found = [], []
    for demand in _demands(service.spec.serve):
        problems = list(_fit(demand, pools)) or list(_replica_count(demand, pools))
        found += problems
        if not any(not problem.is_warning for problem in problems):
            placed.append(demand)
    yield from found
    yield from _totals(placed, pools)
    yield from _scale_from_zero(service, placed)
    if not found and not any(pool.offer["CPU"] and pool.pods for pool in pools):
        fix = "Add workers, or set head.runReplicas"
        yield warning(("workers",), f"no pod offers a CPU, so only replicas with num_cpus: 0 can start. {fix}")


def _offer(group: Group) -> Amounts:
    offer: Amounts = {**dict.fromkeys(_OPTIONS, math.inf), **group.ray_resources()}
    for resource, option in _OPTIONS.items():
        if (given := group.ray_start_params.get(option.replace("_", "-"))) is not None:
            offer[resource] = int(given) if given.isdecimal() else math.inf
    return offer | (custom_resources(group.ray_start_params.get("resources", "{}")) or {})


def _demands(config: Document) -> Iterator[_Demand]:
    fraction = config.get("target_capacity", 100) / 100
    for outer, application in enumerate(config.get("applications", [])):
        for inner, deployment in enumerate(application.get("deployments", [])):
            options, scaling = deployment.get("ray_actor_options", {}), deployment.get("autoscaling_config") or {}
            actor = {resource: options[key] for resource, key in _OPTIONS.items() if key in options}
            fixed = deployment.get("num_replicas")
            replicas = fixed if isinstance(fixed, int) else scaling.get("min_replicas", 0)
            bundles = deployment.get("placement_group_bundles") or [{**options.get("resources", {}), **actor}]
            strategy = deployment.get("placement_group_strategy")
            yield _Demand(
                ("serve", "applications", outer, "deployments", inner),
                [_together(bundles)] if strategy == "STRICT_PACK" else bundles,
                int(replicas * fraction),
                int(scaling.get("max_replicas", replicas) * fraction),
                deployment.get("max_replicas_per_node", math.inf),
                options.get("accelerator_type"),
                strategy == "STRICT_SPREAD",
            )


def _together(bundles: list[Amounts]) -> Amounts:
    return {name: sum(bundle.get(name, 0) for bundle in bundles) for bundle in bundles for name in bundle}


def _copies(bundle: Amounts, offer: Amounts) -> float:
    """Counts how many times a bundle fits a pod. An undeclared resource is no limit, since Ray may detect it."""
    times = min((offer.get(name, math.inf) / need for name, need in bundle.items() if need), default=math.inf)
    return times if math.isinf(times) else math.floor(times + _TOLERANCE)


def _fit(demand: _Demand, pools: list[_Pool]) -> Iterator[Problem]:
    for bundle in demand.bundles:
        if bundle.get("GPU") and not any(pool.offer["GPU"] for pool in pools):
            fix = "Set a group's gpu, or its rayStartParams.num-gpus if its pods get GPUs in another way"
            yield Problem(demand.path, f"a replica needs {bundle['GPU']:g} GPU, and no group has one. {fix}")
        elif not any(_copies(bundle, pool.offer) for pool in pools):
            needs = {name: need for name, need in bundle.items() if need}
            offers = "; ".join(
                dict.fromkeys(_listed({name: pool.offer.get(name, 0) for name in needs}) for pool in pools)
            )
            message = f"a replica needs {_listed(needs)}, which fits no pod: they offer {offers}"
            yield Problem(demand.path, f"{message}. Ask for less, or make a group's pods larger")
        for name in bundle:
            if bundle[name] and not _is_rays_own(name) and not any(name in pool.offer for pool in pools):
                message = f"no group declares the resource {name}. Unless Ray detects it, add it to a group's"
                yield warning(demand.path, f"{message} rayStartParams.resources")


def _is_rays_own(resource: str) -> bool:
    return resource.startswith(("node:", "accelerator_type:", "TPU-"))


def _replica_count(demand: _Demand, pools: list[_Pool]) -> Iterator[Problem]:
    capacity = min(_room(demand, bundle, pools) for bundle in demand.bundles)
    usable = sum(pool.pods for pool in pools if any(_copies(bundle, pool.offer) for bundle in demand.bundles))
    fix = "Add workers, or ask for less"
    if demand.is_spread and usable < len(demand.bundles):
        message = f"with STRICT_SPREAD a replica needs {len(demand.bundles)} pods, and {usable} can hold a bundle"
        yield Problem(demand.path, f"{message}. {fix}")
    elif demand.replicas > capacity:
        yield Problem(
            demand.path, f"needs room for {demand.replicas} replicas, and the groups hold {capacity:g}. {fix}"
        )
    elif demand.max_replicas > capacity:
        yield warning(
            demand.path, f"may scale to {demand.max_replicas} replicas, and the groups hold {capacity:g}. {fix}"
        )


def _room(demand: _Demand, bundle: Amounts, pools: list[_Pool]) -> float:
    """Counts the replicas that have room for all of their bundles of this shape."""
    slots = sum(min(demand.per_pod, _copies(bundle, pool.offer)) * pool.pods for pool in pools if pool.pods)
    return slots if math.isinf(slots) else slots // demand.bundles.count(bundle)


def _totals(demands: list[_Demand], pools: list[_Pool]) -> Iterator[Problem]:
    for resource in _OPTIONS:
        need = sum(demand.of(resource) * demand.replicas for demand in demands)
        capacity = sum(pool.offer[resource] * pool.pods for pool in pools if pool.pods)
        if need > capacity + _TOLERANCE:
            message = f"together the replicas need {_listed({resource: need})}, and the groups offer"
            message += f" {_listed({resource: capacity})}. Add workers, or ask for less"
            yield Problem(("serve", "applications"), message)


def _scale_from_zero(service: ResolvedSpec, demands: list[_Demand]) -> Iterator[Problem]:
    """Warns of demands that cannot start a group from 0 pods, when the autoscaler knows only the group's config."""
    scaled_to_zero = [group for group in service.groups if group.replicas.min == 0 < group.replicas.max]
    bundles = [bundle for demand in demands for bundle in demand.bundles]
    for group in scaled_to_zero:
        offer = _offer(group)
        for resource, key, assumed in (("CPU", "cpu", 1), ("memory", "memory", 0)):
            if math.isinf(offer[resource]) and any(bundle.get(resource, 0) > assumed for bundle in bundles):
                message = f"with no {key} set, the group does not start from 0 for a replica that needs more than"
                yield warning(path_of(group), f"{message} {_listed({resource: assumed})}. Set its {key}")
        if math.isinf(offer["GPU"]):
            message = "only a running pod shows how many GPUs it has, so the group does not start from 0 for one"
            yield warning(path_of(group), f"{message}. Set its rayStartParams.num-gpus")
    declared = {name for group in service.groups for name in _offer(group)}
    for demand in demands if any(_offer(group)["GPU"] for group in scaled_to_zero) else ():
        if demand.accelerator and (name := f"accelerator_type:{demand.accelerator}") not in declared:
            fix = f"Add {json.dumps({name: 1})} to the rayStartParams.resources of the group that has it"
            yield warning(demand.path, f"no group starts from 0 for this accelerator_type. {fix}")


def _listed(amounts: Amounts) -> str:
    def one(name: str, amount: float) -> str:
        if math.isinf(amount):
            return f"any {name}"
        return f"{amount / 2**30:.3g}Gi of memory" if name == "memory" else f"{amount:g} {name}"

    return " and ".join(one(*entry) for entry in amounts.items())
