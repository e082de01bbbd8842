"""What makes two configs the same generation.

The hashes are a stored format. They cover the user's normalised config and never what we render from it, so that a new
release of this package restarts nothing. A new config key may enter them only where it differs from its default.
"""

import hashlib
import hmac
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rayservice.model.errors import KeyPath
from rayservice.model.fields import Document, Model
from rayservice.model.groups import Group
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.serve import START_OPTIONS, applications_without_sizes, deployments, start_options
from rayservice.model.units import format_quantity, parse_quantity

_KEYED = "k"
NOT_HASHED = frozenset(
    {"rollout", "service", "ingress", "route", "dashboard", "monitoring", "recovery", "suspend", "networkPolicy"}
    | {"traffic"}
)


class Identity(Model):
    cluster: str
    """What only a new cluster can change."""
    applications: str
    """What Serve can change in a running cluster, replica counts aside."""
    epoch: str
    """The user's request for a fresh cluster."""

    def public(self) -> list[str]:
        """The hashes that do not depend on a key, and so are the same in every cluster."""
        return [value for value in (self.cluster, self.applications, self.epoch) if not is_keyed(value)]


def identity_of(service: ResolvedSpec, key: bytes, references: Mapping[str, Any]) -> Identity:
    """`references` holds the content of each `rollOn` object. A hash that covers a secret is keyed with `key`."""
    spec = service.spec
    secret_parts = {part for path in service.secrets for part in _parts_covering(path)}
    if references:
        secret_parts.add("cluster")
    cluster = {
        "rayVersion": service.ray_version,
        "groups": {group.name: _group(group) for group in service.groups},
        "code": service.code and service.code.digest,
        "serve": start_options(spec.serve),
        "labels": spec.labels,
        "serviceAccount": spec.service_account,
        "auth": {**_dump(spec.auth), "enabled": service.has_auth if service.ray_version else spec.auth.enabled},
        "faultTolerance": spec.fault_tolerance and _dump(spec.fault_tolerance),
        "cache": spec.cache and {"claim": spec.cache.claim, "hostPath": spec.cache.host_path},
        "tls": spec.tls,
        "rollOn": dict(references),
        "podSecurity": spec.pod_security != "restricted" and spec.pod_security,
        "autoscaler": service.has_scaler
        and {"enabled": service.autoscales, **_respell_quantities(_dump(spec.autoscaler))},
        "scheduling": spec.scheduling and spec.scheduling.model_dump(by_alias=True, exclude_none=True),
    }
    parts = {"cluster": _present(cluster), "applications": applications_without_sizes(spec.serve), "epoch": spec.epoch}
    return Identity(**{name: digest(part, key if name in secret_parts else None) for name, part in parts.items()})


def serve_digest(service: ResolvedSpec, key: bytes) -> str:
    """Of the whole Serve config, replica counts included."""
    sizes = {
        f"{application}/{item['name']}": [item.get("num_replicas"), item.get("autoscaling_config")]
        for application, item in deployments(service.spec.serve)
        if item.get("num_replicas") is not None or item.get("autoscaling_config")
    }
    secret = any(path[0] == "serve" for path in service.secrets)
    return digest([applications_without_sizes(service.spec.serve), sizes], key if secret else None)


def digest(value: Any, key: bytes | None = None) -> str:
    text = json.dumps(_canonical(value), sort_keys=True, separators=(",", ":")).encode()
    return (
        hashlib.sha256(text).hexdigest()[:32]
        if key is None
        else _KEYED + hmac.new(key, text, "sha256").hexdigest()[:32]
    )


def is_keyed(hashed: str) -> bool:
    """Whether a digest covers a secret."""
    return hashed.startswith(_KEYED)


def _parts_covering(path: KeyPath) -> set[str]:
    if path[0] == "serve":
        if len(path) == 1:
            return {"cluster", "applications"}
        return {"cluster"} if path[1] in START_OPTIONS else {"applications"}
    if path[0] in NOT_HASHED:
        return set()
    return {"epoch"} if path[0] == "epoch" else {"cluster"}


def _group(group: Group) -> Document:
    return _present(
        {
            "image": group.image,
            "runsReplicas": group.runs_replicas,
            "env": {name: _dump(value) for name, value in group.env.items()},
            "envFrom": group.env_from,
            "rayStartParams": group.ray_start_params,
            "resources": group.resources,
            "hosts": group.hosts > 1 and group.hosts,
            "templates": [_respell_quantities(template) for template in group.templates],
        }
    )


def _dump(model: Model) -> Document:
    return model.model_dump(by_alias=True, exclude_defaults=True)


def _present(document: Document) -> Document:
    return {key: value for key, value in document.items() if value}


def _respell_quantities(value: Any, is_quantity: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            key: _respell_quantities(item, is_quantity or key in ("requests", "limits", "sizeLimit"))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_respell_quantities(item) for item in value]
    if is_quantity:
        with suppress(ValueError):
            return format_quantity(parse_quantity(value))
    return value


def _canonical(value: Any) -> Any:
    """Pulumi turns 1 into 1.0 on some routes, so the two are the same."""
    if isinstance(value, dict):
        return {str(key): _canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
