"""How large a generation is, in pods and in Serve's replicas."""

from collections.abc import Mapping
from contextlib import suppress

from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.observe import look
from rayservice.rollout.run import Run
from rayservice.state.observations import Serve
from rayservice.state.plan import Plan
from rayservice.state.record import Size

_LOOK_PATIENCE = 10


def live_pods(run: Run, generation: str) -> dict[str, int]:
    return {group.name: group.replicas for group in run.cluster.groups() if group.generation == generation}


def set_pods(run: Run, generation: str, sizes: Mapping[str, int], most: Mapping[str, int]) -> None:
    """A group in `most` is the scaler's to size, from `sizes` up. The scaler leaves the others alone."""
    live = live_pods(run, generation) if most else {}
    for group, size in sizes.items():
        if group not in most:
            run.cluster.scale(generation, group, size)
            continue
        upper, now = max(size, most[group]), live.get(group, 0)
        run.cluster.bound(generation, group, size, upper, None if size <= now <= upper else min(max(now, size), upper))
    if most:
        run.cluster.run_scaler(generation, True)


def full_size(run: Run, generation: str) -> Size:
    """What the generation runs now, or ran before an update took it in hand."""
    entry = run.record.generations[generation]
    if entry.held:
        return entry.held
    scaled = {group: size for group, size in live_pods(run, generation).items() if group in entry.most}
    replicas: dict[str, dict[str, int]] = {}
    with suppress(ReleaseFailed):  # A cluster that is too sick to tell must still be replaced.
        for item in (look(run, generation, _LOOK_PATIENCE).serve or Serve()).deployments:
            if item.target:
                replicas.setdefault(item.application, {})[item.name] = item.target
    return Size(pods={**entry.sizes, **scaled}, replicas=replicas)


def larger(one: Size, other: Size) -> Size:
    def each(first: Mapping[str, int], second: Mapping[str, int]) -> dict[str, int]:
        return {key: max(first.get(key, 0), second.get(key, 0)) for key in {**first, **second}}

    names = {**one.replicas, **other.replicas}
    replicas = {name: each(one.replicas.get(name, {}), other.replicas.get(name, {})) for name in names}
    return Size(pods=each(one.pods, other.pods), replicas=replicas)


def starting_size(plan: Plan, live: Size | None) -> Size:
    """What autoscales starts as large as the live service is, so that a switch at peak load does not swamp it."""
    if live is None:
        return Size(pods=plan.sizes)
    scaled = {group: min(max(live.pods.get(group, 0), plan.sizes[group]), most) for group, most in plan.most.items()}
    return Size(pods={**plan.sizes, **scaled}, replicas=live.replicas)
