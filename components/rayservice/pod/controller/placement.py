"""Keeps a replica of Serve's that takes a whole multi-host replica on the hosts of one.

Ray would take any free hosts. Two of Serve's replicas could then share two sets of hosts, and both would stop with
either set. Ray can keep a placement group on nodes that share a label, but Serve has no setting for that, so this wraps
the function by which Serve makes them. Any other placement group is left as it is, since the rule could cost it room.
"""

from __future__ import annotations

import inspect
import json
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, Mapping

from .. import hosts

Resources = Mapping[str, float]

_LABELS_VARIABLE = "RAY_OVERRIDE_LABELS"
_REPLICA_LABEL = "pulumi-rayservice/replica"
_NODE_LABEL = "ray.io/node-id"
_ROUNDING = 1e-6


def node_labels() -> dict[str, str]:
    """Returns the variable that gives a host's Ray node its replica's label, beside those that the user sets there."""
    if not (replica := os.environ.get(hosts.REPLICA_VARIABLE)):
        return {}
    try:
        return {
            _LABELS_VARIABLE: json.dumps(
                {**json.loads(os.environ.get(_LABELS_VARIABLE) or "{}"), _REPLICA_LABEL: replica}
            )
        }
    except (ValueError, TypeError):  # Ray tells what is wrong with it.
        return {}


def install(default_impl: Any, placement_group: Callable[..., Any], groups: Sequence[Mapping[str, Any]]) -> None:
    """`groups` has each group's `hosts` and `resources`. Raises AttributeError on a Ray that this does not fit."""
    create = default_impl._default_create_placement_group
    if "topology_strategy" not in inspect.signature(placement_group).parameters:
        raise AttributeError("its placement groups have no topology_strategy")

    def create_placement_group(request: Any) -> Any:
        is_free = not request.bundle_label_selector and request.strategy != "STRICT_PACK"
        if not (is_free and takes_a_whole_replica(request.bundles, request.strategy, groups)):
            return create(request)
        topology = {_NODE_LABEL: request.strategy, _REPLICA_LABEL: "STRICT_PACK"}
        return placement_group(request.bundles, name=request.name, lifetime="detached", topology_strategy=topology)

    default_impl._default_create_placement_group = create_placement_group


def takes_a_whole_replica(bundles: Sequence[Resources], strategy: str, groups: Sequence[Mapping[str, Any]]) -> bool:
    """Whether the bundles need a resource of which each group that has any has just enough in one replica."""
    for name in {name for bundle in bundles for name in bundle if bundle[name]}:
        need = sum(bundle.get(name, 0) for bundle in bundles)
        offering = [group for group in groups if group["resources"].get(name)]
        if offering and all(
            group["hosts"] > 1
            and abs(group["hosts"] * group["resources"][name] - need) < _ROUNDING
            and _fit(bundles, strategy, group["hosts"], group["resources"])
            for group in offering
        ):
            return True
    return False


def _fit(bundles: Sequence[Resources], strategy: str, count: int, offer: Resources) -> bool:
    """Whether the bundles fit that many empty hosts. A pod that declares no memory has its node's."""
    free = [{"memory": math.inf, **offer} for _ in range(count)]
    for bundle in bundles:
        host = next((item for item in free if all(item.get(key, 0) + _ROUNDING >= bundle[key] for key in bundle)), None)
        if host is None:
            return False
        host.update({key: host.get(key, 0) - amount for key, amount in bundle.items()})
        if strategy == "STRICT_SPREAD":
            free = [item for item in free if item is not host]
    return True
