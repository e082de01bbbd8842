"""One run: finish or undo what an earlier one left, then bring about the plan."""

from collections.abc import Mapping

from rayservice.model.errors import RayServiceError
from rayservice.state import names
from rayservice.state.plan import Plan
from rayservice.state.record import Phase, Stage

from .errors import ReleaseFailed, RolloutError
from .held_size import make_whole
from .register import count_recovery, register
from .release import release, roll, switch
from .run import Run
from .runtime import write_runtime
from .steps import switch as traffic
from .steps.drain import retire, retire_others, wait_until_gone
from .strategies.in_place import adjust, undo_adjustment
from .strategies.recreate import restart_previous
from .strategies.standby import keep_standby
from .sweep import collect_garbage
from .undo import finish_return, roll_back, switch_back, undo_switch

_LEFT_IN = {
    Phase.RECREATING: "The service is down, since it was being recreated.",
    Phase.ROLLING: "Two generations share the traffic, and a pod that replaces one of theirs gets none.",
}


def converge(run: Run, plan: Plan, objects: Mapping[str, str], recovery: bool = False) -> None:
    """`objects` has the uid of each object that Pulumi holds for the plan, by `Kind/name`. Raises RolloutError."""
    try:
        register(run, plan, objects)
        if recovery:
            count_recovery(run)
        _converge(run, plan)
    except ReleaseFailed as failure:
        raise RolloutError(f"{failure}\n{_aftermath(run, plan)}") from None
    except RayServiceError as error:
        state = _LEFT_IN.get(run.record.phase, "Nothing that serves was stopped.")
        raise RolloutError(f"{error}\n{state} The next `pulumi up`, with any config, goes on from here.") from None


def _converge(run: Run, plan: Plan) -> None:
    for generation in {plan.generation, run.record.active, run.record.previous} - {None}:
        write_runtime(run, str(generation), plan.settings)
    _resume(run, plan)
    if plan.suspend:
        _suspend(run, plan)
    else:
        adopted = _adopted_selector(run, plan)
        if not adopted:
            traffic.point(run, plan, run.record.active)
        _tidy(run, plan)
        if run.record.active == plan.generation:
            adjust(run, plan)
        else:
            release(run, plan, adopted)
    _tidy(run, plan)
    keep_standby(run, plan.standby)
    collect_garbage(run)


def _resume(run: Run, plan: Plan) -> None:
    phase, active, other = run.record.phase, run.record.active, run.record.previous
    stays = active == plan.generation and not plan.suspend
    # Any time may have passed, and a switch is not finished towards a generation that has lost its pods since.
    down = active is not None and not run.can_serve(run.record.selector(active))
    if phase == Phase.SUSPENDING:
        _suspend(run, plan)
    elif phase == Phase.RETURNING and not (down and switch_back(run, plan)):
        finish_return(run, plan)
    elif phase == Phase.BAKING and stays and not down:
        switch(run, plan)
    elif plan.suspend:
        return
    elif phase == Phase.BAKING and not undo_switch(run, plan):
        run.mark_settled()
    elif phase == Phase.ROLLING and other == plan.generation and run.can_serve(run.record.selector(other)):
        roll(run, plan)
    elif phase == Phase.ROLLING:
        roll_back(run, plan)
    elif phase == Phase.RECREATING and other == plan.generation:
        restart_previous(run, plan)
    elif phase == Phase.ADJUSTING and not stays and (trouble := undo_adjustment(run, plan)):
        run.progress.warn(f"{run.record.active} was being changed in place. {trouble}")


def _suspend(run: Run, plan: Plan) -> None:
    """Once the record says so, it is finished before anything else, a resume included."""
    run.save(lambda record: record.but(phase=Phase.SUSPENDING, active=None, previous=None, adopted_selector=None))
    run.announce("Suspending", "suspending")
    traffic.point(run, plan, None)
    for generation, entry in run.record.generations.items():
        if entry.stage != Stage.NEW:
            retire(run, generation)
            wait_until_gone(run, generation)
    run.save(lambda record: record.but(phase=Phase.SUSPENDED))
    run.announce("Suspended", "suspended")


def _tidy(run: Run, plan: Plan) -> None:
    """Stops the generations that have no part to play, and then gives the active one its own size."""
    record = run.record
    retire_others(run, {plan.generation, plan.standby_generation, record.active, record.previous})
    # A new generation that has passed the gate may hold the very room that the active one would need.
    if record.active == plan.generation or record.generations[plan.generation].stage != Stage.GATED:
        make_whole(run, plan, record.active)


def _adopted_selector(run: Run, plan: Plan) -> Mapping[str, str] | None:
    """An adopted Service keeps its pods until our first generation has passed the gate."""
    service = run.cluster.find("Service", plan.serve_service)
    if run.record.active or service is None or not service.selector:
        return None
    return (
        service.selector
        if any(names.SERVICE_LABEL not in pod.labels for pod in run.cluster.pods(service.selector))
        else None
    )


def _aftermath(run: Run, plan: Plan) -> str:
    active = run.record.active
    if active == plan.generation:
        return "Fix the config or put the earlier one back, and run `pulumi up` again."
    serving = f"The old generation, {active}, still serves." if active else "The Service is as it was."
    if active and not run.can_serve(run.record.selector(active)):
        serving = f"The old generation, {active}, has no Ready pod."
    if run.record.generations[plan.generation].stage == Stage.FAILED:
        pods = f"kubectl -n {run.cluster.namespace} get pods -l {names.GENERATION_LABEL}={plan.generation}"
        failed = f"The failed one runs until the next `pulumi up`: {pods}"
    else:
        failed = "The failed one's pods are stopped" + (
            "." if plan.settings.keep_failed else "; rollout.keepFailed would keep them."
        )
    return f"{serving} {failed}\nFix the cause and run `pulumi up` again, or put the earlier config back."
