"""The flags of `ray start`, and the ports that follow from them. The agent adds the addresses to listen on."""

import json

from rayservice.config.validate.flags import custom_resources
from rayservice.model.groups import HEAD_GROUP, Group
from rayservice.model.ports import DASHBOARD_PORT_NAME, GRPC_PORT_NAME, HEAD_PORTS, NODE_PORTS, SERVE_PORT_NAME
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.serve import grpc_port, http_port
from rayservice.model.tpu import slice_of
from rayservice.state import names

from .metadata import Placement

_RESOURCE_FLAGS = {"CPU": "num-cpus", "GPU": "num-gpus", "memory": "memory"}
# Ray's other true-or-false flags take no value.
_FLAGS_WITH_BOOLEAN = {"include-dashboard", "include-log-monitor", "log-color"}


def head_address(place: Placement, generation: str) -> str:
    port = params(place.service, place.service.groups[0])["port"]
    return f"{names.deployment_name(generation, HEAD_GROUP)}.{place.namespace}.svc:{port}"


def params(service: ResolvedSpec, group: Group) -> dict[str, str]:
    offered = group.ray_resources()
    derived = {flag: str(offered.pop(name)) for name, flag in _RESOURCE_FLAGS.items() if name in offered}
    derived |= {flag: str(port) for flag, port in NODE_PORTS.items()} | {"disable-usage-stats": "true"}
    if group.is_head:
        derived |= {flag: str(HEAD_PORTS[flag]) for flag in ("port", "dashboard-port")}
        derived |= {"no-monitor": "true"}
    merged = {**derived, **group.ray_start_params}
    if offered:
        merged["resources"] = _with_resources(offered, merged.get("resources", "{}"))
    return merged


def offer(service: ResolvedSpec, group: Group) -> dict[str, float]:
    """What the group's `ray start` declares. A pod that leaves its CPUs to be detected has at least one."""
    given = params(service, group)
    amounts = {name: int(given[flag]) for name, flag in _RESOURCE_FLAGS.items() if given.get(flag, "").isdecimal()}
    found = {"CPU": 1, **amounts, **(custom_resources(given.get("resources", "{}")) or {})}
    if (tpus := slice_of(group)) and tpus.head_resource:
        found.setdefault(tpus.head_resource, 1)
    return {name: amount for name, amount in found.items() if amount}


def flags(place: Placement, generation: str, group: Group) -> list[str]:
    result = ["--head" if group.is_head else f"--address={head_address(place, generation)}", "--block"]
    for flag, value in sorted(params(place.service, group).items()):
        if flag in _FLAGS_WITH_BOOLEAN or value.lower() not in ("true", "false"):
            result.append(f"--{flag}={value}")
        elif value.lower() == "true":
            result.append(f"--{flag}")
    return result


def ports(service: ResolvedSpec, group: Group) -> dict[str, int]:
    given = params(service, group)
    found = {SERVE_PORT_NAME: http_port(service.spec.serve), "metrics": int(given["metrics-export-port"])}
    if grpc := grpc_port(service.spec.serve):
        found[GRPC_PORT_NAME] = grpc
    if group.is_head:
        found |= {"gcs-server": int(given["port"]), DASHBOARD_PORT_NAME: int(given["dashboard-port"])}
        found["client"] = int(given.get("ray-client-server-port", HEAD_PORTS["ray-client-server-port"]))
    return found


def _with_resources(derived: dict[str, int], given: str) -> str:
    try:
        return json.dumps({**derived, **json.loads(given)})
    except (ValueError, TypeError):
        return given
