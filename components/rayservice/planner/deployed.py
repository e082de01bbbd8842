"""What the last run that succeeded was asked for, so that an unattended run can be held to it. A stored format."""

from collections.abc import Mapping
from dataclasses import replace

from pydantic import ValidationError

from rayservice.clients.kube.client import KubeClient
from rayservice.model.balancers import NLB_TARGET_TYPE, has_default_ip_targets
from rayservice.model.fields import Document
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.rollout import Recovery
from rayservice.state.identity import digest
from rayservice.state.names import DEPLOYED_KEY, NOTHING
from rayservice.state.plan import Plan
from rayservice.state.stored import Stored

from .planner import PlanResult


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


def with_deployed_timings(
    cluster: KubeClient, service: ResolvedSpec, found: PlanResult, shared: Mapping[str, Document]
) -> PlanResult:
    """Returns the plan that 063d03c would make, if that is what was last deployed, and otherwise `found`.

    That keeps corrected defaults out of the plan until the config next changes, so that an upgrade runs nothing.
    """
    if not has_default_ip_targets(service.spec):
        return found
    plan = _for_instance_targets(found.plan, service)
    if plan.standby and service.standby:
        plan = plan.model_copy(update={"standby": _for_instance_targets(plan.standby, service.standby)})
    earlier = replace(found, plan=plan)
    is_deployed = deployed_of(service, earlier, shared).digest == read_deployed(cluster).digest
    return earlier if is_deployed else found


def _for_instance_targets(plan: Plan, release: ResolvedSpec) -> Plan:
    given = release.spec.service
    annotated = given.model_copy(update={"annotations": {**given.annotations, NLB_TARGET_TYPE: "instance"}})
    earlier = replace(release, spec=release.spec.model_copy(update={"service": annotated}))
    settings = plan.settings.model_copy(update={"overlap": earlier.overlap, "min_drain": earlier.min_drain})
    return plan.model_copy(update={"settings": settings})
