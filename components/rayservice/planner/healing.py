"""What `rayservice watch` asks: whether a service may have changed, and whether a run would only heal it."""

from collections.abc import Collection

from rayservice.clients.kube.client import KubeClient
from rayservice.clients.kube.gateway import read_route
from rayservice.clients.ray.client import RayClient
from rayservice.model.errors import RayServiceError
from rayservice.state.identity import digest
from rayservice.state.plan import Plan
from rayservice.state.record import Phase, Record

from .deployed import Deployed, read_deployed
from .planner import PlanResult
from .recovery import overdue_for_recovery

HEAL_ONLY_VARIABLE = "RAYSERVICE_HEAL_ONLY"
"""The names of the services that a run may heal, with commas between. When it is set, none may be changed."""
HEAL_REFUSED = "[HealRefused]"
"""Marks a refusal in Pulumi's output, which is all that `rayservice watch` sees of the program."""


def require_healing(cluster: KubeClient, found: PlanResult, wanted: Deployed, watched: Collection[str]) -> None:
    """Raises unless all that the run would do is to bring back a watched service as it was last deployed."""
    last, record = read_deployed(cluster), cluster.record()
    if record is None or not last.digest:
        why = "the cluster has no record of a `pulumi up` of this service that succeeded"
    elif last.digest != wanted.digest:
        why = "the config, the code or a rollOn object differs from what was last deployed"
    elif record.failsafe and record.runner and cluster.find("Deployment", record.failsafe):
        why = "an update is under way, which its failsafe will end"
    elif not _runs(record, found.plan):
        why = "a later `pulumi up`, with another config, has not finished"
    elif found.drift and cluster.service not in watched:
        why = f"this service is not watched, and would be changed too: {found.drift[0].text}"
    else:
        return
    raise RayServiceError(
        f"{HEAL_REFUSED} This run may only heal, but {why}. Nothing was changed. Review it with `pulumi up`."
    )


def fingerprint(cluster: KubeClient, now: float) -> str:
    """Returns a digest that costs far less than a preview, and that changes whenever a preview's result might."""
    record = cluster.record()
    due = record and overdue_for_recovery(cluster, RayClient(cluster), record, read_deployed(cluster).recovery, now)
    route = read_route(cluster)
    return digest([cluster.fingerprint(), due, route and route.content])


def _runs(record: Record, plan: Plan) -> bool:
    if plan.suspend:
        return record.phase in (Phase.SUSPENDING, Phase.SUSPENDED) and record.pending is None
    entry = record.generations.get(record.active or "")
    passed = entry and (entry.identity, entry.serve_digest, entry.sizes)
    return passed == (plan.identity, plan.serve_digest, plan.sizes)
