"""One service's objects in Kubernetes."""

import base64
import json
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import ValidationError

from rayservice.model.fields import Document
from rayservice.pod import protocol
from rayservice.state import names
from rayservice.state.errors import ClusterError, Refused
from rayservice.state.identity import digest
from rayservice.state.observations import Endpoint, LiveGroup, LiveObject, Pod
from rayservice.state.record import FORMAT, Record
from rayservice.state.timeline import TIMES_KEY

from . import formats
from .api import JSON_PATCH, MERGE_PATCH, Api

_API_VERSIONS = {**names.API_VERSIONS, "Pod": "v1", "Event": "v1", "EndpointSlice": "discovery.k8s.io/v1"}
_CONFLICT = 409


class KubeClient:
    def __init__(self, api: Api, namespace: str, service: str) -> None:
        self.api, self.namespace, self.service = api, namespace, service
        self._ours = {names.SERVICE_LABEL: service}

    # Reading

    def record(self) -> Record | None:
        item = self.get("ConfigMap", names.record_name(self.service))
        return None if item is None else self._parse_record(item)

    def note(self, key: str) -> tuple[str, str | None]:
        """What the record's ConfigMap holds under another key, or "", and the ConfigMap's version."""
        item = self.get("ConfigMap", names.record_name(self.service))
        return ("", None) if item is None else (item.get("data", {}).get(key, ""), item["metadata"]["resourceVersion"])

    def objects(self) -> list[LiveObject]:
        return [formats.live_object(kind, item) for kind in names.API_VERSIONS for item in self._list(kind)]

    def fingerprint(self) -> str:
        """Changes when an object comes, goes or is edited, and not with its status or the status's times."""
        items = [item for kind in names.API_VERSIONS for item in self._list(kind)]
        for item in items:
            item.pop("status", None)
            item.get("data", {}).pop(TIMES_KEY, None)
            item["metadata"] |= {"resourceVersion": None, "managedFields": None}
        return digest(items)

    def find(self, kind: str, name: str) -> LiveObject | None:
        item = self.get(kind, name)
        return None if item is None else formats.live_object(kind, item)

    def serve_services(self) -> list[LiveObject]:
        """There are two while `service.name` is being changed."""
        items = self._list("Service", {**self._ours, names.ROLE_LABEL: "serve"})
        return [formats.live_object("Service", item) for item in items]

    def groups(self) -> list[LiveGroup]:
        items = self._list("Deployment")
        return [formats.live_group(item) for item in items if names.GROUP_LABEL in item["metadata"]["labels"]]

    def pods(self, selector: Mapping[str, str]) -> list[Pod]:
        """Without those that have ended for good, as an evicted pod has."""
        items = self._list("Pod", selector, fieldSelector="status.phase!=Failed,status.phase!=Succeeded")
        return [formats.pod(item) for item in items]

    def endpoints(self, service_name: str) -> list[Endpoint]:
        return formats.endpoints(self._list("EndpointSlice", {"kubernetes.io/service-name": service_name}))

    def mount_failures(self) -> dict[str, str]:
        """By pod. Kubernetes tells of a missing volume in events only."""
        events = self._list("Event", {}, fieldSelector="reason=FailedMount")
        return {event["involvedObject"]["name"]: event.get("message", "") for event in events}

    def log_tail(self, pod: str, container: str) -> str:
        with suppress(Refused):
            log = self.api.read(f"{self._path('Pod', pod)}/log", container=container, tailLines="20")
            return (log or b"").decode(errors="replace")
        return ""

    def secret(self, name: str, key: str) -> bytes | None:
        value = ((self.get("Secret", name) or {}).get("data") or {}).get(key)
        return None if value is None else base64.b64decode(value)

    def content(self, kind: str, name: str) -> Document | None:
        """Of a ConfigMap or a Secret."""
        item = self.get(kind, name)
        return None if item is None else {**item.get("data", {}), **item.get("binaryData", {})}

    # Writing

    def update_record(self, change: Callable[[Record], Record]) -> Record:
        """Writes on condition that nobody else has since the read, and else starts again."""
        name = names.record_name(self.service)
        while True:
            item = self.get("ConfigMap", name)
            if item is None:
                raise ClusterError(f"ConfigMap {self.namespace}/{name} has been deleted. Run `pulumi up --refresh`.")
            record = change(self._parse_record(item))
            patch = {
                "metadata": {"resourceVersion": item["metadata"]["resourceVersion"]},
                "data": {names.RECORD_KEY: record.model_dump_json(by_alias=True)},
            }
            try:
                if self.patch("ConfigMap", name, patch):
                    return record
            except Refused as error:
                if error.status != _CONFLICT:
                    raise

    def write_note(self, key: str, text: str, version: str | None = None) -> bool:
        """False if the record's ConfigMap is gone, or no longer has that version."""
        patch = {"metadata": {"resourceVersion": version} if version else {}, "data": {key: text}}
        try:
            return self.patch("ConfigMap", names.record_name(self.service), patch)
        except Refused as error:
            if error.status != _CONFLICT:
                raise
            return False

    def select(self, service_name: str, selector: Mapping[str, str]) -> None:
        patch = [{"op": "add", "path": "/spec/selector", "value": dict(selector)}]
        if not self.api.write("PATCH", self._path("Service", service_name), patch, JSON_PATCH):
            raise ClusterError(f"Service {self.namespace}/{service_name} has been deleted. Run `pulumi up --refresh`.")

    def disown(self, service_name: str) -> None:
        """Keeps a Service from being deleted along with what made it."""
        self.patch("Service", service_name, {"metadata": {"ownerReferences": None}})

    def scale(self, generation: str, group: str, replicas: int) -> None:
        """Also takes the group out of the scaler's hands."""
        patch = {"metadata": {"annotations": {names.BOUNDS_ANNOTATION: None}}, "spec": {"replicas": replicas}}
        self.patch("Deployment", names.deployment_name(generation, group), patch)

    def bound(self, generation: str, group: str, least: int, most: int, replicas: int | None) -> None:
        """Leaves the group to the scaler, from this number of pods or else from the one that it has."""
        annotations = {names.BOUNDS_ANNOTATION: protocol.format_bounds(least, most)}
        patch = {"metadata": {"annotations": annotations}, "spec": {} if replicas is None else {"replicas": replicas}}
        self.patch("Deployment", names.deployment_name(generation, group), patch)

    def run_scaler(self, generation: str, running: bool) -> None:
        """Does nothing for a generation that has none."""
        self.patch("Deployment", names.scaler_name(generation), {"spec": {"replicas": int(running)}})

    def freeze(self, generation: str, group: str) -> None:
        """A paused Deployment still scales and replaces lost pods, but an edit of its template restarts none."""
        self.patch("Deployment", names.deployment_name(generation, group), {"spec": {"paused": True}})

    def set_budget(self, generation: str, min_available: int) -> None:
        self.patch("PodDisruptionBudget", generation, {"spec": {"minAvailable": min_available}})

    def label_pod(self, pod: str, labels: Mapping[str, str]) -> None:
        self.patch("Pod", pod, {"metadata": {"labels": dict(labels)}})

    def remove_pod(self, pod: str) -> None:
        self.api.write("DELETE", self._path("Pod", pod), {"gracePeriodSeconds": 0})

    def write_secret(self, name: str, key: str, value: bytes) -> None:
        self.patch("Secret", name, {"data": {key: base64.b64encode(value).decode()}})

    def delete(self, item: LiveObject) -> None:
        self.api.write("DELETE", self._path(item.kind, item.name), {"propagationPolicy": "Background"})

    def emit(self, about: LiveObject, reason: str, message: str, warning: bool) -> None:
        """An event is a courtesy: a deployer that may not write one still deploys."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        subject = {
            "apiVersion": "v1",
            "kind": about.kind,
            "namespace": self.namespace,
            "name": about.name,
            "uid": about.uid,
        }
        event = {
            "metadata": {"name": f"{about.name}.{uuid.uuid4().hex[:16]}"},
            "involvedObject": subject,
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1000],
            "source": {"component": "pulumi-rayservice"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with suppress(Refused):
            self.api.write("POST", self._path("Event"), event)

    # As JSON, for this layer only

    def get(self, kind: str, name: str) -> Document | None:
        item: Document | None = self.api.get(self._path(kind, name))
        return item

    def patch(self, kind: str, name: str, patch: Document) -> bool:
        return self.api.write("PATCH", self._path(kind, name), patch, MERGE_PATCH)

    def _list(self, kind: str, selector: Mapping[str, str] | None = None, **query: str) -> list[Document]:
        labels = ",".join(f"{key}={value}" for key, value in (self._ours if selector is None else selector).items())
        items: list[Document] = self.api.get(self._path(kind), labelSelector=labels, **query)["items"]
        return items

    def _path(self, kind: str, name: str = "") -> str:
        version = _API_VERSIONS[kind]
        root, plural = "api" if version == "v1" else "apis", names.resource_of(kind)
        return f"/{root}/{version}/namespaces/{self.namespace}/{plural}/{name}".rstrip("/")

    def _parse_record(self, item: Document) -> Record:
        where = f"ConfigMap {self.namespace}/{item['metadata']['name']}"
        try:
            stored = json.loads(item.get("data", {}).get(names.RECORD_KEY, "{}"))
            if stored.get("format", FORMAT) > FORMAT:
                raise ClusterError(f"{where} was written by a newer pulumi-rayservice. Upgrade this one.")
            return Record.model_validate(stored)
        except (ValueError, ValidationError, AttributeError, TypeError):
            advice = f"Remove its key {names.RECORD_KEY}; the next `pulumi up` then makes a new generation."
            raise ClusterError(f"{where} has been edited and cannot be read. {advice}") from None
