"""The conditions of a service, of its HTTPRoute and of its clusters. None of them is final."""

from collections.abc import Iterator
from dataclasses import dataclass

from rayservice.health.waiting import of_queues
from rayservice.model.fields import Document
from rayservice.state.live import LiveRoute
from rayservice.state.observations import Serve, Snapshot
from rayservice.state.record import LEAVING_PHASES, Phase, Strategy

from .view import View

_SUSPENSION = {
    Phase.SUSPENDING: ("SuspendInProgress", "the service is being suspended"),
    Phase.SUSPENDED: ("SuspendComplete", "the service is suspended"),
}


ROUTE_ACCEPTED = "RouteAccepted"

_ROUTE_CONDITIONS = ("Accepted", "ResolvedRefs")
_ROUTE_FIXES = {
    "NotAllowedByListeners": "The listener's allowedRoutes must admit this namespace",
    "NoMatchingListenerHostname": "Make route.hosts agree with the listener's hostname",
    "NoMatchingParent": "Check route.gateway and route.listener",
    "UnsupportedValue": "If the Gateway takes no timeouts, as with GKE's, set route.timeout: gateway",
}


@dataclass(frozen=True)
class Condition:
    holds: bool | None
    """None if that cannot be told."""
    reason: str
    message: str = ""


def of_service(view: View) -> dict[str, Condition]:
    if view.record.phase in _SUSPENSION:
        ready = upgrade = Condition(False, *_SUSPENSION[view.record.phase])
    elif view.record.is_recreating:
        text = f"{view.record.stable} has made room for {view.pending or 'a new generation'}"
        ready, upgrade = Condition(False, "Recreating", text), Condition(True, "Recreating", text)
    elif view.record.active is None:
        text = f"{view.pending} is starting" if view.pending else "no generation has passed the gate"
        ready = upgrade = Condition(False, "Initializing", text)
    else:
        ready, upgrade = _ready(view), _upgrade(view)
    return {"Ready": ready, "UpgradeInProgress": upgrade}


def of_cluster(view: View, generation: str, was_provisioned: bool) -> dict[str, Condition]:
    snapshot, entry = view.snapshot(generation), view.record.generations.get(generation)
    joined = snapshot.nodes and all(snapshot.joined(group.name) >= group.replicas for group in snapshot.groups)
    provisioned = Condition(False, "RayClusterPodsProvisioning", "not all of the declared nodes have joined")
    if was_provisioned or joined or (entry and entry.provisioned):
        provisioned = Condition(True, "AllPodRunningAndReadyFirstTime", "the declared nodes have joined")
    phase = view.record.phase if generation == view.suspended else None
    return {
        "HeadPodReady": _head_ready(snapshot),
        "RayClusterProvisioned": provisioned,
        "ReplicaFailure": _replica_failure(snapshot),
        **({"Queued": _queued(snapshot)} if any(group.queue for group in snapshot.groups) else {}),
        "RayClusterSuspending": _in_phase(phase, Phase.SUSPENDING, "NotSuspending"),
        "RayClusterSuspended": _in_phase(phase, Phase.SUSPENDED, "NotSuspended"),
    }


def of_route(route: LiveRoute) -> Condition:
    """Tells whether the Gateway has accepted the HTTPRoute. That does not show that requests get through."""
    subject = f"HTTPRoute {route.name}"
    if route.error:
        return Condition(None, "RouteUnreadable", f"{subject} cannot be read. {route.error}")
    if not route.content:
        return Condition(False, "RouteNotFound", f"{subject} has been deleted. Run `pulumi up --refresh`")
    found = [item for kind in _ROUTE_CONDITIONS for item in route.conditions if item.type == kind]
    if refusal := next((item for item in found if item.status == "False"), None):
        parts = (
            f"the Gateway refuses {subject}: {refusal.message or refusal.reason}",
            _ROUTE_FIXES.get(refusal.reason),
        )
        return Condition(False, refusal.reason, ". ".join(part.rstrip(".") for part in parts if part))
    if any(item.type == "Accepted" and item.status == "True" for item in found):
        return Condition(True, "Accepted", f"the Gateway has accepted {subject}")
    return Condition(None, "Pending", f"no Gateway has answered for {subject} yet. If that lasts, check route.gateway")


def route_condition(status: Document) -> Document:
    """Returns the route's condition from a service's status, or an empty mapping if the service has no route."""
    return next((item for item in status["conditions"] if item["type"] == ROUTE_ACCEPTED), {})


def _ready(view: View) -> Condition:
    record, active = view.record, view.snapshot(view.record.active)
    if not view.endpoints:
        return Condition(False, "ZeroServeEndpoints", "no ready pod is behind the serve Service")
    sides = [record.stable, None if record.phase in (Phase.GATING, Phase.WARMING) else record.candidate]
    behind = [pod for name in sides for pod in view.snapshot(name).pods if pod.name in view.endpoints]
    if not behind and not record.adopted_selector:
        return Condition(False, "WrongServeEndpoints", f"the serve Service does not lead to {record.active}")
    if active.serve is None:
        # A worker has a proxy only while it has a replica. The head's is ready with none.
        if any(not pod.is_head for pod in behind):
            return Condition(True, "WorkersServing", "the dashboard does not answer, but workers take requests")
        return Condition(None, "DashboardUnavailable", "only the head takes requests, and its dashboard is silent")
    if silent := list(_cannot_answer(active.serve, in_place=record.strategy == Strategy.IN_PLACE)):
        return Condition(False, "ApplicationsUnavailable", "; ".join(silent))
    return Condition(True, "NonZeroServeEndpoints", "the applications can answer")


def _cannot_answer(serve: Serve, in_place: bool) -> Iterator[str]:
    applications = [item for item in serve.applications.values() if item.status != "DELETING"]
    if not applications:
        yield "Serve has no applications"
    for application in applications:
        # Serve lists no deployments while it builds an application, though in place the old replicas go on serving.
        if not application.deployments and not in_place:
            yield f"application {application.name} is {application.status}"
        for item in application.deployments:
            if item.target and not {"RUNNING", "PENDING_MIGRATION"} & set(item.replica_states):
                yield f"{item} has no running replica"


def _upgrade(view: View) -> Condition:
    record = view.record
    if record.phase == Phase.CANARY:
        return Condition(True, "Canary", f"{record.stable} hands a part of its requests to {record.candidate}")
    if record.phase == Phase.ROLLING:
        return Condition(True, "Rolling", f"{record.stable} and {record.candidate} share the traffic")
    if view.pending:
        return Condition(True, "BothActivePendingClustersExist", f"{view.pending} is to replace {record.active}")
    if record.phase in (Phase.SWITCHING, Phase.BAKING):
        return Condition(True, "Baking", f"{record.active} is on trial")
    if record.phase in LEAVING_PHASES:
        return Condition(True, "RollingBack", f"traffic is going back to {record.active}")
    if record.strategy == Strategy.IN_PLACE:
        return Condition(True, "UpdatingInPlace", f"{record.active} is being changed in place")
    return Condition(False, "NoPendingCluster", "no update is under way")


def _head_ready(snapshot: Snapshot) -> Condition:
    head = next((pod for pod in snapshot.pods if pod.is_head), None)
    if head is None:
        return Condition(False, "HeadPodNotFound", "there is no head pod")
    if head.ready:
        return Condition(True, "HeadPodRunningAndReady", f"pod {head.name} is ready")
    if head.is_queued:
        return Condition(False, "Queued", f"pod {head.name} waits in its queue")
    if head.scheduler_message:
        return Condition(False, "Unschedulable", head.scheduler_message)
    if waiting := next((item for item in head.containers if item.waiting_reason), None):
        return Condition(False, waiting.waiting_reason, waiting.waiting_message or f"pod {head.name} is starting")
    return Condition(False, "HeadPodNotReady", f"the proxy in pod {head.name} takes no requests")


def _queued(snapshot: Snapshot) -> Condition:
    if found := [item.text for item in of_queues(snapshot)]:
        return Condition(True, "WaitingInQueue", "; ".join(found))
    return Condition(False, "Admitted", "no pod waits in a queue")


def _replica_failure(snapshot: Snapshot) -> Condition:
    for group in snapshot.groups:
        if group.failure:
            reason = "FailedCreateHeadPod" if group.is_head else "FailedCreateWorkerPod"
            return Condition(True, reason, group.failure)
    return Condition(False, "NoFailure", "no pod was refused")


def _in_phase(phase: Phase | None, wanted: Phase, otherwise: str) -> Condition:
    return Condition(True, *_SUSPENSION[wanted]) if phase == wanted else Condition(False, otherwise)
