"""What is checked before a service's children are declared: clashing names, missing CRDs and missing schedulers."""

import asyncio
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import pulumi

from rayservice.clients.kube.access import require_access
from rayservice.clients.kube.client import KubeClient
from rayservice.clients.kube.credentials import Connection
from rayservice.clients.kube.queues import lacks_kueue, missing_pod_group
from rayservice.model.errors import RayServiceError
from rayservice.model.fields import Document
from rayservice.model.ports import AGENT_METRICS_PORT_NAME
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.unknown import UNKNOWN
from rayservice.state import names
from rayservice.state.errors import ClusterError, Refused

_NO_OPERATOR = "Install the Prometheus Operator's CRDs, or set this to false."
_NO_GATEWAY_API = "Install Gateway API's CRDs, 1.2 or later, or use ingress in place of route."
_NEED_A_CRD = {
    "HTTPRoute": ("route", _NO_GATEWAY_API),
    "PodMonitor": ("monitoring.podMonitor", _NO_OPERATOR),
    "PrometheusRule": ("monitoring.alerts", _NO_OPERATOR),
}
"""By kind: the config key that asks for it, and what to do if the cluster lacks it."""
_NO_KUEUE = "scheduling: the cluster has no Kueue, so the pods wait in no queue. Install it, or remove scheduling."

_FORBIDDEN, _NOT_FOUND = 403, 404

_claims: WeakKeyDictionary[pulumi.Resource, dict[tuple[object, str], str]] = WeakKeyDictionary()
"""By the stack's root resource, since one process may run many programs."""


def claim(cluster: Connection | pulumi.ProviderResource | None, urn: str, objects: Iterable[Document]) -> None:
    """Raises if another component has claimed one of these objects in the same cluster.

    On a first update the cluster cannot show such a clash. Where the cluster is not known, its provider stands for it.
    """
    root = pulumi.runtime.get_root_resource()
    owners = _claims.setdefault(root, {}) if root else {}
    for item in sorted(objects, key=lambda item: item["kind"] != "Service"):
        what = f"{item['kind']} {item['metadata']['namespace']}/{item['metadata']['name']}"
        if UNKNOWN not in what and (owner := owners.setdefault((cluster, what), urn)) != urn:
            raise RayServiceError(
                f"RayService {owner.rpartition('::')[2]} has the {what} too. "
                "Give one of them another name, service.name or namespace."
            )


@contextmanager
def only_a_warning_in_preview(component: pulumi.Resource) -> Iterator[None]:
    try:
        yield
    except ClusterError as error:
        if not pulumi.runtime.is_dry_run():
            raise
        pulumi.log.warn(str(error), component)


async def require_scheduler(component: pulumi.Resource, cluster: KubeClient, service: ResolvedSpec) -> None:
    """A preview only warns, since the same update may install the scheduler."""
    for release in service.releases:
        if await asyncio.to_thread(lacks_kueue, cluster.api, release):
            pulumi.log.warn(_NO_KUEUE, component)
        if missing := await asyncio.to_thread(missing_pod_group, cluster.api, release):
            with only_a_warning_in_preview(component):
                raise ClusterError(missing)


async def readable_objects(
    component: pulumi.Resource, cluster: KubeClient, objects: Iterable[Document]
) -> list[Document]:
    """Raises for an object that cannot be read. A preview only warns, since the same update may install its CRD."""
    readable = []
    for item in objects:
        with only_a_warning_in_preview(component):
            if item["kind"] in _NEED_A_CRD:
                await asyncio.to_thread(_require_kind, cluster, item, *_NEED_A_CRD[item["kind"]])
            readable.append(item)
    return readable


async def warn_of_unscraped_pods(
    component: pulumi.Resource, cluster: KubeClient, service: ResolvedSpec, generations: Collection[str]
) -> None:
    if service.spec.monitoring is None:
        return
    pods = await asyncio.to_thread(cluster.pods, {names.SERVICE_LABEL: cluster.service})
    old = {pod.generation for pod in pods if AGENT_METRICS_PORT_NAME not in pod.ports}
    for generation in sorted(old.intersection(generations)):
        text = (
            f"monitoring: the pods of {generation} were made by an earlier release of this package, and export no "
            "metrics. The next generation will. To make one now, change `epoch`."
        )
        pulumi.log.warn(text, component)


def _require_kind(cluster: KubeClient, item: Document, key: str, advice: str) -> None:
    """Raises unless the cluster has the CRD of `item`, which the config's `key` asks for, and it may be read."""
    kind = item["kind"]
    try:
        cluster.get(kind, item["metadata"]["name"])
    except Refused as error:
        if error.status == _FORBIDDEN:
            require_access(cluster.api, cluster.namespace, [item])  # It names every verb that is missing.
        if error.status != _NOT_FOUND:
            raise
        raise ClusterError(
            f"{key}: the cluster at {cluster.server} has no {kind} of {item['apiVersion']}. Nothing was changed. "
            f"{advice}"
        ) from None
