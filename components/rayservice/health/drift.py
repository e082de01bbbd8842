"""What differs between the cluster and the plan, in words for the preview. Pure."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from rayservice.state import names
from rayservice.state.observations import LiveGroup, LiveObject
from rayservice.state.plan import Plan
from rayservice.state.record import Phase, Record


@dataclass(frozen=True)
class Live:
    record: Record = field(default_factory=Record)
    objects: Sequence[LiveObject] = ()
    groups: Sequence[LiveGroup] = ()


def damage(live: Live, name: str) -> Iterator[str]:
    """What only a new generation can mend, since mending it in place would restart pods."""
    entry = live.record.generations[name]
    for key in sorted(set(entry.objects) - {item.key for item in live.objects}):
        yield f"{key} was deleted"
    for group in live.groups:
        if group.generation == name and group.template != entry.templates.get(group.name):
            yield f"the pod template of Deployment/{names.deployment_name(name, group.name)} was edited"


def repairs(live: Live, plan: Plan, service: str, shared: Collection[tuple[str, str]]) -> Iterator[str]:
    record = live.record
    if not record.generations:
        yield "the service has no record"
        return
    active = None if plan.suspend else plan.generation
    if record.phase != (Phase.SUSPENDED if plan.suspend else Phase.SETTLED):
        yield f"the service was left {record.phase}"
    if record.active != active or plan.generation not in record.generations:
        yield f"{plan.generation} is to take over"
    elif active:
        yield from differences(live, plan)
    if record.standby != plan.standby_generation:
        yield f"{plan.standby_generation or 'nothing'} is to be the standby"
    elif plan.standby:
        yield from (f"standby: {text}" for text in differences(live, plan.standby))
    objects = {(item.kind, item.name): item for item in live.objects}
    yield from (f"{kind}/{name} is missing" for kind, name in shared if (kind, name) not in objects)
    for name, generation, selector in (
        (plan.serve_service, record.active, record.selector),
        (names.head_service_name(service), record.active, names.head_selector),
        (names.standby_service_name(service), record.standby, record.selector),
    ):
        if (item := objects.get(("Service", name))) and item.selector != selector(generation):
            yield f"Service/{name} does not select {generation or 'nothing'}"
    for group in live.groups:
        if group.replicas and group.generation in record.generations.keys() - {active, plan.standby_generation}:
            yield f"Deployment/{names.deployment_name(group.generation, group.name)} has {group.replicas} pods, not 0"
    for orphan in sorted({item.generation for item in live.objects if item.generation} - record.generations.keys()):
        yield f"an interrupted run left objects of {orphan}"


def differences(live: Live, plan: Plan) -> Iterator[str]:
    """Of a generation that runs. What its scaler has done within the bounds is none."""
    generation, entry = plan.generation, live.record.generations[plan.generation]
    if entry.serve_digest != plan.serve_digest:
        yield f"{generation} runs another Serve config"
    if entry.exclude_head != plan.exclude_head:
        yield f"the head of {generation} is to {'leave' if plan.exclude_head else 'join'} the Service"
    if entry.held:
        yield f"{generation} was left at the size that an update gave it"
    for group in (group for group in live.groups if group.generation == generation):
        name, least = names.deployment_name(generation, group.name), plan.sizes.get(group.name, 0)
        most = plan.most.get(group.name, least)
        wanted = f"{least} to {most}" if most > least else str(least)
        if not least <= group.replicas <= most:
            yield f"Deployment/{name} has {group.replicas} pods, not {wanted}"
        elif group.bounds != ((least, most) if most > least else None):
            yield f"Deployment/{name} is to have {wanted} pods"
    scaler = f"Deployment/{names.scaler_name(generation)}"
    if any(item.key == scaler and item.replicas != 1 for item in live.objects):
        yield f"{scaler} is to have 1 pod"
