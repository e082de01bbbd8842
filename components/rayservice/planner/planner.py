"""Before anything changes: which generation the config means, and what has drifted."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from rayservice.clients.kube.client import KubeClient
from rayservice.clients.ray.client import RayClient
from rayservice.health import drift
from rayservice.health.drift import Drift, DriftReason
from rayservice.health.reconcile import reconcile
from rayservice.model.errors import RayServiceError
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.serve import uses_tls
from rayservice.pod import protocol
from rayservice.state import names
from rayservice.state.canary import Skip, steps_of, why_not_split
from rayservice.state.generation import Runtime
from rayservice.state.identity import identity_of
from rayservice.state.live import Live
from rayservice.state.observations import LiveObject
from rayservice.state.plan import Plan, plan_of
from rayservice.state.record import Record, Strategy

from .choice import Chooser, new_name
from .recovery import overdue_for_recovery


@dataclass(frozen=True)
class PlanResult:
    plan: Plan
    hash_key: bytes = field(repr=False)
    existing: frozenset[str] = frozenset()
    """The objects that are there already, as `Kind/name`."""
    drift: tuple[Drift, ...] = ()
    """Why the rollout must run even if the plan is that of the last run."""
    recovery: bool = False
    """The plan replaces a generation that has been unhealthy for too long."""
    has_downtime: bool = False
    replaces_format_1: bool = False
    """The generation that will be replaced was deployed by a release whose updates behaved otherwise."""
    cannot_split: Skip | None = None
    """Why the stable generation cannot hand requests to the canary or the standby that the plan has."""
    is_key_new: bool = False
    """No Secret holds `hash_key` yet, so the next run will draw another."""
    record: Record = field(default_factory=Record)
    """As corrected from the live objects."""
    live: Live = field(default_factory=Live)
    references: dict[str, str] = field(default_factory=dict)
    """A keyed digest of each `rollOn` object."""


def make_plan_offline(service: ResolvedSpec, namespace: str, owner: str) -> PlanResult:
    """For a preview that has no cluster to look at."""
    key, plans = secrets.token_bytes(32), list[Plan]()
    for release in service.releases:
        identity = identity_of(release, key, dict.fromkeys(release.spec.roll_on))
        name = new_name(release, namespace, identity, [plan.generation for plan in plans])
        plans.append(plan_of(release, owner, name, identity, key))
    return PlanResult(_joined(plans), key, is_key_new=True)


def make_plan(
    cluster: KubeClient,
    ray: RayClient,
    service: ResolvedSpec,
    owner: str,
    shared: Collection[tuple[str, str]],
    now: float,
) -> PlanResult:
    """`shared` has the kind and name of each object that is the service's and no generation's."""
    live = cluster.live()
    labelled = {(item.kind, item.name): item for item in live.objects}
    existing = [item for key in shared if (item := labelled.get(key) or cluster.find(*key))]
    unlisted = [item for item in existing if item.kind not in names.API_VERSIONS]
    live = replace(live, objects=[*live.objects, *unlisted])
    if not service.spec.service.adopt:
        _refuse_foreign(existing, owner, cluster.namespace)
    stored = cluster.record() or Record()
    record = reconcile(stored, live)
    stored_key = _hash_key(cluster, record, live)
    key = stored_key or secrets.token_bytes(32)
    overdue = partial(overdue_for_recovery, cluster, ray, record, service.spec.recovery, now)
    chooser = Chooser(cluster, record, live, owner, key, overdue)
    plan = _joined([chooser.plan_for(release) for release in service.releases])
    found = [*chooser.drift, *drift.of_service(record, live, plan, service.name, shared)]
    if record != stored:
        found.insert(0, Drift(DriftReason.RECORD, "the record disagrees with the live objects"))
    replaces = record.active is not None and plan.generation not in (record.active, record.stable, record.standby)
    return PlanResult(
        plan=plan,
        hash_key=key,
        is_key_new=not stored_key,
        existing=frozenset(item.key for item in (*existing, *live.objects)),
        drift=tuple(dict.fromkeys(found)),
        recovery=chooser.is_recovery,
        has_downtime=replaces and plan.settings.strategy == Strategy.RECREATE and not plan.suspend,
        replaces_format_1=replaces and _is_of_format_1(cluster, record.active or ""),
        cannot_split=_cannot_split(cluster, ray, record, live, plan),
        record=record,
        live=live,
        references=chooser.references,
    )


def _cannot_split(cluster: KubeClient, ray: RayClient, record: Record, live: Live, plan: Plan) -> Skip | None:
    if not (record.stable and _needs_split(record, plan)):
        return None
    return (
        Skip.TOO_OLD if _is_of_format_1(cluster, record.stable) else _why_stable_cannot_split(ray, record, live, plan)
    )


def _is_of_format_1(cluster: KubeClient, generation: str) -> bool:
    runtime = Runtime.model_validate_json(cluster.secret(generation, protocol.RUNTIME) or "{}")
    return bool(runtime.serve) and "stop_timeout" not in runtime.model_fields_set


def _joined(plans: Sequence[Plan]) -> Plan:
    return plans[0].model_copy(update={"standby": plans[1] if len(plans) > 1 else None})


def _refuse_foreign(existing: Sequence[LiveObject], owner: str, namespace: str) -> None:
    for item in sorted(existing, key=lambda item: item.kind != "Service"):
        if item.owner != owner:
            whose = item.owner or item.controller or "something other than this package"
            raise RayServiceError(
                f"{item.kind} {namespace}/{item.name} already exists, and belongs to {whose}. Nothing was changed. "
                "Choose another name or namespace, or set service.adopt: true to take it over."
            )


def _hash_key(cluster: KubeClient, record: Record, live: Live) -> bytes | None:
    """Random, and handed down from generation to generation, so that a hash tells nothing about a secret."""
    holders = [item.name for item in live.objects if item.kind == "Secret"]
    for name in sorted(holders, key=lambda name: (name != record.stable, name)):
        if key := cluster.secret(name, names.HASH_KEY):
            return key
    return None


def _why_stable_cannot_split(ray: RayClient, record: Record, live: Live, plan: Plan) -> Skip | None:
    """Asks one of its agents."""
    stable, is_update = record.stable or "", record.stable != plan.generation
    pods = [pod for pod in live.pods if pod.generation == stable]
    reports = ray.tell([pod for pod in pods if pod.serving][:1], protocol.REPORT)
    return why_not_split(record, stable, pods, reports, uses_tls(plan.serve) if is_update else None)


def _needs_split(record: Record, plan: Plan) -> bool:
    if plan.suspend:
        return False
    if record.stable == plan.generation:
        return bool(plan.standby and plan.standby.traffic)
    return bool(steps_of(record, plan, Strategy(plan.settings.strategy)))
