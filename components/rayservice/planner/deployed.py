"""What the last run that succeeded was asked for, so that an unattended run can be held to it. A stored format."""

from collections.abc import Collection, Mapping

from pydantic import ValidationError

from rayservice.clients.kube.client import KubeClient
from rayservice.model.errors import RayServiceError
from rayservice.model.fields import Document
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.rollout import Recovery
from rayservice.state.identity import digest
from rayservice.state.names import DEPLOYED_KEY, NOTHING
from rayservice.state.plan import Plan
from rayservice.state.record import Phase, Record
from rayservice.state.stored import Stored

from .planner import PlanResult

HEAL_ONLY_VARIABLE = "RAYSERVICE_HEAL_ONLY"
"""The names of the services that a run may heal, with commas between. When it is set, none may be changed."""
HEAL_REFUSED = "[HealRefused]"
"""Marks a refusal in Pulumi's output, which is all that `rayservice watch` sees of the program."""


class Deployed(Stored):
    digest: str = ""
    recovery: Recovery = Recovery()
    """Lets `rayservice watch` tell that a replacement is due without running the program."""
    route: str | None = None
    """The HTTPRoute's name. The status and `rayservice watch` read no route unless it is named here."""


def deployed_of(service: ResolvedSpec, found: PlanResult, shared: Mapping[str, Document]) -> Deployed:
    """Covers the whole config, and not which generation runs it. The Serve config counts by its digest in the plan."""
    plans = [plan.model_dump(mode="json", exclude={"generation", "serve", "standby"}) for plan in found.plan.releases]
    for plan in plans:
        plan["most"] = plan.pop("max_sizes")  # The stored spelling.
    recovery = service.spec.recovery
    networks = [release.spec.network_policy.model_dump(exclude_defaults=True) for release in service.releases]
    objects = {role: _as_digested(item) for role, item in shared.items()}
    asked = [*plans, objects, recovery.model_dump(mode="json", exclude_none=True), *networks]
    key = found.hash_key if service.secret_texts else None
    route = shared["route"]["metadata"]["name"] if "route" in shared else None
    return Deployed(digest=digest(asked, key), recovery=recovery, route=route)


def _as_digested(item: Document) -> Document:
    """A Service's first selector is no part of the config. Stored digests have the same one for every Service."""
    if item["kind"] == "Secret":  # Its token is drawn anew on each run, and only the first is kept.
        return {**item, "data": {}}
    return {**item, "spec": {**item["spec"], "selector": NOTHING}} if item["kind"] == "Service" else item


def read_deployed(cluster: KubeClient) -> Deployed:
    try:
        return Deployed.model_validate_json(cluster.note(DEPLOYED_KEY)[0])
    except ValidationError:
        return Deployed()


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


def _runs(record: Record, plan: Plan) -> bool:
    if plan.suspend:
        return record.phase in (Phase.SUSPENDING, Phase.SUSPENDED) and record.pending is None
    entry = record.generations.get(record.active or "")
    passed = entry and (entry.identity, entry.serve_digest, entry.sizes)
    return passed == (plan.identity, plan.serve_digest, plan.sizes)
