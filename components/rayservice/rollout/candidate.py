"""Bringing a generation that has no traffic through the gate, and getting rid of one that has failed."""

from fractions import Fraction

from rayservice.model import serve
from rayservice.model.groups import HEAD_GROUP
from rayservice.state.plan import Plan
from rayservice.state.record import Record, Size, Stage

from .run import Run
from .runtime import write_runtime
from .shares import FULL, part_of
from .steps.checks import pass_checks
from .steps.disruption_budget import set_budget
from .steps.drain import drain, retire, wait_until_gone
from .steps.gate import Gate


def start_head(run: Run, plan: Plan) -> None:
    """Workers wait for the head, so it need not wait until their number is known."""
    if _mark_started(run, plan.generation):
        run.cluster.scale(plan.generation, HEAD_GROUP, plan.sizes[HEAD_GROUP])


def pass_gate(run: Run, plan: Plan, size: Size, share: Fraction = FULL) -> None:
    """With that share of that size. Raises ReleaseFailed."""
    generation, settings, is_whole = plan.generation, plan.settings, share == FULL
    fresh = _mark_started(run, generation)
    pods = part_of(size.pods, share)
    gate = Gate(run, generation, pods, plan.exclude_head, settings.ready_timeout, fresh=fresh, most=plan.most)
    gate.scale()
    run.announce("Starting", f"{generation}: starting")
    config = serve.at_capacity(serve.pinned(plan.serve, size.replicas, exactly=not is_whole), share)
    snapshot, woken = gate.prove(config, size.replicas if is_whole else {}) if fresh else (gate.settle(config), False)
    pass_checks(run, settings.checks, gate.selector, gate.deadline)
    if woken:
        snapshot = gate.settle(config)
    write_runtime(run, generation, settings, plan.serve)
    set_budget(run, generation, snapshot, plan.sizes)
    for group in plan.sizes:
        run.cluster.freeze(generation, group)
    run.announce("GatePassed", f"{generation}: passed the gate")


def with_pass(record: Record, plan: Plan, held: Size | None) -> Record:
    return record.with_generation(plan.generation, stage=Stage.GATED, provisioned=True, held=held, **plan.passed)


def discard(run: Run, plan: Plan, keep: bool) -> None:
    if not keep:
        retire(run, plan.generation)
        wait_until_gone(run, plan.generation)
        return
    if run.record.generations[plan.generation].stage == Stage.GATED:
        drain(run, plan.generation)
    run.save(lambda record: record.with_generation(plan.generation, stage=Stage.FAILED))


def _mark_started(run: Run, generation: str) -> bool:
    """False if it has passed the gate before."""
    stage = run.record.generations[generation].stage
    if stage not in (Stage.STARTED, Stage.GATED):
        run.save(lambda record: record.with_generation(generation, stage=Stage.STARTED))
    return stage != Stage.GATED
