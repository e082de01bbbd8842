"""The scaler's reads and writes in Kubernetes, which are all that its Role allows."""

from __future__ import annotations

import http.client
import json
import os
import ssl
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

from .. import protocol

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


class Size(NamedTuple):
    replicas: int
    bounds: tuple[int, int] | None
    """None if the group is not the scaler's to change."""
    version: str


class Kubernetes:
    def __init__(self, settings: dict[str, Any], account: Path = _ACCOUNT) -> None:
        self._settings, self._account = settings, account
        self._pods = f"/api/v1/namespaces/{settings['namespace']}/pods"
        self._tls = ssl.create_default_context(cafile=account / "ca.crt")
        # Python 3.13 turned this on, and the authorities of older clusters do not meet it.
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT

    def size(self, group: str) -> Size:
        item = self._call("GET", self._deployment(group))
        written = protocol.parse_bounds(item["metadata"].get("annotations", {}))
        bounds = written if written and written[0] < written[1] else None
        return Size(item["spec"]["replicas"], bounds, item["metadata"]["resourceVersion"])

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
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
            with closing(http.client.HTTPSConnection(host, port, timeout=_TIMEOUT, context=self._tls)) as api:
                api.request(method, path, None if patch is None else json.dumps(patch), headers)
                response = api.getresponse()
                answer = json.load(response)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise ApiError(f"Kubernetes does not answer: {error}") from None
        if response.status != 200:
            raise ApiError(f"Kubernetes answers {response.status}: {answer.get('message')}")
        return answer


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
