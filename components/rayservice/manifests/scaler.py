"""The scaler's objects. That pod runs Ray's autoscaler for one generation, and starts its multi-host replicas."""

import json
from collections.abc import Collection

from rayservice.model.fields import Document
from rayservice.model.groups import HEAD_GROUP, RAY_CONTAINER, Group
from rayservice.model.merge import STRATEGIC, overlay
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.scaler import scaler_pod
from rayservice.model.scheduling import KUEUE
from rayservice.pod import hosts, protocol, tls
from rayservice.state import names

from . import library, ray_start
from .environment import literal
from .hosts import replica_names
from .metadata import Placement
from .security import restrictions

_RUN_VOLUME = "rayservice-run"
# With one of these, a Service, a budget or the rollout would take the pod for a node.
_OF_NODES = (names.SERVICE_LABEL, names.GENERATION_LABEL, names.GROUP_LABEL, names.NODE_TYPE_LABEL)
# Whether Istio takes a pod in, and which of its connections. Its other keys may name volumes that only the head has.
_MESH_PREFIXES = (
    "sidecar.istio.io/inject",
    "sidecar.istio.io/nativeSidecar",
    "istio.io/rev",
    "traffic.sidecar.istio.io/",
    "istio.io/dataplane-mode",
)


def scaler_objects(place: Placement, generation: str) -> dict[str, Document]:
    name = names.scaler_name(generation)
    deployment = {
        "replicas": 0,
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": {names.SCALER_LABEL: generation}},
        "template": _pod_template(place, generation),
    }
    return {
        "scaler-account": place.object("ServiceAccount", name, generation),
        "scaler-role": place.object("Role", name, generation, rules=_rules(place.service, generation)),
        "scaler-binding": _binding(place, generation, name),
        "scaler": place.object("Deployment", name, generation, spec=deployment),
    }


def hosts_access(place: Placement, generation: str, existing: Collection[str]) -> dict[str, Document]:
    """Returns the scaler's rights to multi-host replicas. They are by name, so unlike the rest they follow a resize."""
    groups = [(group, replica_names(generation, group, existing)) for group in place.service.multi_host_groups]
    if not groups:
        return {}
    replicas = [name for _, listed in groups for name in listed]
    pods = [pod for group, listed in groups for name in listed for pod in hosts.pod_names(name, group.hosts)]
    rules = [
        {"apiGroups": ["apps"], "resources": ["statefulsets"], "verbs": ["list"]},
        {"apiGroups": ["apps"], "resources": ["statefulsets/scale"], "resourceNames": replicas, "verbs": ["patch"]},
        {"apiGroups": [""], "resources": ["pods"], "resourceNames": pods, "verbs": ["delete"]},
    ]
    if _uses_kueue(place.service):
        rules.append({"apiGroups": ["kueue.x-k8s.io"], "resources": ["workloads"], "verbs": ["list", "patch"]})
    name = names.hosts_name(generation)
    return {
        "hosts-role": place.object("Role", name, generation, rules=rules),
        "hosts-binding": _binding(place, generation, name),
    }


def _uses_kueue(service: ResolvedSpec) -> bool:
    return service.spec.scheduling is not None and service.spec.scheduling.scheduler == KUEUE


def _binding(place: Placement, generation: str, role: str) -> Document:
    reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role}
    subjects = [{"kind": "ServiceAccount", "name": names.scaler_name(generation), "namespace": place.namespace}]
    return place.object("RoleBinding", role, generation, roleRef=reference, subjects=subjects)


def _rules(service: ResolvedSpec, generation: str) -> list[Document]:
    """Covers every worker group, since a fixed one gets bounds without a new generation. Pods have no fixed names."""
    workers = [names.deployment_name(generation, group.name) for group in service.groups[1:] if group.hosts == 1]
    of_deployments = [
        {"apiGroups": ["apps"], "resources": ["deployments"], "resourceNames": workers, "verbs": ["get"]},
        {"apiGroups": ["apps"], "resources": ["deployments/scale"], "resourceNames": workers, "verbs": ["patch"]},
    ]
    # An empty list of names would stand for all.
    return [
        *(of_deployments if workers else ()),
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "patch"]},
    ]


def _pod_template(place: Placement, generation: str) -> Document:
    service = place.service
    volume = library.volume(generation)
    container = {
        "name": RAY_CONTAINER,
        "command": library.command("autoscaler.main"),
        "env": _variables(place, generation),
        "volumeMounts": [{"name": volume["name"], "mountPath": protocol.LIBRARY_FOLDER}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        **restrictions(service, scaler_pod(service)),
    }
    spec = {
        "containers": [container],
        "volumes": [volume],
        "serviceAccountName": names.scaler_name(generation),
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 5,
    }
    ours = overlay({"labels": place.labels()}, _mesh_metadata(service))
    pod = scaler_pod(service, overlay({"metadata": ours, "spec": spec}, _for_tls(service, generation), STRATEGIC))
    metadata = pod.setdefault("metadata", {})
    labels = {key: value for key, value in metadata.get("labels", {}).items() if key not in _OF_NODES}
    metadata["labels"] = {**labels, names.SCALER_LABEL: generation}
    return pod


def _for_tls(service: ResolvedSpec, generation: str) -> Document:
    """Returns the part of the pod with which the scaler signs a certificate for itself."""
    if not service.spec.tls:
        return {}
    seed = {"name": tls.SEED_VARIABLE, "valueFrom": {"secretKeyRef": {"name": generation, "key": tls.SEED_KEY}}}
    container = {
        "name": RAY_CONTAINER,
        "env": [*({"name": name, "value": text} for name, text in tls.VARIABLES.items()), seed],
        "volumeMounts": [{"name": _RUN_VOLUME, "mountPath": protocol.RUN_FOLDER}],
    }
    return {
        "metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": _RUN_VOLUME}},
        "spec": {"containers": [container], "volumes": [{"name": _RUN_VOLUME, "emptyDir": {}}]},
    }


def _mesh_metadata(service: ResolvedSpec) -> Document:
    """Returns the head's mesh settings. With others, the scaler may speak mTLS to a port that the head leaves plain."""
    head = service.groups[0].pod().get("metadata", {})
    found = {
        part: {key: value for key, value in head.get(part, {}).items() if key.startswith(_MESH_PREFIXES)}
        for part in ("labels", "annotations")
    }
    return {part: entries for part, entries in found.items() if entries}


def _variables(place: Placement, generation: str) -> list[Document]:
    service = place.service
    settings = {
        "namespace": place.namespace,
        "selector": f"{names.GENERATION_LABEL}={generation}",
        "groupLabel": names.GROUP_LABEL,
        "idleTimeout": service.spec.autoscaler.idle_timeout,
        "head": HEAD_GROUP,
        **({} if service.autoscales else {"isFixed": True}),
        **({"hasKueue": True} if _uses_kueue(service) else {}),
        "workers": {
            group.name: {
                **_workload_of(generation, group),
                "resources": ray_start.offer(service, group),
            }
            for group in service.groups[1:]
        },
    }
    plain = {
        protocol.HEAD_VARIABLE: ray_start.head_address(place, generation),
        protocol.SCALER_VARIABLE: json.dumps(settings),
        "RAY_AUTH_MODE": "token" if service.wants_auth else "disabled",
    }
    variables: list[Document] = [{"name": name, "value": literal(text)} for name, text in plain.items()]
    if service.wants_auth:
        token = {"name": service.spec.auth.secret_name or generation, "key": names.AUTH_TOKEN_KEY}
        variables.append({"name": "RAY_AUTH_TOKEN", "valueFrom": {"secretKeyRef": token}})
    return variables


def _workload_of(generation: str, group: Group) -> Document:
    return {"hosts": group.hosts} if group.hosts > 1 else {"deployment": names.deployment_name(generation, group.name)}
