"""The head and the worker groups."""

from rayservice.model.errors import KeyPath
from rayservice.model.fields import Document
from rayservice.model.unknown import UNKNOWN

from .conversion import CLUSTER, CONTAINER, HEAD, Conversion, groups_in, ray_container_of
from .flags import convert_flags
from .pods import convert_pod

_UNBOUNDED = 2**31 - 1
_NOT_BY_GROUP = {
    "idleTimeoutSeconds": "all groups share one idle timeout. Set autoscalerOptions.idleTimeoutSeconds instead",
    "priority": "the group that fits the demand best is the one that grows. Remove it",
}


def convert_groups(result: Conversion, cluster: Document) -> None:
    placed: dict[KeyPath, tuple[KeyPath, Document]] = {}
    for origin, group in groups_in(cluster):
        path: KeyPath = ("head",) if origin == HEAD else ("workers", _group_name(result, group, origin))
        if path in placed:
            result.refuse((*origin, "groupName"), "two groups have this name. Give each its own", path[-1])
        elif path[-1]:
            placed[path] = origin, group
    result.origins["workers",] = (*CLUSTER, "workerGroupSpecs")
    image = ray_container_of(cluster.get("headGroupSpec", {})).get("image")
    result.set(("image",), image or UNKNOWN, (*HEAD, *CONTAINER, "image"))
    for path, (origin, group) in placed.items():
        result.origins[path] = origin
        flags = convert_flags(result, group, origin)
        if origin == HEAD:
            _head(result, group, flags, has_workers=len(placed) > 1)
        else:
            _replicas(result, group, path, origin, bool(cluster.get("enableInTreeAutoscaling")))
        convert_pod(result, group, path, origin)
        result.set((*path, "rayStartParams"), flags, (*origin, "rayStartParams"))
    _share_variables(result, list(placed))


def _group_name(result: Conversion, group: Document, origin: KeyPath) -> str:
    given: str = group.get("groupName", "")
    name = given.lower().replace("_", "-").replace(".", "-")
    if name != given:
        result.warn((*origin, "groupName"), f"becomes {name}, since a Deployment is named after it. Rename it")
    return name


def _head(result: Conversion, head: Document, flags: dict[str, str], has_workers: bool) -> None:
    """Converts the head's settings. KubeRay's head runs replicas unless it has no CPUs."""
    runs_replicas = flags.get("num-cpus") != "0"
    if not runs_replicas:
        del flags["num-cpus"]
    if runs_replicas == has_workers:
        result.set(("head", "runReplicas"), runs_replicas, (*HEAD, "rayStartParams", "num-cpus"))
    if head.get("replicas", 1) != 1:
        result.warn((*HEAD, "replicas"), "a cluster has one head. Remove it")


def _replicas(result: Conversion, group: Document, path: KeyPath, origin: KeyPath, autoscales: bool) -> None:
    minimum, maximum = group.get("minReplicas", 0), group.get("maxReplicas", _UNBOUNDED)
    if minimum > maximum:
        result.refuse((*origin, "minReplicas"), "is above maxReplicas. Lower it, or raise that", minimum)
    count = 0 if group.get("suspend") else min(max(group.get("replicas", 0), minimum), maximum)
    ranges = autoscales and minimum < maximum and not group.get("suspend")
    result.set((*path, "replicas"), {"min": minimum, "max": maximum} if ranges else count, (*origin, "replicas"))
    if ranges and count > minimum:
        message = "a first deployment starts at minReplicas, and an update at the live size. Remove it"
        result.warn((*origin, "replicas"), message)
    if (hosts := group.get("numOfHosts", 1)) != 1:
        result.set((*path, "hosts"), hosts, (*origin, "numOfHosts"))
        result.origins[*path, "replicas"] = (*origin, "maxReplicas" if ranges else "replicas")
    result.warn_of(group, origin, _NOT_BY_GROUP)
    named = {"workersToDelete": "these are pods of KubeRay's cluster. Remove it"}
    result.warn_of(group.get("scaleStrategy", {}), (*origin, "scaleStrategy"), named)


def _share_variables(result: Conversion, paths: list[KeyPath]) -> None:
    """Moves the variables that all groups have in common up to the service."""
    groups = [result.config.get("head", {}), *result.config.get("workers", {}).values()]
    for name, value in list(groups[0].get("env", {}).items()):
        if all(group.get("env", {}).get(name) == value for group in groups):
            result.config.setdefault("env", {})[name] = value
            result.origins["env", name] = result.origins[*paths[0], "env", name]
            for group in groups:
                del group["env"][name]
                if not group["env"]:
                    del group["env"]
