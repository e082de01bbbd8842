"""How much more of the cluster a run needs at its peak than the service has now."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction

from rayservice.manifests.scheduling import queue_of
from rayservice.model.groups import TPU
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.scaler import scaler_specs
from rayservice.rollout.steps.sizes import starting_size
from rayservice.state.record import Strategy
from rayservice.state.resources import by_resource, pod_request
from rayservice.state.sizes import FULL, Pods, Size, next_fraction, part_of

from .planner import PlanResult

RESOURCES = ("cpu", "memory", "gpu", TPU)

Moment = Mapping[str | None, Pods]
"""The pods of each generation that runs at some point."""


def extra_at_peak(service: ResolvedSpec, found: PlanResult, strategy: Strategy) -> dict[str, Decimal]:
    """Returns the requests by resource. What autoscales is counted at today's load."""
    return {name: peak - now for name, (now, peak) in now_and_at_peak(service, found, strategy).items()}


def now_and_at_peak(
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
    return {name: (total(now, name), max(total(moment, name) for moment in moments)) for name in RESOURCES}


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
