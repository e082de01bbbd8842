"""A RayService as a whole: its metadata, and how it is updated."""

import re
from collections.abc import Collection
from typing import Any

from rayservice.config.schema import kubernetes
from rayservice.config.schema.walk import Walk
from rayservice.model.errors import KeyPath
from rayservice.model.fields import RAY_VERSION, Document
from rayservice.model.units import MAX_DURATION
from rayservice.model.unknown import UNKNOWN
from rayservice.model.versions import number_in_tag

from .access import convert_auth, convert_fault_tolerance
from .autoscaler import convert_autoscaler
from .conversion import ANNOTATIONS, CLUSTER, SPEC, Conversion
from .files import KIND
from .format import ROOT, TABLE
from .groups import convert_groups
from .network import convert_network_policy
from .routing import convert_dashboard_ingress, convert_services
from .scheduling import convert_scheduling
from .serve import convert_serve

_OPERATOR = "ray.io/kuberay-operator"
# On our objects these would have another tool claim, prune or queue them.
_OTHERS_LABELS = (
    *("app.kubernetes.io/managed-by", "app.kubernetes.io/instance", "helm.sh/", "argocd.argoproj.io/", "ray.io/"),
    *("kustomize.toolkit.fluxcd.io/", "helm.toolkit.fluxcd.io/", "kueue.x-k8s.io/"),
)
_BOOKKEEPING = (
    *("kubectl.kubernetes.io/last-applied-configuration", "ray.io/hash-without-replicas-and-workers-to-delete"),
    *("ray.io/num-worker-groups", "ray.io/kuberay-version", "ray.io/upgrade-strategy-recreate-hash"),
)
_THRESHOLDS = {
    "serviceUnhealthySecondThreshold": "applicationsUnhealthyAfter",
    "deploymentUnhealthySecondThreshold": "dashboardUnhealthyAfter",
}
_WITHOUT_GATEWAY = {
    "gatewayClassName": "no Gateway is made. Attach to one of yours with route, or use the serve Service. Remove it",
}
_NOT_HONOURED = {
    "historyServerOptions": "no log collector is added. Add its container to each group's template",
    "upgradeStrategy": "this is for a standalone RayCluster, and has no effect. Remove it",
}


def convert(manifest: Any, allowed: Collection[str] = (), as_earlier: bool = False) -> Conversion:
    hints = dict.fromkeys(kubernetes.TABLE, "If your Kubernetes has it, list it in allowKeys.")
    walk = Walk(TABLE, allowed=allowed, hints=hints)
    checked = walk.conform(manifest, ROOT) or {}
    result = Conversion(problems=walk.problems, is_partial=bool(walk.unknown_paths), as_earlier=as_earlier)
    if result.is_partial:
        return result
    if checked.get("kind", KIND) not in (KIND, UNKNOWN):
        result.refuse(("kind",), f"expected {KIND}", checked["kind"])
    metadata, spec = checked.get("metadata", {}), checked.get("spec", {})
    cluster = spec.get("rayClusterConfig", {})
    # Each step takes the annotations, variables and ports that it honours out of the manifest.
    annotations = {key: value for key, value in metadata.get("annotations", {}).items() if key not in _BOOKKEEPING}

    _metadata(result, metadata)
    convert_serve(result, spec)
    convert_auth(result, cluster)
    convert_fault_tolerance(result, cluster, annotations)
    convert_services(result, spec)
    convert_network_policy(result, cluster)
    convert_autoscaler(result, cluster)
    convert_groups(result, cluster)
    result.set(("podSecurity",), "image", CLUSTER)
    _ray_version(result, cluster.get("rayVersion"))
    _updates(result, spec, annotations)
    _cluster(result, spec, cluster)
    convert_dashboard_ingress(result, cluster.get("headGroupSpec", {}), annotations)
    return result


def _metadata(result: Conversion, metadata: Document) -> None:
    for key in ("name", "namespace"):
        result.set((key,), metadata.get(key), ("metadata", key))
    result.warn_of(metadata, ("metadata",), {"generateName": "names are not generated. Set metadata.name"})
    labels = dict(metadata.get("labels", {}))
    convert_scheduling(result, labels)
    for key, value in labels.items():
        origin: KeyPath = ("metadata", "labels", key)
        if key == "ray.io/priority-class-name":
            result.warn(origin, "has no effect. Set priorityClassName in each group's template")
        elif key.startswith(_OTHERS_LABELS):
            result.warn(origin, "is not copied, or the tool that reads it would manage these objects. Remove it")
        else:
            result.config.setdefault("labels", {})[key] = value
    result.origins["labels",] = ("metadata", "labels")


def _ray_version(result: Conversion, given: str | None) -> None:
    """Sets rayVersion unless it only repeats the image's tag, so that a new image needs no second edit."""
    origin = (*CLUSTER, "rayVersion")
    tagged = number_in_tag(result.config.get("image", ""))
    version = f"{given}.0" if given and re.fullmatch(r"[0-9]+\.[0-9]+", given) else given
    if version and not re.fullmatch(RAY_VERSION, version):
        result.warn(origin, "is not a version, and the image's own is used. Remove it")
        version = None
    result.set(("rayVersion",), None if version == tagged else version, origin)


def _updates(result: Conversion, spec: Document, annotations: dict[str, str]) -> None:
    strategy, origin = spec.get("upgradeStrategy", {}), (*SPEC, "upgradeStrategy")
    if strategy.get("type") == "None":
        result.set(("rollout", "serveUpdates"), "in-place", (*origin, "type"))
        result.warn((*origin, "type"), "Serve's config changes in place, but a change of the cluster makes a new one")
    if strategy.get("type") == "NewClusterWithIncrementalUpgrade":
        result.set(("rollout", "strategy"), "rolling", (*origin, "type"))
        _steps(result, strategy.get("clusterUpgradeOptions", {}), (*origin, "clusterUpgradeOptions"))
    else:
        result.warn_of(strategy, origin, {"clusterUpgradeOptions": "only an incremental upgrade reads it. Remove it"})
    delay = "rayClusterDeletionDelaySeconds"
    result.set(("rollout", "bake"), f"{spec[delay]}s" if delay in spec else None, (*SPEC, delay))
    timeout = "ray.io/initializing-timeout"
    result.set(("rollout", "readyTimeout"), annotations.pop(timeout, None), (*ANNOTATIONS, timeout))
    for key, ours in _THRESHOLDS.items():
        if key in spec:
            result.set(("recovery", ours), f"{spec[key]}s", (*SPEC, key))
            effect = "`pulumi up` and `rayservice watch` replace a cluster that has been unhealthy for this long"
            result.warn(
                (*SPEC, key), f"KubeRay ignores this. Here it is recovery.{ours}: {effect}. Remove it to opt out"
            )


def _steps(result: Conversion, options: Document, origin: KeyPath) -> None:
    percent = options.get("maxSurgePercent", 100)
    if not 1 <= percent <= 100:
        result.refuse((*origin, "maxSurgePercent"), "expected a percentage from 1 to 100", percent)
    else:
        result.set(("rollout", "maxSurge"), f"{percent}%", (*origin, "maxSurgePercent"))
    result.warn_of(options, origin, _WITHOUT_GATEWAY)
    _canary(result, options, origin, percent)


def _canary(result: Conversion, options: Document, origin: KeyPath, surge: int) -> None:
    """Takes KubeRay's timed weights as far as the surge can carry them. As there, a step waits for no traffic."""
    size, seconds = options.get("stepSizePercent"), options.get("intervalSeconds")
    if not (size and seconds and size <= min(surge, 99) and seconds <= MAX_DURATION):
        unused = "makes no canary step: that needs intervalSeconds, and a stepSizePercent within maxSurgePercent"
        return result.warn_of(options, origin, dict.fromkeys(("stepSizePercent", "intervalSeconds"), unused))
    weights = range(size, min(surge, 99) + 1, size)
    steps = [{"weight": f"{weight}%", "for": f"{seconds}s", "minRequests": 0} for weight in weights]
    result.set(("rollout", "canary"), steps, (*origin, "stepSizePercent"))
    effect = f"an update first gives the new generation {size}% of the requests, and more every {seconds}s"
    return result.warn((*origin, "stepSizePercent"), f"becomes rollout.canary: {effect}. `canary: []` turns that off")


def _cluster(result: Conversion, spec: Document, cluster: Document) -> None:
    result.warn_of(cluster, CLUSTER, _NOT_HONOURED)
    if cluster.get("tlsOptions", {}).get("enabled"):
        result.set(("tls",), True, (*CLUSTER, "tlsOptions", "enabled"))
    for origin, section in ((SPEC, spec), (CLUSTER, cluster)):
        if section.get("suspend"):
            result.set(("suspend",), True, (*origin, "suspend"))
        if section.get("managedBy", _OPERATOR) != _OPERATOR:
            result.warn((*origin, "managedBy"), "Pulumi manages this service, in the provider's cluster. Remove it")
