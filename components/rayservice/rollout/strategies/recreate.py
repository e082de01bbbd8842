"""Stopping the old generation to make room for the new one, and starting it again if that fails."""

from rayservice.rollout.held_size import make_whole
from rayservice.rollout.run import Run
from rayservice.rollout.steps import switch as traffic
from rayservice.rollout.steps.drain import drain, retire_others, stop, wait_until_gone
from rayservice.state.plan import Plan
from rayservice.state.record import Phase, Size


def make_room(run: Run, plan: Plan, size: Size | None) -> None:
    """`size` is what the old generation comes back at."""
    if old := run.record.active:
        run.save(
            lambda record: record.with_generation(old, held=size).but(phase=Phase.RECREATING, active=None, previous=old)
        )
        run.announce("Recreating", f"{old}: stopping to make room; the service is down until its successor is ready")
    traffic.point(run, plan, None)
    if leaving := run.record.previous:
        drain(run, leaving)
        stop(run, leaving)
        wait_until_gone(run, leaving)


def restart_previous(run: Run, plan: Plan) -> None:
    """From the phase RECREATING. The old generation is the active one again even if it does not come up."""
    old = run.record.previous
    if any(service.selector != run.record.selector(old) for service in run.cluster.serve_services()):
        traffic.point(run, plan, None)
    for generation in retire_others(run, {old, plan.standby_generation}):
        wait_until_gone(run, generation)
    if old:
        run.announce("Restoring", f"{old}: starting again")
    is_back = make_whole(run, plan, old)
    run.save(lambda record: record.but(phase=Phase.SETTLED, active=old, previous=None))
    traffic.point(run, plan, old)
    if old and is_back:
        run.announce("RolledBack", f"{old}: has the traffic again")
