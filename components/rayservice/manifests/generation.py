"""The objects of one generation. They start with no pods, and only the rollout ever changes them."""

import base64
import json
import secrets

from rayservice.model.fields import Document
from rayservice.model.groups import HEAD_GROUP, Group
from rayservice.pod import protocol, tls
from rayservice.state import names

from .environment import STORAGE_NAMESPACE_KEY, redacted, secret_values
from .hosts import hosts_service, stateful_set
from .metadata import Placement
from .pods import pod_template, selector
from .routing import head_service_spec
from .scaler import scaler_objects
from .scheduling import queued
from .tpu import as_single_host


def generation_objects(place: Placement, generation: str, hash_key: bytes) -> dict[str, Document]:
    """Returns the objects by role, which is the end of their names in Pulumi."""
    service = place.service
    objects = {
        "secret": place.object("Secret", generation, generation, data=_secret_data(place, generation, hash_key)),
        "head-svc": place.object(
            "Service",
            names.deployment_name(generation, HEAD_GROUP),
            generation,
            spec=head_service_spec(service, names.head_selector(generation)),
        ),
        "trial-svc": place.object(
            "Service",
            names.trial_service_name(generation),
            generation,
            spec={"clusterIP": "None", "selector": names.idle_selector(names.trial_service_name(generation))},
        ),
    }
    if service.code:
        archive = {protocol.CODE_ARCHIVE: _encoded(service.code.archive)}
        objects["code"] = place.object("ConfigMap", names.code_name(generation), generation, binaryData=archive)
    if service.spec.fault_tolerance and (volume := service.spec.fault_tolerance.rocksdb):
        claim: Document = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": volume.size}}}
        if volume.storage_class:
            claim["storageClassName"] = volume.storage_class
        objects["gcs"] = place.object("PersistentVolumeClaim", generation, generation, spec=claim)
    if service.spec.workers:
        budget = {
            "selector": {"matchLabels": names.serve_selector(generation, exclude_head=True)},
            "minAvailable": 0,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        }
        objects["budget"] = place.object("PodDisruptionBudget", generation, generation, spec=budget)
    for group in service.groups:
        if group.hosts > 1:
            objects[f"replica-{group.name}-0"] = stateful_set(place, generation, group, 0)
            objects["hosts-svc"] = hosts_service(place, generation)
        else:
            objects["head" if group.is_head else f"worker-{group.name}"] = _deployment(place, generation, group)
    if service.has_scaler:
        objects |= scaler_objects(place, generation)
    return objects


def _deployment(place: Placement, generation: str, group: Group) -> Document:
    spec = {
        "replicas": 0,
        "selector": {"matchLabels": selector(generation, group)},
        "template": as_single_host(group, pod_template(place, generation, group)),
    }
    name = names.deployment_name(generation, group.name)
    return queued(place, place.object("Deployment", name, generation, labels=selector(generation, group), spec=spec))


def _secret_data(place: Placement, generation: str, hash_key: bytes) -> dict[str, str]:
    values = {
        **secret_values(place.service),
        names.AUTH_TOKEN_KEY: secrets.token_hex(32),
        protocol.CONTROL_TOKEN: secrets.token_hex(32),
        protocol.RUNTIME: json.dumps(protocol.EMPTY_RUNTIME),
        protocol.REDACTED: redacted(place.service),
        # Random, since services of one name in two clusters may share a Redis.
        STORAGE_NAMESPACE_KEY: f"{generation}-{secrets.token_hex(4)}",
    }
    if place.service.spec.tls:
        values[tls.SEED_KEY] = secrets.token_hex(31)
    return {**{key: _encoded(value.encode()) for key, value in values.items()}, names.HASH_KEY: _encoded(hash_key)}


def _encoded(content: bytes) -> str:
    return base64.b64encode(content).decode()
