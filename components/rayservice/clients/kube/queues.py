"""Asking a batch scheduler whether it is installed, and why it holds a pod back."""

from collections.abc import Iterator, Sequence

from rayservice.model.fields import Document
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.scheduling import KUEUE, SCHEDULERS
from rayservice.pod import kueue
from rayservice.state import names
from rayservice.state.errors import Refused
from rayservice.state.observations import Pod

from .api import MERGE_PATCH, Api

_GANG_LABEL = "kueue.x-k8s.io/pod-group-name"
_FORBIDDEN, _NOT_FOUND, _INVALID = 403, 404, 422
_NO_RIGHT = "to see why, let the deployer list workloads.kueue.x-k8s.io"


def lacks_kueue(api: Api, service: ResolvedSpec) -> bool:
    """Whether the config names Kueue and the cluster has none, in which case the pods would run outside any quota."""
    given = service.spec.scheduling
    return given is not None and given.scheduler == KUEUE and _is_missing(api, kueue.API)


def missing_pod_group(api: Api, service: ResolvedSpec) -> str | None:
    """Says so if the service needs a kind of PodGroup that the cluster lacks."""
    given = service.spec.scheduling
    if given is None or not service.multi_host_groups or not (scheduler := SCHEDULERS[given.scheduler]).pod_group:
        return None
    version = names.ALL_API_VERSIONS[scheduler.pod_group]
    if not _is_missing(api, f"/apis/{version}"):
        return None
    return (
        f"scheduling.scheduler: the cluster at {api.server} has no PodGroup of {version}. Nothing was changed. "
        f"Install {scheduler.title}, or name the scheduler that the cluster has."
    )


def reasons(api: Api, namespace: str, pods: Sequence[Pod]) -> dict[str, str]:
    """Returns why each queued pod waits, or "" while that is not known. Only Kueue does not say it on the pod."""
    found = {pod.name: pod.scheduler_message for pod in pods if not pod.queue.startswith(f"{KUEUE}/")}
    if gated := [pod for pod in pods if pod.name not in found]:
        try:
            workloads = api.get(_workloads_path(api, namespace))["items"]
        except Refused as error:
            return found | dict.fromkeys((pod.name for pod in gated), _NO_RIGHT if error.status == _FORBIDDEN else "")
        for pod in gated:
            found[pod.name] = next((text for item in workloads if _holds(item, pod) for text in _why(item)), "")
    return found


def withdraw(api: Api, namespace: str, replica: str) -> None:
    """Takes a gang with no pods out of Kueue's queue, unless there is no Kueue or it has just got its quota."""
    try:
        path = _workloads_path(api, namespace)
        for name in kueue.waiting(api.get(path)["items"], replica):
            api.write("PATCH", f"{path}/{name}", kueue.WITHDRAWAL, MERGE_PATCH)
    except Refused as error:
        if error.status not in (_NOT_FOUND, _INVALID):
            raise


def _is_missing(api: Api, path: str) -> bool:
    try:
        return api.get(path) is None
    except Refused as error:
        return error.status == _NOT_FOUND


def _workloads_path(api: Api, namespace: str) -> str:
    if (discovery := api.get(kueue.API)) is None:
        raise Refused(_NOT_FOUND, "The cluster has no Kueue.")
    return kueue.workloads_path(discovery, namespace)


def _holds(workload: Document, pod: Pod) -> bool:
    metadata = workload["metadata"]
    owners = {(owner["kind"], owner["name"]) for owner in metadata.get("ownerReferences", ())}
    return metadata["name"] == pod.labels.get(_GANG_LABEL) or bool(
        owners & {("Pod", pod.name), ("StatefulSet", pod.replica)}
    )


def _why(workload: Document) -> Iterator[str]:
    status = workload.get("status", {})
    for condition in status.get("conditions") or ():
        if (condition["type"], condition["status"]) == ("QuotaReserved", "False"):
            yield condition.get("message", "")
    for check in status.get("admissionChecks") or ():
        if check.get("state") != "Ready":
            yield f"admission check {check['name']} is {check.get('state')}. {check.get('message', '')}".strip()
