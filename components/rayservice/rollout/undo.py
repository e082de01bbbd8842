"""Giving the traffic back to the old generation."""

from rayservice.state.plan import Plan
from rayservice.state.record import Phase

from .errors import ReleaseFailed
from .observe import observe
from .run import Run
from .steps import switch as traffic
from .steps.sizes import live_pods
from .strategies.recreate import restart_previous
from .strategies.rolling import RollingUpdate


def undo_switch(run: Run, plan: Plan, at_once: bool = False, with_overlap: bool = True) -> bool:
    """From the phase BAKING, by the way that it was reached. False if there is nothing to go back to."""
    new, old = run.record.active, run.record.previous
    entry = run.record.generations.get(old or "")
    if new and old and entry and entry.held:
        if not any(live_pods(run, old).values()):
            run.save(lambda record: record.but(phase=Phase.RECREATING, active=None))
            restart_previous(run, plan)
            return True
        if not at_once and run.can_serve(run.record.selector(old)) and _can_answer(run, new):
            run.save(lambda record: record.but(phase=Phase.ROLLING, active=old, previous=new))
            return roll_back(run, plan)
    return switch_back(run, plan, with_overlap)


def roll_back(run: Run, plan: Plan, at_once: bool = False) -> bool:
    """From the phase ROLLING. A generation that answers wrongly, or not at all, is taken out in one step."""
    old, new = run.record.active, run.record.previous
    if new and not run.can_serve(run.record.selector(old)) and run.can_serve(run.record.selector(new)):
        run.save(lambda record: record.but(phase=Phase.SETTLED, active=new, previous=None))
        traffic.point(run, plan, new)
        return False
    has_traffic = new and traffic.is_selected(run.cluster.serve_services(), run.pods(new))
    in_steps = old and new and not at_once and has_traffic and _can_answer(run, new)
    if old and new and in_steps:
        try:
            RollingUpdate(run, plan, old, new, None).complete()
        except ReleaseFailed as failure:
            run.progress.warn(f"{old} cannot take the traffic back in steps, so it gets all of it now: {failure}")
    run.save(lambda record: record.but(phase=Phase.RETURNING))
    finish_return(run, plan, with_overlap=bool(in_steps))
    return True


def switch_back(run: Run, plan: Plan, with_overlap: bool = True) -> bool:
    """Undoes a switch that has not ended. False if the other side cannot serve, so that traffic is better left."""
    unbaked, target = run.record.active, run.record.other_side
    if not target or not run.can_serve(target):
        return False
    previous = run.record.previous
    run.save(lambda record: record.but(phase=Phase.RETURNING, active=previous, previous=unbaked))
    finish_return(run, plan, with_overlap)
    return True


def finish_return(run: Run, plan: Plan, with_overlap: bool = True) -> None:
    """From the phase RETURNING."""
    active, leaving, adopted = run.record.active, run.record.previous, run.record.adopted_selector
    if active:
        traffic.reopen(run, run.pods(active))
    if with_overlap and leaving:
        traffic.overlap(run, plan, run.record.selector(leaving), adopted or run.record.selector(active), lambda: None)
    if adopted:
        traffic.select(run, plan, adopted)
    else:
        traffic.point(run, plan, active)
    run.announce("RolledBack", f"{active or 'what the Service selected before'}: has the traffic again")
    if leaving:
        traffic.disable_keep_alive(run, leaving)
    run.mark_settled()


def _can_answer(run: Run, generation: str) -> bool:
    serve = observe(run.cluster, run.ray, generation).serve
    deployments = serve.deployments if serve else []
    return bool(deployments) and all(
        item.status != "UNHEALTHY" and (item.running or not item.target) for item in deployments
    )
