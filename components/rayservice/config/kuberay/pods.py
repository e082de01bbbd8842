"""A group's pod template. Settings that have a short key, such as `cpu`, move out of it, and the rest stays."""

import copy
import json
import re
from typing import Any

from rayservice.config.validate.pods import stops_ray
from rayservice.model.errors import KeyPath
from rayservice.model.fields import Document
from rayservice.model.groups import GPU, RAY_CONTAINER, TPU
from rayservice.model.ports import HEAD_PORTS, NODE_PORTS, SERVE_PORT_NAME
from rayservice.model.units import parse_quantity
from rayservice.state.names import GENERATION_LABEL, GROUP_LABEL, NODE_TYPE_LABEL

from .conversion import CONTAINER, HEAD, Conversion, ray_container_of
from .init_containers import HEAD_VARIABLES, only_waits, waits
from .routing import listening_port

_OUR_PORTS = {
    *((name, HEAD_PORTS["port"]) for name in ("gcs-server", "gcs", "redis")),
    ("dashboard", HEAD_PORTS["dashboard-port"]),
    ("client", HEAD_PORTS["ray-client-server-port"]),
    ("metrics", NODE_PORTS["metrics-export-port"]),
}
_EXPANDED = re.compile(r"\$\$|\$\([-.\w]+\)")
_KUBERAYS_VARIABLES = re.compile(
    r"\$[({]?((?:FQ_)?RAY_IP|RAY_(?:PORT|ADDRESS|CLUSTER_NAME|CLUSTER_NAMESPACE|CLOUD_INSTANCE_ID|NODE_TYPE_NAME))\b"
)
_ONLY_STARTS_RAY = re.compile(
    r"(?:(?:/bin/)?(?:ba)?sh -l?c (?:-- )?)?(?:ulimit -n \d+ *; *)?\$KUBERAY_GEN_RAY_START_CMD"
)


def convert_pod(result: Conversion, group: Document, path: KeyPath, origin: KeyPath) -> None:
    container, place = ray_container_of(group), (*origin, *CONTAINER)
    if "template" in group and not container.get("image"):
        result.refuse((*place, "image"), "is required: the first container is Ray's")
    if not container:
        return
    template = group["template"]
    if (image := container.pop("image", None)) != result.config["image"]:
        result.set((*path, "image"), image, (*place, "image"))
    _rename(result, template, origin)
    _sizes(result, container, path, (*place, "resources"))
    _kuberays_variables(result, template["spec"], origin)
    _variables(result, container, path, place)
    result.set((*path, "envFrom"), container.pop("envFrom", None), (*place, "envFrom"))
    _ports(result, container, path, origin)
    _remove_lifecycle_settings(result, template["spec"], origin)
    _metadata(result, template, group.get("labels", {}), (*origin, "template", "metadata"))
    for section in (*template["spec"]["containers"], *template["spec"].get("initContainers", []), template["spec"]):
        _drop_empty(section)
    if template["spec"]["containers"] == [{"name": RAY_CONTAINER}]:
        del template["spec"]["containers"]
    result.set((*path, "template"), _drop_empty(template), (*origin, "template"))


def _rename(result: Conversion, template: Document, origin: KeyPath) -> None:
    containers = template["spec"]["containers"]
    old, containers[0]["name"] = containers[0].get("name"), RAY_CONTAINER
    for index, container in enumerate(containers):
        if index and container.get("name") == RAY_CONTAINER:
            result.refuse(
                (*origin, *CONTAINER[:-1], index, "name"), "this becomes the first container's name. Rename it"
            )

    def follow(value: Any) -> None:
        if isinstance(value, dict) and old and value.get("containerName") == old:
            value["containerName"] = RAY_CONTAINER
        for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            follow(item)

    follow(template["spec"])
    for key, value in template.get("metadata", {}).get("annotations", {}).items():
        if old not in (None, RAY_CONTAINER) and (value == old or f"/{old}." in f"{key}."):
            place = (*origin, "template", "metadata", "annotations", key)
            result.warn(place, f"seems to name the container {old}, which is now named {RAY_CONTAINER}. Change it too")


def _sizes(result: Conversion, container: Document, path: KeyPath, place: KeyPath) -> None:
    resources = container.get("resources", {})
    requests, limits = resources.get("requests", {}), resources.get("limits", {})
    result.set((*path, "cpu"), requests.pop("cpu", None), (*place, "requests", "cpu"))
    for key, name in (("memory", "memory"), ("gpu", GPU), ("tpu", TPU)):
        # Kubernetes takes the limit for a request that is not given.
        if name in limits and parse_quantity(requests.get(name, limits[name])) == parse_quantity(limits[name]):
            requests.pop(name, None)
            amount = limits.pop(name)
            result.set(
                (*path, key),
                int(amount) or None if key != "memory" and amount.isdecimal() else amount,
                (*place, "limits", name),
            )
    _drop_empty(resources)


def _variables(result: Conversion, container: Document, path: KeyPath, place: KeyPath) -> None:
    """Moves variables to `env`, which is literal. Those that Kubernetes expands stay in the template, and come last."""
    variables: Document = {}
    entries, container["env"] = container.get("env", []), []
    last = {entry.get("name"): index for index, entry in enumerate(entries)}
    for index, entry in enumerate(entries):
        if "name" not in entry:
            continue
        if last[entry["name"]] != index:
            result.warn((*place, "env", index), "is set again further down, and that value counts. Keep one")
        elif _EXPANDED.search(entry.get("value", "")):
            result.origins[*path, *CONTAINER, "env", len(container["env"])] = (*place, "env", index)
            container["env"].append(entry)
        else:
            result.origins[*path, "env", entry["name"]] = (*place, "env", index)
            source = entry.get("valueFrom")
            variables[entry["name"]] = {"valueFrom": source} if source else entry.get("value", "")
    result.set((*path, "env"), variables, (*place, "env"))


def _kuberays_variables(result: Conversion, spec: Document, origin: KeyPath) -> None:
    for key in ("containers", "initContainers"):
        for index, container in enumerate(spec.get(key, [])):
            place = (*origin, "template", "spec", key, index)
            if key == "initContainers" and "RAY_IP" in "".join(_missing_variables(container)):
                _uses_heads_address(result, container, place)
            if missing := _missing_variables(container):
                result.warn(
                    place, f"uses {', '.join(missing)}, which only KubeRay sets. Set it in this container's env"
                )
    spec["initContainers"] = [container for container in spec.get("initContainers", []) if container]


def _missing_variables(container: Document) -> list[str]:
    own = {entry.get("name") for entry in container.get("env", [])}
    return sorted(set(_KUBERAYS_VARIABLES.findall(json.dumps(container))) - own)


def _uses_heads_address(result: Conversion, container: Document, place: KeyPath) -> None:
    """Leaves out an init container that only waits for the head, and gives any other the head's address."""
    if result.as_earlier or only_waits(container):
        result.warn(place, "only waits for the head, and is left out. Workers wait by themselves")
        container.clear()
        return
    if waits(container):
        message = "is kept for its other work, and also waits for the head, which may never end here"
        result.warn(place, f"{message}. Remove the wait: workers wait by themselves")
    given = container.get("env", [])
    own = {entry.get("name") for entry in given}
    container["env"] = [*(copy.deepcopy(entry) for entry in HEAD_VARIABLES if entry["name"] not in own), *given]


def _ports(result: Conversion, container: Document, path: KeyPath, origin: KeyPath) -> None:
    ports, container["ports"] = container.get("ports", []), []
    for index, port in enumerate(ports):
        place = (*origin, *CONTAINER, "ports", index)
        if port.get("protocol") == "TCP":
            del port["protocol"]
        name, number = port.get("name", ""), port.get("containerPort")
        is_ours = (name, number) in _OUR_PORTS or (name, number) == (SERVE_PORT_NAME, listening_port(result))
        if is_ours and "hostPort" in port:
            result.warn(
                (*place, "hostPort"), "two generations cannot share a node's port, so it is left out. Remove it"
            )
        if is_ours or number is None:
            continue
        if origin == HEAD and name.partition("-")[0] != SERVE_PORT_NAME:
            result.warn(
                place, "stays on the pod, but the head's Service does not list it. Reach it by the pod's address"
            )
        result.origins[*path, *CONTAINER, "ports", len(container["ports"])] = place
        container["ports"].append(port)


def _remove_lifecycle_settings(result: Conversion, spec: Document, origin: KeyPath) -> None:
    container, place = spec["containers"][0], (*origin, *CONTAINER)
    if _ONLY_STARTS_RAY.fullmatch(" ".join([*container.get("command", []), *container.get("args", [])]).strip()):
        result.warn((*place, "command"), "only starts Ray, which our agent does, and is left out. Remove it")
        container["command"] = container["args"] = []
    if stops_ray(container):
        del container["lifecycle"]["preStop"]
        result.warn(
            (*place, "lifecycle", "preStop"), "is left out: `ray stop` would end Ray before the drain. Remove it"
        )
    if container.pop("readinessProbe", None):
        message = "is left out: a pod is ready when its Serve proxy takes requests. Use rollout.checks for more"
        result.warn((*place, "readinessProbe"), message)
    if spec.pop("restartPolicy", "Always") != "Always":
        result.warn((*origin, "template", "spec", "restartPolicy"), "is left out: these pods always restart. Remove it")


def _metadata(result: Conversion, template: Document, group_labels: dict[str, str], place: KeyPath) -> None:
    given = template.get("metadata", {})
    labels = {**given.get("labels", {}), **group_labels}
    for key in (GENERATION_LABEL, NODE_TYPE_LABEL, GROUP_LABEL):
        if labels.pop(key, None):
            result.warn((*place, "labels", key), "this label is set for you. Remove it")
    result.warn_of(given, place, dict.fromkeys(("name", "generateName", "namespace"), "is set for you. Remove it"))
    rest = {key: given[key] for key in ("annotations", "finalizers") if key in given}
    template["metadata"] = _drop_empty({"labels": labels, **rest})


def _drop_empty(section: Document) -> Document:
    for key in [key for key, value in section.items() if value in ({}, [])]:
        del section[key]
    return section
