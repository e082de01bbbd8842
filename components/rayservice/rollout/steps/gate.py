"""The phase GATING: a generation that has no traffic gets its pods, and must prove that it can serve."""

from fractions import Fraction

from rayservice.health.shards import pods_per_replica
from rayservice.model import serve
from rayservice.model.fields import Document
from rayservice.model.groups import HEAD_GROUP
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.run import Run
from rayservice.rollout.runtime import write_runtime
from rayservice.state.canary import fraction_for, steps_of
from rayservice.state.generation import Stage
from rayservice.state.observations import Snapshot
from rayservice.state.plan import Plan
from rayservice.state.reasons import Reason
from rayservice.state.record import Strategy
from rayservice.state.sizes import FULL, Size, following, fraction_of, in_whole_replicas, next_fraction, part_of

from . import old_ray
from .disruption_budget import set_budget
from .forwarding import give_standby_traffic
from .pull import pull_workers_images
from .readiness import Readiness
from .sizes import full_size, set_pods, starting_size

_ADVICE = {
    (Strategy.BLUE_GREEN, Reason.NO_ROOM): (
        "There may be no room for two generations at once. rollout.strategy: rolling or recreate needs less."
    ),
    (Strategy.ROLLING, Reason.NO_ROOM): (
        "There may be no room for rollout.maxSurge more workers. rollout.strategy: recreate needs none."
    ),
    (Strategy.ROLLING, Reason.REPLICAS_DO_NOT_FIT): (
        "The first step of a rolling update must hold a replica of each deployment. Raise rollout.maxSurge."
    ),
}


def gate_candidate(run: Run, plan: Plan) -> None:
    """Starts the candidate as large as the stable generation is now, or at a rolling update's first step."""
    stable, strategy = run.record.stable, run.record.strategy
    assert strategy
    mark_started(run, plan.generation)
    # Workers wait for the head, so it need not wait until their number is known.
    run.writer.scale(plan.generation, HEAD_GROUP, plan.sizes[HEAD_GROUP])
    live = full_size(run, stable) if stable else None
    size, fraction = starting_size(plan, live), FULL
    if live and strategy == Strategy.ROLLING:
        fraction = next_fraction(size.pods, Fraction(0), live.pods, live.pods, plan.settings.max_surge)
        whole = in_whole_replicas(size, fraction)
        # A percentage is rounded up. A number is all the room there is, and the gate tells if that is too little.
        fraction = whole if plan.settings.max_surge.endswith("%") else min(whole, fraction)
    elif steps := steps_of(run.record, plan, strategy):
        _gate_canary(run, plan, size, steps[0].weight)
        return
    try:
        spans = pods_per_replica(pass_gate(run, plan, size, fraction))
        if stable and fraction < FULL:
            old_ray.require_worker_drain(run, stable, plan.generation)
            pull_workers_images(run, plan)
        if stable and (fraction < FULL or plan.max_sizes or serve.autoscales(plan.serve)):
            live, size = _follow_load(run, plan, stable, size, fraction)
    except ReleaseFailed as failure:
        is_relevant = stable and (fraction < FULL or failure.reason == Reason.NO_ROOM)
        advice = _ADVICE.get((strategy, failure.reason), "") if is_relevant else ""
        raise ReleaseFailed(failure.reason, f"{failure}\n{advice}".rstrip()) from None
    if stable and fraction < FULL:
        run.update_generation(stable, pinned=live)
    is_pinned = fraction < FULL or _asked_by(plan, size) != (plan.sizes, plan.serve)
    mark_passed(run, plan, size.but(spans=spans) if is_pinned else None, fraction)


def _gate_canary(run: Run, plan: Plan, size: Size, weight: str) -> None:
    """Starts at the size of the first step, or at more if that cannot hold a replica of each deployment."""
    entry = run.record.generations[plan.generation]
    fraction = fraction_for(weight, size, plan.serve)
    fraction = max(fraction, entry.fraction) if entry.stage == Stage.GATED else fraction  # A standby does not shrink.
    while True:
        try:
            spans = pods_per_replica(pass_gate(run, plan, size, fraction))
            return mark_passed(run, plan, size.but(spans=spans), fraction)
        except ReleaseFailed as failure:
            if failure.reason != Reason.REPLICAS_DO_NOT_FIT or fraction == FULL:
                raise
        fraction = next_fraction(size.pods, fraction_of(size.pods, part_of(size.pods, fraction)), {}, {}, "1")


def mark_started(run: Run, generation: str) -> None:
    has_passed = run.record.generations[generation].stage == Stage.GATED
    run.update_generation(generation, stage=Stage.GATED if has_passed else Stage.STARTED, modified=has_passed)


def pass_gate(run: Run, plan: Plan, size: Size, fraction: Fraction = FULL, is_proven_again: bool = False) -> Snapshot:
    """Runs the generation at that fraction of that size, waits until it is ready, and makes the user's checks."""
    generation, entry = plan.generation, run.record.generations[plan.generation]
    is_new = is_proven_again or entry.stage != Stage.GATED or entry.identity != plan.identity
    is_full = fraction == FULL
    is_rolling_step = not is_full and run.record.strategy == Strategy.ROLLING
    pods = part_of(size.pods, fraction)
    set_pods(run, generation, pods, plan.max_sizes)
    run.announce("Starting", f"{generation}: starting")
    readiness = Readiness(run, generation, pods, plan.exclude_head, plan.settings.ready_timeout, is_new=is_new)
    config = serve.at_capacity(serve.pinned(plan.serve, size.replicas, exactly=is_rolling_step), fraction)
    replicas = size.replicas if is_full else {}
    snapshot = readiness.prove(config, replicas, plan.serve) if is_new else readiness.settle(config)
    if is_new:
        old_ray.warn_of_gaps(run, generation, snapshot)
    readiness.pass_checks(plan.settings.checks)
    if readiness.config != config:
        snapshot = readiness.settle(config)
    set_budget(run, generation, snapshot, plan.sizes)
    for group in plan.sizes:
        run.writer.pause(generation, group)
    return snapshot


def mark_passed(run: Run, plan: Plan, pinned: Size | None = None, fraction: Fraction = FULL) -> None:
    """Stores the Serve config as the generation's last good one, in one write with its entry."""
    before = run.record.generations[plan.generation]
    entry = {"stage": Stage.GATED, "provisioned": True, "revision": 0, "pinned": pinned, "step": str(fraction)}
    entry["has_served"] = before.has_served or bool(before.revision)
    write_runtime(run, plan.generation, plan.settings, plan.serve, **entry, **plan.passed, modified=False)
    if plan.standby:  # So that the standby keeps its part of the requests through the switch.
        give_standby_traffic(run, plan, plan.generation)
    run.announce("GatePassed", f"{plan.generation}: passed the gate")


def _follow_load(run: Run, plan: Plan, stable: str, size: Size, fraction: Fraction) -> tuple[Size, Size]:
    """Returns the stable generation's size now, and the candidate's. The load may have grown while models loaded.

    A candidate at full size passes the gate again until it has caught up. A rolling one grows in its steps.
    """
    while True:
        live, gated = full_size(run, stable), _asked_by(plan, size)
        size = following(size, starting_size(plan, live))
        if fraction < FULL or _asked_by(plan, size) == gated:
            return live, size
        pass_gate(run, plan, size)


def _asked_by(plan: Plan, size: Size) -> tuple[dict[str, int], Document]:
    return size.pods, serve.pinned(plan.serve, size.replicas)
