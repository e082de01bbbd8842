"""The variables of Ray's container, and the secret values that they refer to."""

import json
from itertools import accumulate

from rayservice.model.cache import CACHE_VARIABLES
from rayservice.model.fields import Document
from rayservice.model.groups import Group, ray_container
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.secrets import variable_at
from rayservice.model.serve import grpc_port, http_port
from rayservice.model.spec import Value
from rayservice.pod import hosts, protocol, tls
from rayservice.state import names

from . import ray_start
from .metadata import Placement

STORAGE_NAMESPACE_KEY = "storage_namespace"
GCS_FOLDER = "/data/gcs"

_MAX_REDACTED = 32_768  # Characters. The Secret is limited to 1 MiB, and may hold the same texts twice already.
_TUNING = {
    # A proxy must not hang on a head that is down.
    "RAY_SERVE_KV_TIMEOUT_S": "5",
    "RAY_gcs_server_request_timeout_seconds": "5",
    "RAY_timeout_ms_task_wait_for_death_info": "0",
}
_WORKER_RECOVERY = {"RAY_gcs_rpc_server_reconnect_timeout_s": "600"}
# A restarted controller kills each replica that has not answered it in this many seconds, 30 by default. A worker can
# take that long just to find the new head's address. Every supported Ray reads this name, without the `RAY_` prefix.
_HEAD_RECOVERY = {"SERVE_SLOW_STARTUP_WARNING_S": "120"}


def literal(text: str) -> str:
    """Keeps Kubernetes from expanding `$(NAME)` in a command or a variable."""
    return text.replace("$", "$$")


def variables(place: Placement, generation: str, group: Group) -> list[Document]:
    service = place.service
    plain = {**_TUNING, protocol.HEAD_VARIABLE: ray_start.head_address(place, generation)}
    plain[protocol.GENERATION_VARIABLE] = generation
    ports = (http_port(service.spec.serve), grpc_port(service.spec.serve))
    plain[protocol.SERVE_PORTS_VARIABLE] = ",".join(str(port) for port in ports if port)
    plain["RAY_AUTH_MODE"] = "token" if service.wants_auth else "disabled"
    sources = {protocol.POD_IP_VARIABLE: {"fieldRef": {"fieldPath": "status.podIP"}}}
    if service.wants_auth:
        sources["RAY_AUTH_TOKEN"] = _from_secret(service.spec.auth.secret_name or generation, names.AUTH_TOKEN_KEY)
    if service.spec.auth.enabled:
        plain[protocol.AUTH_REQUIRED_VARIABLE] = "1"
    if service.spec.tls:
        plain |= tls.VARIABLES
        sources[tls.SEED_VARIABLE] = _from_secret(generation, tls.SEED_KEY)
    if service.spec.cache:
        plain |= CACHE_VARIABLES
    if service.spec.auth.open_metrics:
        plain["RAY_AUTH_SKIP_METRICS"] = "1"
    if group.is_head or group.hosts > 1:
        plain[protocol.DASHBOARD_PORT_VARIABLE] = ray_start.params(service, service.groups[0])["dashboard-port"]
    if group.is_head and service.multi_host_groups:
        offers = [{"hosts": item.hosts, "resources": ray_start.offer(service, item)} for item in service.groups]
        plain[hosts.GROUPS_VARIABLE] = json.dumps(offers)
    if store := service.spec.fault_tolerance:
        plain |= _HEAD_RECOVERY if group.is_head else _WORKER_RECOVERY
        if group.is_head and store.redis:
            plain["RAY_REDIS_ADDRESS"] = store.redis.address
            sources["RAY_external_storage_namespace"] = _from_secret(generation, STORAGE_NAMESPACE_KEY)
        elif group.is_head:
            plain |= {"RAY_gcs_storage": "rocksdb", "RAY_gcs_storage_path": GCS_FOLDER}

    entries: dict[str, Document] = {name: {"valueFrom": source} for name, source in sources.items()}
    entries |= {name: {"value": literal(text)} for name, text in plain.items()}
    for name, value in sorted(_given(service, group).items()):
        source = _from_secret(generation, _secret_key(group, name)) if value.secret else value.value_from
        entries[name] = {"valueFrom": source} if source else {"value": literal(value.value or "")}
    return [{"name": name, **entry} for name, entry in entries.items()]


def secret_values(service: ResolvedSpec) -> dict[str, str]:
    """By their keys in the generation's Secret."""
    return {
        _secret_key(group, name): value.value or ""
        for group in service.groups
        for name, value in _given(service, group).items()
        if value.secret
    }


def redacted(service: ResolvedSpec) -> str:
    """Returns what the agents hide in logs. Variables go by name, since only a pod knows another Secret's value."""
    hidden = {name for group in service.groups for name, value in _given(service, group).items() if value.secret}
    for group in service.groups:
        sources = {name: value.value_from for name, value in _given(service, group).items()}
        sources |= {item["name"]: item.get("valueFrom") for item in ray_container(group.pod()).get("env", [])}
        hidden |= {name for name, source in sources.items() if source and "secretKeyRef" in source}
    texts = sorted({text for path, text in service.secrets.items() if not variable_at(path)}, key=len)
    fitting = [text for text, total in zip(texts, accumulate(map(len, texts)), strict=True) if total <= _MAX_REDACTED]
    return json.dumps({"texts": sorted(fitting), "variables": sorted(hidden)})


def _given(service: ResolvedSpec, group: Group) -> dict[str, Value]:
    redis = service.spec.fault_tolerance.redis if service.spec.fault_tolerance and group.is_head else None
    if redis is None:
        return group.env
    login = {protocol.REDIS_USERNAME_VARIABLE: redis.username, protocol.REDIS_PASSWORD_VARIABLE: redis.password}
    return {**{name: value for name, value in login.items() if value}, **group.env}


def _secret_key(group: Group, variable: str) -> str:
    return f"env.{group.name}.{variable}"


def _from_secret(name: str, key: str) -> Document:
    return {"secretKeyRef": {"name": name, "key": key}}
