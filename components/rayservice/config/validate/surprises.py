"""Settings that are valid, and that do not do here what their author is likely to expect."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from rayservice.model.errors import KeyPath, Problem, warning
from rayservice.model.kuberay_labels import selected_labels
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.serve import runtime_envs
from rayservice.model.units import format_duration
from rayservice.model.unknown import UNKNOWN
from rayservice.pod.hosts import HOST_INDEX_LABEL, REPLICA_INDEX_LABEL, REPLICA_NAME_LABEL
from rayservice.state.names import GENERATION_LABEL, GROUP_LABEL, NODE_TYPE_LABEL, SERVICE_LABEL

from .places import all_settings, settings_of

_PLACEHOLDER = re.compile(r"\$[({]?[A-Za-z_]|\{\{")
_NAMING_KEY = re.compile(r"name|image|serviceAccount|[a-zA-Z]+Name")
_FREE_FORM = ("annotations", "labels", "nodeSelector", "volumeAttributes", "options", "httpHeaders")
_ONLY_KUBERAYS = (
    *("ray.io/identifier", "ray.io/serve", "ray.io/originated-from-cr-name", "ray.io/originated-from-crd"),
    *(REPLICA_NAME_LABEL, REPLICA_INDEX_LABEL, HOST_INDEX_LABEL),
)
_OPERATOR = ("app.kubernetes.io/created-by", "kuberay-operator")


def surprises(service: ResolvedSpec) -> Iterator[Problem]:
    yield from _host_network(service)
    yield from _setup_timeouts(service)
    yield from _placeholders(service.spec.model_dump(by_alias=True, exclude={"serve", "rollout"}), ())
    for owner, settings in all_settings(service.spec):
        for path, key, values in selected_labels(settings.template):
            if message := _unmatched(service, key, values):
                yield warning((*owner, "template", *path), message)


def _host_network(service: ResolvedSpec) -> Iterator[Problem]:
    for group in service.groups:
        spec = group.pod()["spec"]
        if not spec.get("hostNetwork"):
            continue
        owners = settings_of(service.spec, group)
        owner = next(path for path, given in owners if (given.template.get("spec") or {}).get("hostNetwork"))
        yield warning(
            (*owner, "template", "spec", "hostNetwork"),
            "each such pod takes Ray's ports on its node, so no two share a node, and an update waits for free nodes. "
            "No NetworkPolicy guards those ports. Remove it, or keep spare nodes, or use rollout.strategy recreate",
        )
        if spec.get("dnsPolicy") not in ("ClusterFirstWithHostNet", "None") and not group.is_head:
            message = "with hostNetwork a worker uses its node's DNS, which may not know the head's Service"
            yield warning((*owner, "template", "spec", "dnsPolicy"), f"{message}. Set this to ClusterFirstWithHostNet")


def _setup_timeouts(service: ResolvedSpec) -> Iterator[Problem]:
    for path, environment in runtime_envs(service.spec.serve):
        options = environment.get("config")
        seconds = options.get("setup_timeout_seconds") if isinstance(options, dict) else None
        if isinstance(seconds, int | float) and (seconds > service.ready_timeout or seconds == -1):
            message = f"the update fails after {format_duration(service.ready_timeout)}, even while Ray installs"
            place = ("serve", *path, "config", "setup_timeout_seconds")
            yield warning(place, f"{message}. Raise rollout.readyTimeout, or lower this", seconds)


def _placeholders(value: Any, path: KeyPath) -> Iterator[Problem]:
    """Finds what envsubst or Helm was meant to replace in the name of an object or an image."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key not in _FREE_FORM:
                yield from _placeholders(item, (*path, key))
    elif isinstance(value, str) and _PLACEHOLDER.search(value) and _NAMING_KEY.fullmatch(str(path[-1])):
        message = "nothing replaces this variable, so Kubernetes will refuse the name or not find it"
        yield warning(path, f"{message}. Write the name out, or render the file first", value)


def _unmatched(service: ResolvedSpec, key: str, values: Sequence[str]) -> str | None:
    """Explains why a rule on one of KubeRay's labels matches none of the service's pods, if that is so."""
    own = [group.pod().get("metadata", {}).get("labels", {}) for group in service.groups]
    if UNKNOWN in values or any(key in labels for labels in (service.spec.labels, *own)):
        return None
    instead = f"Select by {SERVICE_LABEL}: {service.name}"
    if key in (REPLICA_NAME_LABEL, REPLICA_INDEX_LABEL) and service.multi_host_groups:
        return None
    if key == HOST_INDEX_LABEL and service.multi_host_groups:
        return "a host gets this label only once it runs. Select by apps.kubernetes.io/pod-index"
    if key in _ONLY_KUBERAYS or (key == _OPERATOR[0] and _OPERATOR[1] in values):
        return f"only KubeRay's pods have this label, so the rule matches none of this service's. {instead}"
    if key == GENERATION_LABEL and values:
        message = "this label holds a generation's name, which each update changes, so the rule will not match it"
        return f"{message}. {instead}, or put {GENERATION_LABEL} in matchLabelKeys"
    names = {GROUP_LABEL: [group.name for group in service.groups], NODE_TYPE_LABEL: ["head", "worker"]}.get(key)
    if names and values and not set(values) & set(names):
        return f"the rule matches none of this service's pods, whose {key} is {' or '.join(names)}. Use one of those"
    return None
