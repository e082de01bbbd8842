"""The names, labels and annotations of a service's Kubernetes objects, and its types in Pulumi. A stored format."""

import hashlib

from rayservice.model.fields import Document
from rayservice.model.groups import HEAD_GROUP
from rayservice.pod import hosts, protocol

COMPONENT_TYPE = "rayservice:index:RayService"
ROLLOUT_TYPE = "pulumi-python:dynamic/rayservice:Rollout"
GUARD_TYPE = "pulumi-python:dynamic/rayservice:Guard"
PROGRESS_TYPES = (COMPONENT_TYPE, GUARD_TYPE)
"""Whose rows show a rollout's steps and warnings."""

SERVICE_LABEL = "pulumi-rayservice/service"
OVERLAP_LABEL = "pulumi-rayservice/overlap"
IDLE_LABEL = "pulumi-rayservice/idle"
"""On no pod. It tells apart the selectors of Services that select nothing."""
ROLE_LABEL = "pulumi-rayservice/role"
"""`serve` on the serve Service. On a pod, its generation's role, such as `active` or `standby`."""
PHASE_LABEL = "pulumi-rayservice/phase"
"""On a head pod: the rollout's phase."""
ARCHIVE_LABEL = "pulumi-rayservice/archive"
"""On the history's Secrets, in place of SERVICE_LABEL, so that listing a service's objects does not fetch them."""
OWNER_ANNOTATION = "pulumi-rayservice/owner"
LEASE_ANNOTATION = "pulumi-rayservice/lease"
"""Written when a run takes the lease from another, to change the object's resourceVersion."""
CONFIG_FORMAT_ANNOTATION = "pulumi-rayservice/config-format"
"""On a pod template: which rules its config was read by. Those of 063d03c have none."""
BOUNDS_ANNOTATION = protocol.BOUNDS_ANNOTATION
DELETION_COST_ANNOTATION = "controller.kubernetes.io/pod-deletion-cost"
FAILSAFE_LABEL = "pulumi-rayservice/failsafe"
"""The service's name on a failsafe's objects, and the failsafe's on its pod. They have no SERVICE_LABEL."""
PULLER_LABEL = "pulumi-rayservice/puller"
"""On a pod that only pulls an image: its Deployment's name, hashed to fit."""
SCALER_LABEL = "pulumi-rayservice/scaler"
"""On the scaler's pod, in place of GENERATION_LABEL, so that nothing takes it for a node of the generation."""
MULTI_HOST_LABEL = "pulumi-rayservice/multi-host"
"""On the pods of multi-host replicas, for their headless Service."""
REPLICA_NAME_LABEL = hosts.REPLICA_NAME_LABEL
HOSTS_ANNOTATION = "pulumi-rayservice/hosts"
"""On a replica's StatefulSet: how many pods it has when it runs."""
KINDS_ANNOTATION = "pulumi-rayservice/kinds"
"""On a generation's objects: its kinds beyond API_VERSIONS, with commas. Those are listed only if one names them."""
QUEUE_ANNOTATION = "pulumi-rayservice/queue"
"""On a pod that goes through `scheduling`: `SCHEDULER/QUEUE`."""
GENERATION_LABEL = "ray.io/cluster"
NODE_TYPE_LABEL = "ray.io/node-type"
GROUP_LABEL = "ray.io/group"

_MAX_REPLICA_STEM = 49

NOTHING = {OVERLAP_LABEL: "none"}
"""A selector that matches no pod."""

API_VERSIONS = {
    "ConfigMap": "v1",
    "Secret": "v1",
    "PersistentVolumeClaim": "v1",
    "Service": "v1",
    "Deployment": "apps/v1",
    "PodDisruptionBudget": "policy/v1",
    "Ingress": "networking.k8s.io/v1",
    "NetworkPolicy": "networking.k8s.io/v1",
    "ServiceAccount": "v1",
    "Role": "rbac.authorization.k8s.io/v1",
    "RoleBinding": "rbac.authorization.k8s.io/v1",
}
"""The built-in kinds that a service is made of. Every run lists them all."""
ALL_API_VERSIONS = {
    **API_VERSIONS,
    "StatefulSet": "apps/v1",
    "PodGroup.scheduling.volcano.sh": "scheduling.volcano.sh/v1beta1",
    "PodGroup.scheduling.run.ai": "scheduling.run.ai/v2alpha2",
    "PodGroup.scheduling.x-k8s.io": "scheduling.x-k8s.io/v1alpha1",
    "HTTPRoute": "gateway.networking.k8s.io/v1",
    "PodMonitor": "monitoring.coreos.com/v1",
    "PrometheusRule": "monitoring.coreos.com/v1",
}
"""With the kinds that a cluster or a deployer's Role may lack. Those are read only if a service has one.

Kinds of one name are told apart by their API group, after a dot.
"""

RECORD_KEY = "record.json"
DEPLOYED_KEY = "deployed.json"
RENEWAL_KEY = "renewal"
"""These are keys of the record's ConfigMap. Those below are keys of a generation's Secret."""
ENTRY_KEY = "generation.json"
PLAN_KEY = "plan.json.zlib"
AUTH_TOKEN_KEY = "auth_token"
HASH_KEY = "hash_key"


def kind_of(manifest: Document) -> str:
    """Returns an object's key in ALL_API_VERSIONS."""
    qualified = f"{manifest['kind']}.{manifest['apiVersion'].partition('/')[0]}"
    return qualified if qualified in ALL_API_VERSIONS else str(manifest["kind"])


def bare_kind(kind: str) -> str:
    return kind.partition(".")[0]


def resource_of(kind: str) -> str:
    """A kind as the API's paths and RBAC name it."""
    return {"Ingress": "ingresses", "NetworkPolicy": "networkpolicies"}.get(kind, f"{bare_kind(kind).lower()}s")


def record_name(service: str) -> str:
    return f"{service}-rayservice"


def archive_name(service: str, part: str) -> str:
    return f"{record_name(service)}-{part}"


def library_name(generation: str) -> str:
    return f"{generation}-lib"


def code_name(generation: str) -> str:
    return f"{generation}-code"


def cache_name(service: str) -> str:
    return f"{service}-cache"


def head_service_name(service: str) -> str:
    return f"{service}-head-svc"


def deployment_name(generation: str, group: str) -> str:
    """The head's is also the name of the generation's own head Service."""
    return f"{generation}-head" if group == HEAD_GROUP else f"{generation}-worker-{group}"


def replica_name(generation: str, group: str, index: int) -> str:
    """Of a multi-host replica's StatefulSet and gang. Over 52 characters, Kubernetes could not label its pods."""
    stem = f"{generation}-{group}"
    if len(stem) > _MAX_REPLICA_STEM:
        stem = f"{stem[:40]}-{hashlib.sha256(stem.encode()).hexdigest()[:8]}"
    return f"{stem}-{index}"


def hosts_name(generation: str) -> str:
    """Of the hosts' headless Service, and of the scaler's Role and RoleBinding for them."""
    return f"{generation}-hosts"


def scaler_name(generation: str) -> str:
    """Of the scaler's Deployment, ServiceAccount, Role and RoleBinding."""
    return f"{generation}-scaler"


def failsafe_name(service: str, suffix: str) -> str:
    return f"{service}-failsafe-{suffix}"


def puller_name(generation: str, group: str) -> str:
    return f"{generation}-pull-{group}"


def standby_service_name(service: str) -> str:
    return f"{service}-standby-svc"


def trial_service_name(generation: str) -> str:
    """A Service that no client uses, on which a selector is tried before the serve Service gets it."""
    return f"{generation}-trial"


def service_labels(service: str) -> dict[str, str]:
    """What every pod of the service carries, in every release. A config may override the first two."""
    return {"app.kubernetes.io/name": "ray", "app.kubernetes.io/instance": service, SERVICE_LABEL: service}


def idle_selector(service_name: str) -> dict[str, str]:
    """Returns a selector that matches no pod, and that no other Service has."""
    return {**NOTHING, IDLE_LABEL: service_name}


def serve_selector(generation: str | None, exclude_head: bool) -> dict[str, str]:
    if generation is None:
        return NOTHING
    return {GENERATION_LABEL: generation, **({NODE_TYPE_LABEL: "worker"} if exclude_head else {})}


def head_selector(generation: str | None) -> dict[str, str]:
    return NOTHING if generation is None else {GENERATION_LABEL: generation, NODE_TYPE_LABEL: "head"}
