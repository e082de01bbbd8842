"""The scaler's reads and writes in Kubernetes, which are all that its Role allows."""

from __future__ import annotations

import calendar
import http.client
import json
import os
import ssl
import time
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

from .. import hosts, kueue, protocol

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_COST = "controller.kubernetes.io/pod-deletion-cost"
_CHEAPEST = "-2147483647"
_PHASES = {"Pending": 0, "Unknown": 1, "Running": 2}
_TIMEOUT = 10


class ApiError(Exception):
    """Kubernetes could not be reached, or refused the request."""


class Pod(NamedTuple):
    name: str
    group: str
    addresses: tuple[str, ...] = ()
    is_scheduled: bool = False
    phase: int = 0
    """In the order in which a ReplicaSet gives pods up."""
    is_ready: bool = False
    is_marked: bool = False
    """Whether it goes before the pods that are otherwise its equals."""


class Host(NamedTuple):
    """A pod of a multi-host replica."""

    name: str
    uid: str
    group: str
    replica: str
    is_running: bool = False
    restarts: int = 0
    """These two are of Ray's container."""
    ticket: str = ""
    gone_by: float | None = None
    """If it is stopping, the end of its grace period."""


class Replica(NamedTuple):
    """The StatefulSet of a multi-host replica."""

    name: str
    pods: int
    has_pods: bool = False
    version: str = ""


class Size(NamedTuple):
    replicas: int
    bounds: tuple[int, int] | None
    """None if the group is not the scaler's to change."""
    version: str
    members: tuple[Replica, ...] = ()
    """Of a multi-host group, by index. Its `replicas` and `bounds` count whole replicas."""


class Kubernetes:
    def __init__(self, settings: dict[str, Any], account: Path = _ACCOUNT) -> None:
        self._settings, self._account = settings, account
        self._pods = f"/api/v1/namespaces/{settings['namespace']}/pods"
        self._stateful_sets = f"/apis/apps/v1/namespaces/{settings['namespace']}/statefulsets"
        self._tls = ssl.create_default_context(cafile=account / "ca.crt")
        # Python 3.13 turned this on, and the authorities of older clusters do not meet it.
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT

    def size(self, group: str) -> Size:
        if "hosts" in self._settings["workers"][group]:
            return self._size_in_replicas(group)
        item = self._call("GET", self._deployment(group))
        return Size(item["spec"]["replicas"], _bounds(item), item["metadata"]["resourceVersion"])

    def _size_in_replicas(self, group: str) -> Size:
        """StatefulSets whose bounds differ are being written by a rollout, and so are not the scaler's to change."""
        query = urlencode({"labelSelector": f"{self._settings['selector']},{self._settings['groupLabel']}={group}"})
        items = self._call("GET", f"{self._stateful_sets}?{query}")["items"]
        members = sorted(map(_replica, items), key=lambda item: hosts.index_of(item.name))
        bounds = {_bounds(item) for item in items}
        running = sum(bool(item.pods) for item in members)
        return Size(running, bounds.pop() if len(bounds) == 1 else None, "", tuple(members))

    def hosts(self) -> list[Host]:
        """Lists the pods of multi-host replicas, also those that are stopping."""
        groups = ",".join(name for name, group in self._settings["workers"].items() if "hosts" in group)
        label = self._settings["groupLabel"]
        query = urlencode({"labelSelector": f"{self._settings['selector']},{label} in ({groups})"})
        return [_host(item, label) for item in self._call("GET", f"{self._pods}?{query}")["items"]]

    def scale_replica(self, seen: Replica, pods: int) -> None:
        patch = {"metadata": {"resourceVersion": seen.version}, "spec": {"replicas": pods}}
        self._call("PATCH", f"{self._stateful_sets}/{seen.name}/scale", patch)
        if not pods and self._settings.get("hasKueue"):
            path = kueue.workloads_path(self._call("GET", kueue.API), self._settings["namespace"])
            for name in kueue.waiting(self._call("GET", path)["items"], seen.name):
                self._call("PATCH", f"{path}/{name}", kueue.WITHDRAWAL)

    def give_ticket(self, pod: Host, ticket: str) -> None:
        """The uid keeps this, like `delete`, from a successor of the same name."""
        labels = {hosts.HOST_INDEX_LABEL: str(hosts.index_of(pod.name))}
        metadata = {"uid": pod.uid, "labels": labels, "annotations": {hosts.TICKET_ANNOTATION: ticket}}
        self._call("PATCH", f"{self._pods}/{pod.name}", {"metadata": metadata})

    def delete(self, pod: Host, at_once: bool = False) -> None:
        options = {"preconditions": {"uid": pod.uid}, **({"gracePeriodSeconds": 0} if at_once else {})}
        self._call("DELETE", f"{self._pods}/{pod.name}", options)

    def pods(self) -> list[Pod]:
        """Lists the pods that their ReplicaSets count: neither stopping nor ended."""
        query = urlencode({"labelSelector": self._settings["selector"]})
        return [
            _pod(item, self._settings["groupLabel"])
            for item in self._call("GET", f"{self._pods}?{query}")["items"]
            if not item["metadata"].get("deletionTimestamp") and item["status"].get("phase") in _PHASES
        ]

    def scale(self, group: str, seen: Size, replicas: int) -> None:
        """Sets the size, unless the Deployment has changed since it was read, so that no rollout's write is undone."""
        patch = {"metadata": {"resourceVersion": seen.version}, "spec": {"replicas": replicas}}
        self._call("PATCH", f"{self._deployment(group)}/scale", patch)

    def mark(self, pod: str, marked: bool) -> None:
        self._call(
            "PATCH", f"{self._pods}/{pod}", {"metadata": {"annotations": {_COST: _CHEAPEST if marked else None}}}
        )

    def _deployment(self, group: str) -> str:
        name = self._settings["workers"][group]["deployment"]
        return f"/apis/apps/v1/namespaces/{self._settings['namespace']}/deployments/{name}"

    def _call(self, method: str, path: str, patch: dict[str, Any] | None = None) -> Any:
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
        try:
            token = (self._account / "token").read_text().strip()  # The kubelet renews it.
            content_type = "application/json" if method == "DELETE" else "application/merge-patch+json"
            headers = {"Authorization": f"Bearer {token}", "Content-Type": content_type}
            with closing(http.client.HTTPSConnection(host, port, timeout=_TIMEOUT, context=self._tls)) as api:
                api.request(method, path, None if patch is None else json.dumps(patch), headers)
                response = api.getresponse()
                answer = json.load(response)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise ApiError(f"Kubernetes does not answer: {error}") from None
        if response.status != 200:
            raise ApiError(f"Kubernetes answers {response.status}: {answer.get('message')}")
        return answer


def _bounds(item: dict[str, Any]) -> tuple[int, int] | None:
    written = protocol.parse_bounds(item["metadata"].get("annotations", {}))
    return written if written and written[0] < written[1] else None


def _replica(item: dict[str, Any]) -> Replica:
    metadata, has_pods = item["metadata"], bool(item.get("status", {}).get("replicas"))
    return Replica(metadata["name"], item["spec"]["replicas"], has_pods, metadata["resourceVersion"])


def _host(item: dict[str, Any], group_label: str) -> Host:
    metadata, ends = item["metadata"], item["metadata"].get("deletionTimestamp")
    ray: dict[str, Any] = next((one for one in item["status"].get("containerStatuses", []) if one["name"] == "ray"), {})
    return Host(
        name=metadata["name"],
        uid=metadata["uid"],
        group=metadata["labels"][group_label],
        replica=metadata["labels"].get(hosts.REPLICA_NAME_LABEL, ""),
        is_running="running" in ray.get("state", {}) and item["status"].get("phase") != "Failed",
        restarts=ray.get("restartCount", 0),
        ticket=metadata.get("annotations", {}).get(hosts.TICKET_ANNOTATION, ""),
        gone_by=calendar.timegm(time.strptime(ends, "%Y-%m-%dT%H:%M:%SZ")) if ends else None,
    )


def _pod(item: dict[str, Any], group_label: str) -> Pod:
    metadata, status = item["metadata"], item["status"]
    return Pod(
        name=metadata["name"],
        group=metadata["labels"].get(group_label, ""),
        addresses=tuple(entry["ip"] for entry in status.get("podIPs", [])),
        is_scheduled=bool(item["spec"].get("nodeName")),
        phase=_PHASES[status["phase"]],
        is_ready=any((entry["type"], entry["status"]) == ("Ready", "True") for entry in status.get("conditions", [])),
        is_marked=metadata.get("annotations", {}).get(_COST) == _CHEAPEST,
    )
