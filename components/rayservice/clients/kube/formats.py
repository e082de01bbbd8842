"""Kubernetes' objects as observations."""

import base64
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from rayservice.model.fields import Document
from rayservice.model.groups import RAY_CONTAINER
from rayservice.model.scheduling import SCHEDULERS
from rayservice.pod import hosts, protocol
from rayservice.state import names
from rayservice.state.generation import Generation
from rayservice.state.identity import digest
from rayservice.state.observations import Container, Endpoint, Eviction, LiveGroup, LiveObject, Pod
from rayservice.state.resources import pod_requests


def live_object(kind: str, item: Document) -> LiveObject:
    metadata = item["metadata"]
    owners = [f"{owner['kind']}/{owner['name']}" for owner in metadata.get("ownerReferences", [])]
    return LiveObject(
        kind=kind,
        name=metadata["name"],
        uid=metadata["uid"],
        generation=metadata.get("labels", {}).get(names.GENERATION_LABEL),
        owner=metadata.get("annotations", {}).get(names.OWNER_ANNOTATION),
        controller=owners[0] if owners else None,
        selector=item["spec"].get("selector", {}) if kind == "Service" else {},
        replicas=item["spec"].get("replicas") if kind in ("Deployment", "StatefulSet") else None,
        version=metadata.get("resourceVersion", ""),
        is_serve_service=kind == "Service" and metadata.get("labels", {}).get(names.ROLE_LABEL) == "serve",
        entry=_entry(item) if kind == "Secret" else None,
        service=metadata.get("labels", {}).get(names.SERVICE_LABEL, ""),
    )


def live_group(deployment: Document) -> LiveGroup:
    labels = deployment["spec"]["selector"]["matchLabels"]
    return LiveGroup(
        generation=labels[names.GENERATION_LABEL],
        name=labels[names.GROUP_LABEL],
        replicas=deployment["spec"]["replicas"],
        template=digest(deployment["spec"]["template"]),
        failure=replica_failure(deployment),
        requests=pod_requests(deployment["spec"]["template"]["spec"]),
        bounds=protocol.parse_bounds(deployment["metadata"].get("annotations", {})),
        labels=deployment["spec"]["template"].get("metadata", {}).get("labels", {}),
        queue=_queue(deployment["spec"]["template"]),
        image=_ray(deployment["spec"]["template"]).get("image", ""),
        pulling=_pulling(deployment["spec"]["template"]["spec"]),
    )


def replica_failure(deployment: Document) -> str:
    """Returns why a Deployment cannot create pods, or nothing."""
    failure = _condition(deployment, "ReplicaFailure")
    return str(failure.get("message", "")) if failure.get("status") == "True" else ""


def pod(item: Document) -> Pod:
    metadata, status = item["metadata"], item.get("status", {})
    ray = _ray(item)
    ready, scheduled = _condition(item, "Ready"), _condition(item, "PodScheduled")
    variables = {variable["name"]: variable for variable in ray.get("env", [])}
    token = variables.get("RAY_AUTH_TOKEN", {}).get("valueFrom", {}).get("secretKeyRef")
    changed, generation = ready.get("lastTransitionTime"), metadata.get("labels", {}).get(names.GENERATION_LABEL)
    return Pod(
        name=metadata["name"],
        labels=metadata.get("labels", {}),
        ip=status.get("podIP", ""),
        scheduled=bool(item["spec"].get("nodeName")),
        ready=ready.get("status") == "True",
        ready_changed=datetime.fromisoformat(changed.replace("Z", "+00:00")).timestamp() if changed else None,
        terminating="deletionTimestamp" in metadata,
        scheduler_message=scheduled.get("message", "") if scheduled.get("status") == "False" else "",
        containers=tuple(
            map(_container, status.get("initContainerStatuses", []) + status.get("containerStatuses", []))
        ),
        ports={port["name"]: port["containerPort"] for port in ray.get("ports", []) if "name" in port},
        queue=_queue(item),
        is_queued=_is_queued(item),
        scheduler_name=item["spec"].get("schedulerName", ""),
        has_ticket=hosts.TICKET_ANNOTATION in metadata.get("annotations", {}),
        serves_tls=ray.get("readinessProbe", {}).get("httpGet", {}).get("scheme") == "HTTPS",
        auth_secret=(token["name"], token["key"]) if token else None,
        secret_refs=frozenset(ref for ref in secret_refs(item["spec"]) if ref[0] != generation),
        version=metadata.get("resourceVersion", ""),
        node=item["spec"].get("nodeName", ""),
        deletion_cost=metadata.get("annotations", {}).get(names.DELETION_COST_ANNOTATION, ""),
    )


def endpoints(slices: list[Document]) -> list[Endpoint]:
    """One for each pod, though a pod with two addresses is in two slices."""
    found = {
        entry.get("targetRef", {}).get("name", ""): entry.get("conditions", {}).get("ready", True)
        for item in slices
        for entry in item.get("endpoints") or []
    }
    return [Endpoint(name, ready) for name, ready in found.items()]


def evictions(pods: list[Document]) -> list[Eviction]:
    """Oldest first. Only a kubelet gives a Failed pod a reason; one that was deleted has none."""
    return [
        Eviction(
            pod=item["metadata"]["name"],
            group=item["metadata"].get("labels", {}).get(names.GROUP_LABEL, ""),
            reason=status["reason"],
            message=status.get("message", "").strip(),
        )
        for item in sorted(pods, key=lambda item: item["metadata"].get("creationTimestamp", ""))
        if (status := item.get("status", {})).get("phase") == "Failed" and status.get("reason")
    ]


def mount_failures(failures: list[Document], pulls: list[Document]) -> dict[str, str]:
    """Returns each pod's latest failure. An event outlasts its trouble, but a pod that pulls has all its volumes."""
    mounted = {event["involvedObject"]["name"] for event in pulls}
    in_order = sorted(failures, key=lambda event: event.get("lastTimestamp") or "")
    latest = {event["involvedObject"]["name"]: event.get("message", "") for event in in_order}
    return {name: message for name, message in latest.items() if name not in mounted}


def failed_pulls(events: list[Document]) -> dict[tuple[str, str], int]:
    """By pod and container. The kubelet gives the same reason to each reminder that it is backing off."""
    counts = Counter[tuple[str, str]]()
    for event in events:
        if "Failed to pull image" in event.get("message", ""):
            about = event["involvedObject"]
            container = about.get("fieldPath", "").partition("{")[2].removesuffix("}")
            counts[about["name"], container] += event.get("count") or 1
    return dict(counts)


def _ray(pod: Document) -> Document:
    return next((entry for entry in pod["spec"]["containers"] if entry["name"] == RAY_CONTAINER), {})


def _queue(pod: Document) -> str:
    return str(pod.get("metadata", {}).get("annotations", {}).get(names.QUEUE_ANNOTATION, ""))


def _is_queued(pod: Document) -> bool:
    """Kueue holds a pod by a gate. A scheduler with queues of its own says on the pod that it does not place it yet."""
    scheduler = SCHEDULERS.get(_queue(pod).partition("/")[0])
    if scheduler is None or not scheduler.has_queues or pod["spec"].get("nodeName"):
        return False
    if not scheduler.scheduler_name:
        return any(gate["name"].startswith("kueue.x-k8s.io/") for gate in pod["spec"].get("schedulingGates", ()))
    return bool(_condition(pod, "PodScheduled").get("message"))


def _entry(secret: Document) -> Generation | None:
    """An entry that cannot be read counts as missing, so that the record's copy is used."""
    with suppress(ValueError):
        return Generation.model_validate_json(base64.b64decode((secret.get("data") or {}).get(names.ENTRY_KEY, "")))
    return None


def secret_refs(pod_spec: Document) -> Iterator[tuple[str, str | None]]:
    for container in (*pod_spec["containers"], *pod_spec.get("initContainers", ())):
        for variable in container.get("env", ()):
            if ref := variable.get("valueFrom", {}).get("secretKeyRef"):
                yield ref["name"], ref["key"]
        yield from ((item["secretRef"]["name"], None) for item in container.get("envFrom", ()) if "secretRef" in item)
    yield from ((item["secret"]["secretName"], None) for item in pod_spec.get("volumes", ()) if "secret" in item)


def _pulling(pod_spec: Document) -> Document:
    containers = (*pod_spec["containers"], *pod_spec.get("initContainers", ()))
    kept = ("imagePullSecrets", "serviceAccountName", "runtimeClassName", "nodeSelector", "tolerations")
    found = {key: pod_spec[key] for key in kept if key in pod_spec}
    if affinity := pod_spec.get("affinity", {}).get("nodeAffinity"):
        found["affinity"] = {"nodeAffinity": affinity}
    images = [{key: item[key] for key in ("image", "imagePullPolicy") if key in item} for item in containers]
    return {**found, "containers": images}


def _container(status: Document) -> Container:
    state = status.get("state", {})
    waiting = state.get("waiting", {})
    ended = state.get("terminated") or status.get("lastState", {}).get("terminated") or {}
    return Container(
        name=status["name"],
        running="running" in state,
        restarts=status.get("restartCount", 0),
        waiting_reason=waiting.get("reason", ""),
        waiting_message=waiting.get("message", ""),
        exit_reason=ended.get("reason", ""),
        exit_code=ended.get("exitCode"),
        exit_message=ended.get("message", ""),
    )


def _condition(item: Document, kind: str) -> Document:
    return next((entry for entry in item.get("status", {}).get("conditions") or [] if entry["type"] == kind), {})
