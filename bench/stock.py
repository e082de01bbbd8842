"""The baseline: a blue-green switch of stock Ray pods, with none of our code in them and no Pulumi.

Its pods run a plain `ray start`, so it stays put when ours start faster. It has no check but readiness, and no drain.
"""

import json
import time
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rayservice.model.fields import Document
from rayservice.state import names
from testbed.layout import host_port
from tests.stack.harness import Stack, wait_for

from .timeline import Timeline
from .workbench import empty_stack

_POLL = 0.2
_TIMEOUT = 120
_GCS, _SERVE, _DASHBOARD = 6379, 8000, 8265
_SERVICE = "shop-serve-svc"
_VARIABLES = {"PYTHONPATH": "/code", "RAY_AUTH_MODE": "disabled"}


class Stock:
    def __init__(self, stack: Stack, timeline: Timeline) -> None:
        self.stack, self.timeline = stack, timeline
        stack.create(_service(_SERVICE, _SERVE, {names.GENERATION_LABEL: ""}))

    def switch_to(self, config: Document) -> float:
        """Starts a cluster for the config, and moves the Service to it. Returns when the clock started."""
        generation = f"shop-{uuid.uuid4().hex[:8]}"
        items, began = _objects(self.stack, generation, config), time.time()
        self.stack.create({"apiVersion": "v1", "kind": "List", "items": items})
        head = self.timeline.wait(generation, lambda moments: bool(moments.head_address), "running").head_address
        url = f"http://{host_port(head, _DASHBOARD)}/api/serve/applications/"
        wait_for(lambda: _call(url, "PUT", config["serve"]) is not None, "Serve to take its config", _TIMEOUT, _POLL)
        pods = sum(item["spec"]["replicas"] for item in items if item["kind"] == "Deployment")
        self.timeline.wait(generation, lambda moments: len(moments.ready) == pods, "Ready")
        wait_for(lambda: _is_running(url), "the application to run", _TIMEOUT, _POLL)
        patch = {"spec": {"selector": {names.GENERATION_LABEL: generation}}}
        self.stack.kubectl("patch", "service", _SERVICE, "--patch", json.dumps(patch))
        return began

    def delete(self, generation: str) -> None:
        self.stack.kubectl("delete", "deployments,services,configmaps", f"-l{names.GENERATION_LABEL}={generation}")
        self.timeline.wait(generation, lambda moments: moments.is_gone, "gone")


@contextmanager
def empty_stock() -> Iterator[Stock]:
    with empty_stack() as stack, Timeline(stack.namespace) as timeline:
        yield Stock(stack, timeline)


def _objects(stack: Stack, generation: str, config: Document) -> list[Document]:
    """One cluster, with the image, code, sizes, variables and flags that the config gives ours."""
    labels, workers = {names.GENERATION_LABEL: generation}, config.get("workers", {}).get("cpu")
    head = f"{generation}-head"
    start = "exec ray start --block " + " ".join(f"--{key}={value}" for key, value in config["rayStartParams"].items())
    code = {path.name: path.read_text() for path in (stack.folder / config["code"]).glob("*.py")}
    found = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": generation, "labels": labels}, "data": code},
        _service(
            head, _GCS, {**labels, names.NODE_TYPE_LABEL: "head"}, clusterIP="None", publishNotReadyAddresses=True
        ),
        _deployment(
            generation, "head", config, f"{start} --head --dashboard-host=0.0.0.0 --num-cpus={int(not workers)}"
        ),
    ]
    if workers:
        wait = f"until (: </dev/tcp/{head}/{_GCS}) 2>/dev/null; do sleep {_POLL}; done"
        script = f"{wait}; {start} --address={head}:{_GCS} --num-cpus=1"
        found.append(_deployment(generation, "worker", config, script))
    return found


def _service(name: str, port: int, selector: dict[str, str], **spec: object) -> Document:
    metadata = {"name": name, "labels": {} if name == _SERVICE else selector}
    spec |= {"selector": selector, "ports": [{"port": port}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def _deployment(generation: str, node_type: str, config: Document, script: str) -> Document:
    labels = {names.GENERATION_LABEL: generation, names.NODE_TYPE_LABEL: node_type}
    group = config["head"] if node_type == "head" else config["workers"]["cpu"]
    container = {
        "name": "ray",
        "image": config["image"],
        "command": ["bash", "-c", script],
        "env": [{"name": name, "value": value} for name, value in {**config["env"], **_VARIABLES}.items()],
        "resources": {"requests": {"cpu": group["cpu"]}, "limits": {"memory": group["memory"]}},
        "readinessProbe": {"httpGet": {"path": "/-/healthz", "port": _SERVE}, "periodSeconds": 1, "timeoutSeconds": 10},
        "volumeMounts": [{"name": "code", "mountPath": "/code"}, {"name": "shm", "mountPath": "/dev/shm"}],
    }
    volumes = [{"name": "code", "configMap": {"name": generation}}, {"name": "shm", "emptyDir": {"medium": "Memory"}}]
    pod = {"containers": [container], "volumes": volumes, "terminationGracePeriodSeconds": 1}
    spec = {
        "replicas": group.get("replicas", 1),
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    metadata = {"name": f"{generation}-{node_type}", "labels": labels}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}


def _call(url: str, method: str, body: Document | None = None) -> bytes | None:
    """Returns None while the dashboard is not ready."""
    data, headers = json.dumps(body).encode() if body else None, {"Content-Type": "application/json"}
    with suppress(OSError), urllib.request.urlopen(urllib.request.Request(url, data, headers, method=method)) as reply:
        return bytes(reply.read())
    return None


def _is_running(url: str) -> bool:
    applications = json.loads(_call(url, "GET") or "{}").get("applications", {})
    return {item["status"] for item in applications.values()} == {"RUNNING"}
