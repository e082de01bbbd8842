"""A real Kueue on the test cluster: its CRDs, its webhooks and its controller, built from its Go module.

It is there only on request, so that every other test runs with no CRD and no webhook.
"""

import base64
import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from testbed import golang, layout
from testbed.install import DevError, Job, install, locked, tail
from testbed.kubectl import kubectl, start_controller

API_VERSION = "kueue.x-k8s.io/v1beta2"
LOG = layout.DAEMON_LOGS / "kueue.log"

_MODULE = "sigs.k8s.io/kueue@v0.17.8"
_PACKAGE = "sigs.k8s.io/kueue/cmd/kueue"
_NAMESPACE, _SERVICE, _SECRET = "kueue-system", "kueue-webhook-service", "kueue-webhook-server-cert"
_PORT = 9443
_WITH_FINALIZERS = ("workloads", "localqueues", "clusterqueues", "resourceflavors")
_CONVERTED = ("workloads", "localqueues", "clusterqueues", "cohorts", "multikueueclusters")
_START_SECONDS = 120


def ensure() -> Path:
    """Return the folder of the program and its manifests. The first call must come from outside the cluster."""
    return install(layout.TOOLS / "kueue", _MODULE, "building Kueue", _build)


def _build(job: Job) -> None:
    go, module = golang.new_module(job, "kueue")
    job.run(go, "get", "-tool", f"{_PACKAGE}@{_MODULE.partition('@')[2]}", cwd=module, env=golang.ENV)
    flags = ("-mod=mod", "-gcflags=all=-N -l -dwarf=false", "-gcflags=std=-dwarf=false", "-ldflags=-s -w")
    job.run(go, "build", *flags, "-o", job.target / "kueue", _PACKAGE, cwd=module, env=golang.ENV)
    cache = subprocess.run([go, "env", "GOMODCACHE"], capture_output=True, text=True, check=True).stdout.strip()
    components = Path(cache) / _MODULE / "config/components"
    (job.target / "crds").mkdir()
    for file in (components / "crd/bases").iterdir():
        shutil.copyfile(file, job.target / "crds" / file.name)
    shutil.copyfile(components / "webhook/manifests.yaml", job.target / "webhooks.yaml")


@contextmanager
def running(namespace: str) -> Iterator[None]:
    """Run Kueue for the pods of one namespace, and then remove all of it. The caller must be inside `./dev run`."""
    folder = ensure()
    crds = f"--filename={folder / 'crds'}"
    with locked("kueue", "running Kueue"), ExitStack() as cleanup:
        certificates = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        cleanup.callback(kubectl, "delete", "--ignore-not-found", "--timeout=60s", crds)
        kubectl("apply", "--server-side", "--force-conflicts", crds)
        kubectl("wait", "--for=condition=Established", "--timeout=120s", crds)
        cleanup.callback(_drop_finalizers)
        conversion = {"clientConfig": _client("/convert"), "conversionReviewVersions": ["v1"]}
        patch = json.dumps({"spec": {"conversion": {"strategy": "Webhook", "webhook": conversion}}})
        for plural in _CONVERTED:
            kubectl("patch", "crd", f"{plural}.kueue.x-k8s.io", "--type=merge", f"--patch={patch}")
        kubectl("apply", "--filename=-", stdin=_listed({"apiVersion": "v1", "kind": "Namespace", **_named(_NAMESPACE)}))
        objects = _listed(*_service_and_secret(), *_webhooks(folder, namespace))
        cleanup.callback(kubectl, "delete", "--ignore-not-found", "--filename=-", stdin=objects)
        kubectl("apply", "--filename=-", stdin=objects)
        (certificates / "config.yaml").write_text(json.dumps(_config(certificates)))
        flags = (f"--config={certificates / 'config.yaml'}", "--zap-log-level=2")
        process = start_controller(cleanup, LOG, folder / "kueue", *flags)
        _wait(process, lambda: _mount_certificates(certificates))
        flavor = _listed({"apiVersion": API_VERSION, "kind": "ResourceFlavor", **_named("any")})
        _wait(process, lambda: kubectl("apply", "--filename=-", stdin=flavor))
        yield


def set_queue(namespace: str, name: str, quota: dict[str, str]) -> None:
    """Make a LocalQueue with a ClusterQueue of its own, or change its quota."""
    flavor = {"name": "any", "resources": [{"name": key, "nominalQuota": amount} for key, amount in quota.items()]}
    spec = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": list(quota), "flavors": [flavor]}]}
    shared = {"apiVersion": API_VERSION, "kind": "ClusterQueue", **_named(name), "spec": spec}
    local = {"apiVersion": API_VERSION, "kind": "LocalQueue", **_named(name, namespace), "spec": {"clusterQueue": name}}
    kubectl("apply", "--filename=-", stdin=_listed(shared, local))


def _config(certificates: Path) -> dict[str, Any]:
    return {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": _NAMESPACE,
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": layout.NODE_ADDRESS, "port": _PORT, "certDir": str(certificates)},
        "leaderElection": {"leaderElect": False},
        "integrations": {"frameworks": ["pod", "deployment", "statefulset"]},
        "featureGates": {"VisibilityOnDemand": False},
    }


def _service_and_secret() -> list[dict[str, Any]]:
    """The controller runs beside the kubelet, so its Service has no selector."""
    addresses = {
        "addressType": "IPv6" if layout.IPV6 else "IPv4",
        "endpoints": [{"addresses": [layout.NODE_ADDRESS]}],
        "ports": [{"name": "", "port": _PORT}],
        "metadata": {"name": _SERVICE, "namespace": _NAMESPACE, "labels": {"kubernetes.io/service-name": _SERVICE}},
    }
    return [
        {"apiVersion": "v1", "kind": "Secret", **_named(_SECRET, _NAMESPACE)},
        {"apiVersion": "v1", "kind": "Service", **_named(_SERVICE, _NAMESPACE), "spec": {"ports": [{"port": 443}]}},
        {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", **addresses},
    ]


def _webhooks(folder: Path, namespace: str) -> Iterator[dict[str, Any]]:
    """They see one namespace, so that a Kueue which was killed blocks no other."""
    text = kubectl("create", "--dry-run=client", "--output=json", f"--filename={folder / 'webhooks.yaml'}").strip()
    while text:
        item, end = json.JSONDecoder().raw_decode(text)
        text = text[end:].strip()
        for webhook in item["webhooks"]:
            webhook["clientConfig"] = _client(webhook["clientConfig"]["service"]["path"])
            webhook["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
        yield {**item, **_named(f"kueue-{item['metadata']['name']}")}


def _mount_certificates(folder: Path) -> bool:
    """Does a kubelet's part: Kueue writes its certificate to a Secret, and then waits for the files."""
    data = json.loads(kubectl("get", "secret", _SECRET, "-n", _NAMESPACE, "--output=json")).get("data", {})
    for name in sorted(data, reverse=True):
        (folder / name).write_bytes(base64.b64decode(data[name]))
    return bool(data)


def _drop_finalizers() -> None:
    for plural in _CONVERTED:
        patch = '--patch={"spec": {"conversion": {"strategy": "None", "webhook": null}}}'
        kubectl("patch", "crd", f"{plural}.kueue.x-k8s.io", "--type=merge", patch)
    for plural in _WITH_FINALIZERS:
        kind = f"{plural}.kueue.x-k8s.io"
        for item in json.loads(kubectl("get", kind, "--all-namespaces", "--output=json"))["items"]:
            place = (item["metadata"]["name"], "-n", item["metadata"].get("namespace", "default"))
            with suppress(DevError):  # It has gone meanwhile.
                kubectl("patch", kind, *place, "--type=merge", '--patch={"metadata": {"finalizers": null}}')


def _wait(process: subprocess.Popen[bytes], attempt: Callable[[], object]) -> None:
    deadline, trouble = time.monotonic() + _START_SECONDS, ""
    while process.poll() is None and time.monotonic() < deadline:
        try:
            if attempt():
                return
        except DevError as error:
            trouble = str(error)
        time.sleep(1)
    raise DevError(f"Kueue did not start. {trouble}\n{tail(LOG)}")


def _client(path: str) -> dict[str, Any]:
    return {"service": {"name": _SERVICE, "namespace": _NAMESPACE, "path": path}}


def _named(name: str, namespace: str | None = None) -> dict[str, Any]:
    return {"metadata": {"name": name, **({"namespace": namespace} if namespace else {})}}


def _listed(*items: dict[str, Any]) -> str:
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
