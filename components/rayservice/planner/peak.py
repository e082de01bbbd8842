"""How much more of the cluster, and of its queues' quota, a run needs at its peak than the service has now."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction

from rayservice.health.waiting import describe_queue
from rayservice.manifests.scheduling import queue_of
from rayservice.model.groups import TPU
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.scaler import scaler_specs
from rayservice.model.scheduling import SCHEDULERS
from rayservice.model.units import format_duration
from rayservice.rollout.steps.sizes import starting_size
from rayservice.state.record import Strategy
from rayservice.state.resources import by_resource, format_amount, pod_request
from rayservice.state.sizes import FULL, Pods, Size, next_fraction, part_of

from .planner import PlanResult

Moment = Mapping[str | None, Pods]
"""The pods of each generation that runs at some point."""


RESOURCE_TITLES = {"cpu": "CPU", "memory": "memory", "gpu": "GPU", TPU: "TPU"}


def extra_at_peak(service: ResolvedSpec, found: PlanResult, strategy: Strategy) -> dict[str, Decimal]:
    """Returns the requests by resource. What autoscales is counted at today's load."""
    return {name: peak - now for name, (now, peak) in _now_and_at_peak(service, found, strategy).items()}


def _now_and_at_peak(
    service: ResolvedSpec, found: PlanResult, strategy: Strategy, queue: str | None = None
) -> dict[str, tuple[Decimal, Decimal]]:
    """Returns the whole requests by resource. With `queue`, a QUEUE_ANNOTATION, only of the pods that go through it."""
    now: Moment = {name: found.live.sizes(name) for name in found.live.generations}
    releases = dict(zip(found.plan.generations, service.releases, strict=True))

    def of_replica(generation: str | None, name: str, resource: str) -> Decimal:
        live = [group for group in found.live.groups if (group.generation, group.name) == (generation, name)]
        if generation not in releases:
            amounts = [(group.queue, by_resource(group.requests)[resource] * group.hosts) for group in live]
        else:
            given = releases[generation].spec.scheduling
            pods = [(group.pod(), group.hosts) for group in releases[generation].groups if group.name == name]
            amounts = [
                (queue_of(given, pod) if given else "", pod_request(pod["spec"], resource) * hosts)
                for pod, hosts in pods
            ]
        return sum((amount for own, amount in amounts if queue in (None, own)), Decimal())

    def total(moment: Moment, resource: str) -> Decimal:
        amounts = [of_replica(name, group, resource) * size for name in moment for group, size in moment[name].items()]
        for name, pods in moment.items():
            if any(pods.values()) and not queue:  # An old generation's autoscaler is taken to be like today's.
                scales = name in releases or bool(
                    (entry := found.record.generations.get(name or "")) and entry.max_sizes
                )
                scales |= any(group.members for group in found.live.groups if group.generation == name)
                specs = scaler_specs(releases.get(name or "", service)) if scales else []
                amounts += [pod_request(spec, resource) for spec in specs]
        return sum(amounts, Decimal())

    moments = [now, *_moments(found, now, strategy)]
    return {name: (total(now, name), max(total(moment, name) for moment in moments)) for name in RESOURCE_TITLES}


def quota_lines(service: ResolvedSpec, found: PlanResult, strategy: Strategy) -> list[str]:
    """Returns a line of the preview for each queue that a release goes through."""
    queues = {
        queue_of(given, group.pod())
        for release in service.releases
        if (given := release.spec.scheduling) and SCHEDULERS[given.scheduler].has_queues and not found.plan.suspend
        for group in release.groups
    }
    lines = []
    for queue in sorted(queues):
        amounts = _now_and_at_peak(service, found, strategy, queue)
        peak = _listed({name: most for name, (_, most) in amounts.items()}) or "nothing"
        more = _listed({name: most - now for name, (now, most) in amounts.items()})
        wait = f"; waits for it up to {format_duration(found.plan.settings.queue_timeout)}"
        change = f"{more} more than now{wait}" if more else "no more than now"
        lines.append(f"{peak} in {describe_queue(queue)} at the peak, which is {change}")
    return lines


def _moments(found: PlanResult, now: Moment, strategy: Strategy) -> Iterator[Moment]:
    """Generations with no role are stopped first, and the standby starts last."""
    plan, stable = found.plan, found.record.stable
    old = now.get(stable, {})
    new = starting_size(plan, Size(pods=old) if stable else None).pods
    waiting: Moment = {plan.standby_generation: now.get(plan.standby_generation, {})}
    if strategy == Strategy.IN_PLACE:  # Groups grow before others shrink.
        yield {**waiting, stable: {group: max(size, old.get(group, 0)) for group, size in new.items()}}
    elif strategy == Strategy.ROLLING:
        fraction, left = Fraction(0), old
        while fraction < FULL:
            fraction = next_fraction(new, fraction, old, left, plan.settings.max_surge)
            yield {**waiting, stable: left, plan.generation: part_of(new, fraction)}
            left = part_of(old, FULL - fraction)
    elif strategy == Strategy.BLUE_GREEN:
        yield {**waiting, stable: old, plan.generation: new}
    yield {plan.generation: new, **({plan.standby.generation: plan.standby.sizes} if plan.standby else {})}


def _listed(amounts: dict[str, Decimal]) -> str:
    return ", ".join(
        f"{format_amount(name, amount)} {RESOURCE_TITLES[name]}" for name, amount in amounts.items() if amount
    )
