"""How Serve's replicas fit on a cluster's nodes. Each answer is a bound that holds however Ray packs them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rayservice.state.observations import Deployment, RayNode

_ROUNDING = 1e-6


def shortfalls(deployments: Sequence[Deployment], nodes: Sequence[RayNode]) -> Iterator[str]:
    """Yields why the fewest replicas that Serve will accept can never all run."""
    if not nodes:
        return
    fix = "Give it less, or add or enlarge workers"
    for item in deployments:
        if (room := _room(item, nodes)) < item.min_replicas:
            needs = ", ".join(f"{amount:g} {name}" for name, amount in item.needs.items()) or "a node"
            wants = f"it wants {item.min_replicas} replicas of {needs}"
            if item.strategy in ("STRICT_SPREAD", "STRICT_PACK"):
                wants += f", each on {len(item.bundles)} pods" if item.strategy == "STRICT_SPREAD" else " in one pod"
            yield f"{item} can never fit: {wants}; there is room for {room:g}. {fix}"
            return
    for name, amount in _needed(deployments, at_minimum=True).items():
        if amount > (total := _total(nodes, name)) + _ROUNDING:
            yield f"the replicas can never fit: together they need {amount:g} {name}; the pods have {total:g}. {fix}"


def fewest_nodes(deployments: Sequence[Deployment], nodes: Sequence[RayNode], *, with_shards: bool = False) -> int:
    """No fewer of these nodes than this can hold the replicas, at Serve's smallest size.

    Unless `with_shards`, a replica that is larger than any node counts by its first bundle: Serve by itself gives the
    other nodes no proxy.
    """
    bounds = [0]
    if not with_shards:
        deployments = [item if _most_slots(item, nodes) else _first_bundle(item) for item in deployments]
    for item in deployments:
        if with_shards and item.bundles:
            bounds.append(_fewest_for_bundles(item, nodes))
        elif slots := _most_slots(item, nodes):
            bounds.append(math.ceil(item.min_replicas / slots))
    for name, amount in _needed(deployments, at_minimum=True).items():
        if largest := max((node.resources.get(name, 0) for node in nodes), default=0):
            bounds.append(math.ceil(amount / largest - _ROUNDING))
    return min(max(bounds), len(nodes))


def has_room_to_surge(deployments: Sequence[Deployment], nodes: Sequence[RayNode]) -> bool:
    """Whether one more replica of each deployment fits beside those that run."""
    needed = _needed(deployments, at_minimum=False, more=1)
    return all(amount <= _total(nodes, name) + _ROUNDING for name, amount in needed.items()) and all(
        _room(item, nodes) > item.target for item in deployments
    )


def _room(deployment: Deployment, nodes: Sequence[RayNode]) -> float:
    """Counts the replicas that the nodes could hold if they held nothing else."""
    shapes, rooms = _shapes(deployment), []
    if deployment.strategy == "STRICT_SPREAD":
        usable = sum(any(_slots(shape, None, node) for shape, _ in shapes) for node in nodes)
        if usable < len(deployment.bundles):
            return 0
    for shape, count in shapes:
        slots = sum(_slots(shape, deployment.max_per_node, node) for node in nodes)
        rooms.append(slots if math.isinf(slots) else slots // count)
    return min(rooms)


def _shapes(deployment: Deployment) -> list[tuple[dict[str, float], int]]:
    """Returns each part of a replica that must lie on one node, and how many such parts it has."""
    parts = deployment.bundles if deployment.bundles and deployment.strategy != "STRICT_PACK" else [deployment.needs]
    return [(dict(shape), count) for shape, count in Counter(frozenset(part.items()) for part in parts).items()]


def _fewest_for_bundles(deployment: Deployment, nodes: Sequence[RayNode]) -> int:
    bounds = [len(deployment.bundles) if deployment.strategy == "STRICT_SPREAD" and deployment.min_replicas else 0]
    for shape, count in _shapes(deployment):
        if slots := max((_slots(shape, None, node) for node in nodes), default=0):
            bounds.append(math.ceil(deployment.min_replicas * count / slots))
    return max(bounds)


def _most_slots(deployment: Deployment, nodes: Sequence[RayNode]) -> float:
    return max((_slots(deployment.needs, deployment.max_per_node, node) for node in nodes), default=0)


def _first_bundle(deployment: Deployment) -> Deployment:
    return replace(deployment, needs=deployment.bundles[0]) if deployment.bundles else deployment


def _slots(needs: Mapping[str, float], max_per_node: int | None, node: RayNode) -> float:
    fits = [math.floor(node.resources.get(name, 0) / amount + _ROUNDING) for name, amount in needs.items()]
    return min([max_per_node or math.inf, *fits])


def _needed(deployments: Sequence[Deployment], at_minimum: bool, more: int = 0) -> Mapping[str, float]:
    needed: dict[str, float] = defaultdict(float)
    for item in deployments:
        for name, amount in item.needs.items():
            needed[name] += amount * ((item.min_replicas if at_minimum else item.target) + more)
    return needed


def _total(nodes: Sequence[RayNode], name: str) -> float:
    return sum(node.resources.get(name, 0) for node in nodes)
