"""How Serve's replicas fit on a cluster's nodes. Each answer is a bound that holds however Ray packs them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rayservice.state.observations import Deployment, RayNode

_ROUNDING = 1e-6


def shortfalls(deployments: Sequence[Deployment], nodes: Sequence[RayNode]) -> Iterator[str]:
    """Yields why the fewest replicas that Serve will accept can never all run."""
    if not nodes:
        return
    fix = "Give it less, or add or enlarge workers"
    for item in deployments:
        if (room := sum(_slots(item, node) for node in nodes)) < item.min_replicas:
            needs = ", ".join(f"{amount:g} {name}" for name, amount in item.needs.items()) or "a node"
            wants = f"it wants {item.min_replicas} replicas of {needs}"
            yield f"{item} can never fit: {wants}; there is room for {room:g}. {fix}"
            return
    for name, amount in _needed(deployments, at_minimum=True).items():
        if amount > (total := _total(nodes, name)) + _ROUNDING:
            yield f"the replicas can never fit: together they need {amount:g} {name}; the pods have {total:g}. {fix}"


def fewest_nodes(deployments: Sequence[Deployment], nodes: Sequence[RayNode]) -> int:
    """No fewer of these nodes than this can hold the replicas, at Serve's smallest size."""
    bounds = [0]
    for item in deployments:
        if slots := max((_slots(item, node) for node in nodes), default=0):
            bounds.append(math.ceil(item.min_replicas / slots))
    for name, amount in _needed(deployments, at_minimum=True).items():
        if largest := max((node.resources.get(name, 0) for node in nodes), default=0):
            bounds.append(math.ceil(amount / largest - _ROUNDING))
    return min(max(bounds), len(nodes))


def has_room_to_surge(deployments: Sequence[Deployment], nodes: Sequence[RayNode]) -> bool:
    """Whether one more replica of each deployment fits beside those that run."""
    needed = _needed(deployments, at_minimum=False, more=1)
    return all(amount <= _total(nodes, name) + _ROUNDING for name, amount in needed.items()) and all(
        sum(_slots(item, node) for node in nodes) > item.target for item in deployments
    )


def _slots(deployment: Deployment, node: RayNode) -> float:
    fits = [math.floor(node.resources.get(name, 0) / amount + _ROUNDING) for name, amount in deployment.needs.items()]
    return min([deployment.max_per_node or math.inf, *fits])


def _needed(deployments: Sequence[Deployment], at_minimum: bool, more: int = 0) -> Mapping[str, float]:
    needed: dict[str, float] = defaultdict(float)
    for item in deployments:
        for name, amount in item.needs.items():
            needed[name] += amount * ((item.min_replicas if at_minimum else item.target) + more)
    return needed


def _total(nodes: Sequence[RayNode], name: str) -> float:
    return sum(node.resources.get(name, 0) for node in nodes)
