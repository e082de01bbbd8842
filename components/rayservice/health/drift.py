"""What differs between the cluster and the plan."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from rayservice.state import names
from rayservice.state.live import Live
from rayservice.state.plan import Plan
from rayservice.state.record import Phase, Record
from rayservice.state.stored import TextEnum


class DriftReason(TextEnum):
    RECORD = "Record"
    """The record is missing, or disagrees with the live objects."""
    UNFINISHED = "Unfinished"
    ROLE = "Role"
    """Another generation is to serve, or to be the standby."""
    DAMAGED = "Damaged"
    """Only a new generation can correct it, since correcting it in place would restart pods."""
    UNHEALTHY = "Unhealthy"
    SERVE_CONFIG = "ServeConfig"
    SIZE = "Size"
    ROUTING = "Routing"
    NOT_SERVING = "NotServing"
    LEFT_RUNNING = "LeftRunning"
    """A generation that has no role has pods, as with `keepFailed`."""
    ORPHANED = "Orphaned"


@dataclass(frozen=True)
class Drift:
    reason: DriftReason
    text: str


def edits_and_deletions(record: Record, live: Live, generation: str) -> Iterator[Drift]:
    """Yields each of a generation's objects that was deleted, and each pod template that was edited."""
    entry = record.generations[generation]
    for key in sorted(set(entry.objects) - {item.key for item in live.objects}):
        yield Drift(DriftReason.DAMAGED, f"{key} was deleted")
    for group in live.groups:
        if group.generation == generation and group.template != entry.templates.get(group.name):
            yield Drift(DriftReason.DAMAGED, f"the pod template of {group.title} was edited")


def of_service(
    record: Record, live: Live, plan: Plan, service: str, shared: Collection[tuple[str, str]]
) -> Iterator[Drift]:
    """`shared` has the kind and name of each object that is the service's and no generation's."""
    if not record.generations:
        yield Drift(DriftReason.RECORD, "the service has no record")
        return
    wanted = None if plan.suspend else plan.generation
    if record.phase != (Phase.SUSPENDED if plan.suspend else Phase.SETTLED):
        yield Drift(DriftReason.UNFINISHED, f"the service was left {record.phase}")
    if record.is_taken_over:
        yield Drift(DriftReason.UNFINISHED, "the last deployer went away, and its failsafe took over")
    if record.stable != wanted or plan.generation not in record.generations:
        yield Drift(DriftReason.ROLE, f"{plan.generation} is to take over")
    elif wanted:
        yield from of_stable(record, live, plan)
    if record.standby != plan.standby_generation:
        yield Drift(DriftReason.ROLE, f"{plan.standby_generation or 'nothing'} is to be the standby")
    elif plan.standby:
        yield from (Drift(item.reason, f"standby: {item.text}") for item in of_generation(record, live, plan.standby))
    yield from _of_routing(record, live, plan, service, shared)
    in_use = {wanted, plan.standby_generation, record.stable, record.standby}
    for generation in sorted(record.generations.keys() - in_use):
        if any(live.sizes(generation).values()):
            yield Drift(DriftReason.LEFT_RUNNING, f"{generation} still has pods, which are to be stopped")
    for orphan in sorted({*(live.generations - record.generations.keys()), *record.untracked}):
        yield Drift(DriftReason.ORPHANED, f"an interrupted run left objects of {orphan}")


def of_stable(record: Record, live: Live, plan: Plan) -> Iterator[Drift]:
    yield from of_generation(record, live, plan)
    if not live.has_ready_pod(record.selector(plan.generation)):
        yield Drift(DriftReason.NOT_SERVING, f"{plan.generation} has no Ready pod")


def of_generation(record: Record, live: Live, plan: Plan) -> Iterator[Drift]:
    """Compares a running generation with its plan. What its autoscaler has done within the bounds is no drift."""
    generation, entry = plan.generation, record.generations[plan.generation]
    if entry.serve_digest != plan.serve_digest or entry.modified:
        yield Drift(DriftReason.SERVE_CONFIG, f"{generation} runs another Serve config")
    if entry.exclude_head != plan.exclude_head:
        move = "leave" if plan.exclude_head else "join"
        yield Drift(DriftReason.ROUTING, f"the head of {generation} is to {move} the Service")
    if entry.pinned:
        yield Drift(DriftReason.SIZE, f"{generation} was left at the size that an update gave it")
    for group in (group for group in live.groups if group.generation == generation):
        unit, low = "replica" if group.members else "pod", plan.sizes.get(group.name, 0)
        high = plan.max_sizes.get(group.name, low)
        wanted = f"{low} to {high}" if high > low else str(low)
        if not low <= group.replicas <= high:
            yield Drift(DriftReason.SIZE, f"{group.title} has {_count(group.replicas, unit)}, and is to have {wanted}")
        elif group.bounds != ((low, high) if high > low else None) or entry.sizes.get(group.name) != low:
            yield Drift(DriftReason.SIZE, f"{group.title} is to have {wanted} {unit}{'s' * (high != 1)}")
        for item in (item for item in group.members if item.pods not in (0, group.hosts)):
            text = f"StatefulSet/{item.name} has {_count(item.pods, 'pod')}, and is to have {group.hosts} or none"
            yield Drift(DriftReason.SIZE, text)
        if group.members and len(group.members) < high:
            yield Drift(DriftReason.SIZE, f"{group.title} has StatefulSets for {len(group.members)} of {high} replicas")
    scaler = f"Deployment/{names.scaler_name(generation)}"
    if any(item.key == scaler and item.replicas != 1 for item in live.objects):
        yield Drift(DriftReason.SIZE, f"{scaler} is to have 1 pod")


def _of_routing(
    record: Record, live: Live, plan: Plan, service: str, shared: Collection[tuple[str, str]]
) -> Iterator[Drift]:
    objects = {(item.kind, item.name): item for item in live.objects}
    for kind, name in shared:
        if (kind, name) not in objects:
            yield Drift(DriftReason.ROUTING, f"{kind}/{name} is missing")
    for name, generation, selector in (
        (plan.serve_service, record.active, record.selector),
        (names.head_service_name(service), record.active, names.head_selector),
        (names.standby_service_name(service), record.standby, record.selector),
    ):
        if (item := objects.get(("Service", name))) and not item.selects(selector(generation)):
            yield Drift(DriftReason.ROUTING, f"Service/{name} does not select {generation or 'nothing'}")


def _count(count: int, unit: str) -> str:
    return f"{count} {unit}{'s' * (count != 1)}"
