"""What a run would do about canary steps and the standby's traffic."""

from collections.abc import Iterator

from rayservice.clients.ray.client import RayClient
from rayservice.model.canary import CanaryStep
from rayservice.model.serve import uses_tls
from rayservice.model.units import format_duration
from rayservice.pod import protocol
from rayservice.state.canary import Skip, steps_of, why_not_split
from rayservice.state.live import Live
from rayservice.state.plan import Plan
from rayservice.state.record import Record, Strategy


def why_stable_cannot_split(ray: RayClient, record: Record, live: Live, plan: Plan) -> Skip | None:
    """Asks one of its agents."""
    stable, is_update = record.stable or "", record.stable != plan.generation
    pods = [pod for pod in live.pods if pod.generation == stable]
    reports = ray.tell([pod for pod in pods if pod.serving][:1], protocol.REPORT)
    return why_not_split(record, stable, pods, reports, uses_tls(plan.serve) if is_update else None)


def needs_split(record: Record, plan: Plan) -> bool:
    if plan.suspend:
        return False
    if record.stable == plan.generation:
        return bool(plan.standby and plan.standby.traffic)
    return bool(steps_of(record, plan, Strategy(plan.settings.strategy)))


def canary_lines(record: Record, plan: Plan, strategy: Strategy | None, skip: Skip | None) -> Iterator[str]:
    """Says which steps an update takes, or why it takes none and what happens instead."""
    if not plan.settings.canary or strategy in (None, Strategy.SUSPEND):
        return
    if strategy == Strategy.IN_PLACE:
        if record.generations[plan.generation].identity != plan.identity:
            yield "skipped: a change in place has all of the traffic at once"
        return
    assert strategy
    instead = f"{plan.generation} takes the traffic {'in rolling steps' if strategy == Strategy.ROLLING else 'at once'}"
    if record.stable is None:
        yield f"skipped: no generation serves that could forward requests, so {instead}"
    elif not (steps := steps_of(record, plan, strategy)):
        why = "recreate stops the old generation" if strategy == Strategy.RECREATE else "this release has served before"
        yield f"skipped: {why}, so {instead}"
    elif skip:
        yield f"skipped: {record.stable} {skip}, so {instead}"
    else:
        yield ", then ".join(map(_step, steps))


def traffic_lines(record: Record, plan: Plan, skip: Skip | None) -> Iterator[str]:
    if plan.standby and plan.standby.traffic and skip and record.stable == plan.generation:
        fix = ". Change epoch to replace it" if skip == Skip.TOO_OLD else ""
        yield f"gets no traffic: {record.stable} {skip}{fix}"


def _step(step: CanaryStep) -> str:
    return f"{step.weight} for {format_duration(step.duration)}"
