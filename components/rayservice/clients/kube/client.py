"""One service's objects in Kubernetes."""

import base64
import json
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone

from pydantic import ValidationError

from rayservice.model.fields import Document
from rayservice.pod import protocol
from rayservice.state import names
from rayservice.state.errors import ClusterError, Conflict, Refused
from rayservice.state.identity import digest
from rayservice.state.live import Live
from rayservice.state.migration import from_format_1
from rayservice.state.observations import Endpoint, Eviction, LiveGroup, LiveObject, Pod
from rayservice.state.record import FORMAT, Record
from rayservice.state.timeline import TIMES_KEY

from . import formats, queues, stateful_sets
from .api import MERGE_PATCH, Api

_API_VERSIONS = {**names.ALL_API_VERSIONS, "Pod": "v1", "Event": "v1", "EndpointSlice": "discovery.k8s.io/v1"}
_CONFLICT = 409
_NOT_FOUND = 404


class KubeClient:
    def __init__(self, api: Api, namespace: str, service: str) -> None:
        self.api, self.namespace, self.service = api, namespace, service
        self._ours = {names.SERVICE_LABEL: service}
        self._more_kinds: set[str] = set()
        """Those beyond API_VERSIONS that one of the service's objects has named."""

    def with_api(self, api: Api) -> "KubeClient":
        return KubeClient(api, self.namespace, self.service)

    # Reading

    @property
    def server(self) -> str:
        return self.api.server

    @property
    def outage_seconds(self) -> float:
        return self.api.outage_seconds

    def record(self) -> Record | None:
        return self.versioned_record()[0]

    def versioned_record(self) -> tuple[Record | None, str]:
        item = self.get("ConfigMap", names.record_name(self.service))
        return (None, "") if item is None else (self._parse_record(item), item["metadata"]["resourceVersion"])

    def note(self, key: str) -> tuple[str, str | None]:
        """What the record's ConfigMap holds under another key, or "", and the ConfigMap's version."""
        item = self.get("ConfigMap", names.record_name(self.service))
        return ("", None) if item is None else (item.get("data", {}).get(key, ""), item["metadata"]["resourceVersion"])

    def objects(self) -> list[LiveObject]:
        return [formats.live_object(kind, item) for kind, item in self._everything()]

    def live(self) -> Live:
        return Live(self.objects(), self.groups(), self.pods(self._ours))

    def fingerprint(self) -> str:
        """Changes when an object comes, goes or is edited, and not with its status or the status's times."""
        items = [item for _, item in self._everything()]
        for item in items:
            item.pop("status", None)
            item.get("data", {}).pop(TIMES_KEY, None)
            item["metadata"] |= {"resourceVersion": None, "managedFields": None}
        return digest(items)

    def find(self, kind: str, name: str) -> LiveObject | None:
        item = self.get(kind, name)
        return None if item is None else formats.live_object(kind, item)

    def services(self) -> list[LiveObject]:
        return [formats.live_object("Service", item) for item in self.listed("Service")]

    def serve_services(self) -> list[LiveObject]:
        """There are two while `service.name` is being changed."""
        items = self.listed("Service", {**self._ours, names.ROLE_LABEL: "serve"})
        return [formats.live_object("Service", item) for item in items]

    def groups(self) -> list[LiveGroup]:
        items = self.listed("Deployment")
        found = [formats.live_group(item) for item in items if names.GROUP_LABEL in item["metadata"]["labels"]]
        self._note_kinds(items)
        if "StatefulSet" not in self._more_kinds:
            return found
        sets = [item for item in self.listed("StatefulSet") if stateful_sets.is_replica(item)]
        refusals = self._events("FailedCreate") if any(map(stateful_sets.lacks_pods, sets)) else []
        return [*found, *stateful_sets.live_groups(sets, refusals)]

    def queue_reasons(self, pods: Sequence[Pod]) -> dict[str, str]:
        return queues.reasons(self.api, self.namespace, pods)

    def pods(self, selector: Mapping[str, str]) -> list[Pod]:
        """Without those that have ended for good, as an evicted pod has."""
        items = self.listed("Pod", selector, fieldSelector="status.phase!=Failed,status.phase!=Succeeded")
        return [formats.pod(item) for item in items]

    def pods_and_evictions(self, selector: Mapping[str, str]) -> tuple[list[Pod], list[Eviction]]:
        """Returns what `pods` does, and from the same call the pods that a kubelet has ended."""
        items = self.listed("Pod", selector, fieldSelector="status.phase!=Succeeded")
        alive = [formats.pod(item) for item in items if item.get("status", {}).get("phase") != "Failed"]
        return alive, formats.evictions(items)

    def endpoints(self, service_name: str) -> list[Endpoint]:
        return formats.endpoints(self.listed("EndpointSlice", {"kubernetes.io/service-name": service_name}))

    def mount_failures(self) -> dict[str, str]:
        """By pod. Kubernetes tells of a missing volume in events only."""
        failures = self._events("FailedMount")
        return formats.mount_failures(failures, self._events("Pulling")) if failures else {}

    def failed_pulls(self) -> dict[tuple[str, str], int]:
        """Counts the failed pulls of each pod's containers. A pod's status does not show that a retry has begun."""
        return formats.failed_pulls(self._events("Failed"))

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

    def referenced_secrets(self, refs: Iterable[tuple[str, str | None]]) -> list[str]:
        """Returns the values of these Secrets' keys, to be hidden in messages. None stands for all keys."""
        values = []
        for name, key in refs:
            with suppress(Refused):
                content = self.content("Secret", name) or {}
                values += [base64.b64decode(value) for other, value in content.items() if key in (None, other)]
        return [value.decode(errors="replace").strip() for value in values]

    # Writing. Each raises Conflict if the object has changed since it was read, and does nothing if it is gone.

    def write_record(self, record: Record, version: str, notes: Mapping[str, str]) -> None:
        data = {names.RECORD_KEY: record.model_dump_json(by_alias=True), **notes}
        self._patch(LiveObject("ConfigMap", names.record_name(self.service), version=version), data=data)

    def write_note(self, key: str, text: str, version: str) -> None:
        self._patch(LiveObject("ConfigMap", names.record_name(self.service), version=version), data={key: text})

    def select(self, service: LiveObject, selector: Mapping[str, str]) -> None:
        self._patch(service, spec={"selector": {**dict.fromkeys(service.selector), **selector}})

    def disown(self, service: LiveObject) -> None:
        """Removes the owner references, so that the Service is not deleted along with what made it."""
        self._patch(service, {"ownerReferences": None})

    def scale(self, deployment: LiveObject, replicas: int, bounds: tuple[int, int] | None) -> None:
        """Sets the number of pods. The autoscaler may change it only if there are bounds."""
        annotations = {names.BOUNDS_ANNOTATION: bounds and protocol.format_bounds(*bounds)}
        self._patch(deployment, {"annotations": annotations}, spec={"replicas": replicas})

    def set_bounds(self, replica: LiveObject, bounds: tuple[int, int] | None) -> None:
        self._patch(replica, {"annotations": {names.BOUNDS_ANNOTATION: bounds and protocol.format_bounds(*bounds)}})

    def scale_replica(self, replica: LiveObject, pods: int) -> None:
        """Sets the number of pods of a multi-host replica, by the same subresource as the scaler."""
        self._patch(replace(replica, name=f"{replica.name}/scale"), spec={"replicas": pods})

    def withdraw(self, replica: str) -> None:
        queues.withdraw(self.api, self.namespace, replica)

    def pause(self, deployment: LiveObject) -> None:
        """A paused Deployment still scales and replaces lost pods, but an edit of its template restarts none."""
        self._patch(deployment, spec={"paused": True})

    def set_budget(self, budget: LiveObject, min_available: int) -> None:
        self._patch(budget, spec={"minAvailable": min_available})

    def label(self, item: LiveObject, labels: Mapping[str, str]) -> None:
        self._patch(item, {"labels": dict(labels)})

    def annotate(self, item: LiveObject, annotations: Mapping[str, str | None]) -> None:
        self._patch(item, {"annotations": dict(annotations)})

    def create(self, manifest: Document) -> None:
        """Raises Conflict if the object exists."""
        self._write("POST", LiveObject(manifest["kind"], ""), manifest)

    def write_secret(self, secret: LiveObject, data: Mapping[str, bytes]) -> None:
        self._patch(secret, data={key: base64.b64encode(value).decode() for key, value in data.items()})

    def delete(self, item: LiveObject) -> None:
        """A pod is removed at once, without its grace period."""
        options = {"gracePeriodSeconds": 0} if item.kind == "Pod" else {"propagationPolicy": "Background"}
        self._write("DELETE", item, {**options, "preconditions": {"resourceVersion": item.version}})

    def delete_regardless(self, kind: str, name: str) -> None:
        """Has no precondition, so it is for an object whose name is never used again."""
        self._write("DELETE", LiveObject(kind, name), {"propagationPolicy": "Background"})

    def stamp(self, item: LiveObject, runner: str) -> None:
        """Changes the object's resourceVersion and nothing that matters, so it needs no precondition."""
        self._write("PATCH", item, {"metadata": {"annotations": {names.LEASE_ANNOTATION: runner}}}, MERGE_PATCH)

    def emit(self, about: LiveObject, reason: str, message: str, warning: bool) -> None:
        now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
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
        self.api.post_once(self._path("Event"), event)

    # As JSON, for this layer only

    def get(self, kind: str, name: str) -> Document | None:
        item: Document | None = self.api.get(self._path(kind, name))
        return item

    def _patch(self, item: LiveObject, metadata: Document | None = None, **content: object) -> None:
        patch = {"metadata": {**(metadata or {}), "resourceVersion": item.version}, **content}
        self._write("PATCH", item, patch, MERGE_PATCH)

    def _write(self, method: str, item: LiveObject, body: Document, content_type: str = "application/json") -> None:
        try:
            self.api.write(method, self._path(item.kind, item.name), body, content_type)
        except Refused as error:
            if error.status == _CONFLICT:
                raise Conflict(str(error)) from None
            raise

    def _everything(self) -> list[tuple[str, Document]]:
        found = [(kind, item) for kind in names.API_VERSIONS for item in self.listed(kind)]
        self._note_kinds(item for _, item in found)
        for kind in sorted(self._more_kinds):
            try:
                found += [(kind, item) for item in self.listed(kind)]
            except Refused as error:
                if error.status != _NOT_FOUND:  # A scheduler that has been removed has taken its objects along.
                    raise
        return found

    def _note_kinds(self, items: Iterable[Document]) -> None:
        for item in items:
            named = item["metadata"].get("annotations", {}).get(names.KINDS_ANNOTATION, "").split(",")
            self._more_kinds |= names.ALL_API_VERSIONS.keys() & named

    def _events(self, reason: str) -> list[Document]:
        return self.listed("Event", {}, fieldSelector=f"reason={reason}")

    def listed(self, kind: str, selector: Mapping[str, str] | None = None, **query: str) -> list[Document]:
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
            return from_format_1(stored) if stored.get("format") == 1 else Record.model_validate(stored)
        except (ValueError, ValidationError, AttributeError, TypeError):
            advice = f"Remove its key {names.RECORD_KEY}; the next `pulumi up` then rebuilds it."
            raise ClusterError(f"{where} has been edited and cannot be read. {advice}") from None
