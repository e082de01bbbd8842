"""The rollout as a state machine: the phases, their order for each strategy, and the loop that runs them.

The record holds the phase, and each step can start over at any point. So the same loop goes forward, goes back, and
resumes what another run has left.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rayservice.health import drift
from rayservice.model.errors import RayServiceError
from rayservice.state import names
from rayservice.state.errors import ClusterError
from rayservice.state.generation import Stage
from rayservice.state.live import Live
from rayservice.state.plan import Plan
from rayservice.state.reasons import Reason
from rayservice.state.record import SHARING_PHASES, Failure, Phase, Record, Strategy, Update

from .errors import ReleaseFailed, RolloutError
from .outcome import Outcome, announce_failure
from .run import Run
from .steps import bake, canary, drain, gate, pull, switch
from .steps.evidence import EvidenceCollector
from .steps.roles import publish_roles
from .strategies import in_place, recreate, rolling, standby, suspend

STEPS: dict[Phase, Callable[[Run, Plan], None]] = {
    Phase.PULLING: pull.pull_images,
    Phase.RECREATING: recreate.make_room,
    Phase.GATING: gate.gate_candidate,
    Phase.CANARY: canary.take_steps,
    Phase.ROLLING: rolling.roll_forward,
    Phase.SWITCHING: switch.switch_to_candidate,
    Phase.BAKING: bake.bake_candidate,
    Phase.DRAINING: drain.retire_predecessor,
    Phase.ROLLING_BACK: rolling.roll_back,
    Phase.RESTARTING: recreate.restart_stable,
    Phase.RETURNING: switch.switch_back,
    Phase.DISCARDING: drain.discard_candidate,
    Phase.ADJUSTING: in_place.adjust,
    Phase.REVERTING: in_place.revert,
    Phase.WARMING: standby.warm,
    Phase.SUSPENDING: suspend.stop_all,
}


@dataclass(frozen=True)
class Route:
    forward: tuple[Phase, ...]
    back: tuple[Phase, ...] = ()
    end: Phase = Phase.SETTLED


_MAKE_ROOM = (Phase.PULLING, Phase.RECREATING)
_PROVE = (Phase.GATING, Phase.CANARY)
_TAKE_TRAFFIC = (Phase.SWITCHING, Phase.BAKING, Phase.DRAINING)
_GIVE_BACK = (Phase.RETURNING, Phase.DISCARDING)

ROUTES = {
    Strategy.BLUE_GREEN: Route((*_PROVE, *_TAKE_TRAFFIC), _GIVE_BACK),
    Strategy.ROLLING: Route((*_PROVE, Phase.ROLLING, *_TAKE_TRAFFIC), (Phase.ROLLING_BACK, *_GIVE_BACK)),
    Strategy.RECREATE: Route((*_MAKE_ROOM, Phase.GATING, *_TAKE_TRAFFIC), (Phase.RESTARTING, *_GIVE_BACK)),
    Strategy.IN_PLACE: Route((Phase.ADJUSTING,), (Phase.REVERTING,)),
    Strategy.STANDBY: Route((Phase.WARMING,), (Phase.DISCARDING,)),
    Strategy.SUSPEND: Route((Phase.SUSPENDING,), end=Phase.SUSPENDED),
}


def next_phase(strategy: Strategy, phase: Phase, failed: bool) -> Phase:
    route = ROUTES[strategy]
    if failed and phase == Phase.PULLING:
        return Phase.DISCARDING  # The stable generation has given up nothing yet.
    if failed and can_go_back(strategy, phase):
        return route.back[0]
    if failed and phase == Phase.RETURNING:
        return Phase.DRAINING  # The stable generation cannot serve, so the traffic is better left where it is.
    phases = (*(route.forward if phase in route.forward else route.back), route.end)
    return phases[phases.index(phase) + 1]


def can_go_back(strategy: Strategy, phase: Phase) -> bool:
    route = ROUTES[strategy]
    return phase in route.forward and phase != Phase.DRAINING and bool(route.back)


def drive(run: Run, record: Record) -> Outcome:
    """Stores the record, and runs its update from the phase that it is in to the end."""
    run.writer.save(record)
    run.history.enter()
    outcome, plan, evidence = Outcome(), stored_plan(run), EvidenceCollector(run)
    while update := run.record.update:
        phase, error = run.record.phase, None
        publish_roles(run)
        try:
            with run.watching(partial(bake.require_ready_pod, run) if phase in SHARING_PHASES else None):
                STEPS[phase](run, plan)
        except ReleaseFailed as failure:
            error = failure
        except RayServiceError:
            if outcome.failure:
                run.progress.warn(f"The update was going back, because: {outcome.failure}")
            raise
        update = run.record.update or update
        candidate, advanced = run.record.candidate, _advanced(run.record, update, error.reason if error else None)
        if error and can_go_back(update.strategy, phase):
            evidence.collect(candidate or run.record.stable, error)
        evidence.conclude(advanced.phase)
        run.writer.save(advanced)
        run.history.advance()
        if error and can_go_back(update.strategy, phase):
            outcome = Outcome(phase, error)
            announce_failure(run, candidate or run.record.stable, phase, error)
        elif error:
            outcome = outcome.with_setback(run, phase, error)
    publish_roles(run)
    return evidence.added_to(outcome)


def has_work(record: Record, live: Live, plan: Plan) -> bool:
    """Whether `converge` would resume or begin any update."""
    if record.update or record.stable != (None if plan.suspend else plan.generation):
        return True
    return not plan.suspend and (needs_standby(record, lambda: live, plan) or needs_adjusting(record, live, plan))


def needs_adjusting(record: Record, live: Live, plan: Plan) -> bool:
    """Whether the stable generation, which must be the plan's, has to be changed in place."""
    return any(drift.of_stable(record, live, plan))


def needs_standby(record: Record, read_live: Callable[[], Live], plan: Plan) -> bool:
    """Whether the plan's standby has to be started or changed. It reads the cluster only for one that runs."""
    standby = plan.standby
    if standby is None:
        return False
    return record.standby != standby.generation or any(drift.of_generation(record, read_live(), standby))


def begun(record: Record, update: Update, candidate: str | None = None) -> Record:
    """Returns the record in the first phase of an update."""
    entry = record.generations.get(candidate or "")
    if candidate and (entry is None or entry.stage in (Stage.FAILED, Stage.STOPPED)):
        raise RolloutError(f"Another run has stopped {candidate} since this one was planned. Run `pulumi up` again.")
    return record.but(phase=ROUTES[update.strategy].forward[0], update=update, candidate=candidate)


def resumed(record: Record, plan: Plan, is_serving: bool) -> Record:
    """Returns the record from which to go on with an update that an earlier run has left, perhaps for another plan."""
    update, phase = record.update, record.phase
    if update is None or phase not in (*ROUTES[update.strategy].forward, *ROUTES[update.strategy].back):
        return record if phase == Phase.SUSPENDED and update is None else record.settled()
    has_failed = update.failure and record.candidate == plan.generation
    if record.is_recreating and not is_serving and plan.generation != record.stable and not has_failed:
        # Going back first, or pulling, would only add downtime.
        return begun(record, update.but(failure=None), plan.generation).but(phase=Phase.RECREATING)
    if not can_go_back(update.strategy, phase):
        return record
    if update.failure:
        return _advanced(record, update, update.failure.reason)
    if phase in SHARING_PHASES and record.candidate == plan.generation:
        return record
    had_no_traffic = phase in (Phase.PULLING, Phase.GATING, Phase.WARMING) and not record.is_recreating
    if had_no_traffic or (phase == Phase.ADJUSTING and record.stable == plan.generation):
        return record.settled()  # There is nothing to undo, and the plan begins again with the same pods.
    return _advanced(record, update, Reason.SUPERSEDED)


def is_going_back(record: Record) -> bool:
    return record.update is not None and record.phase in ROUTES[record.update.strategy].back


def is_serving(run: Run) -> bool:
    return any(run.can_serve(service.selector) for service in run.cluster.serve_services())


def _advanced(record: Record, update: Update, failure: Reason | None) -> Record:
    phase = next_phase(update.strategy, record.phase, failure is not None)
    if phase == Phase.CANARY and update.canary_weight is None:
        phase = next_phase(update.strategy, phase, failed=False)
    if failure and can_go_back(update.strategy, record.phase):
        record = record.but(update=update.but(failure=Failure(phase=record.phase, reason=failure)))
    if phase == Phase.DRAINING and record.candidate:
        # With revision 0, a candidate that keeps the traffic without having passed is never taken for a good release.
        record = record.with_generation(record.candidate, revision=0 if failure else max(1, update.revision))
        record = record.but(stable=record.candidate, candidate=None, adopted_selector=None)
    return (record.settled() if phase == ROUTES[update.strategy].end else record).but(phase=phase)


def stored_plan(run: Run) -> Plan:
    stored = run.record.plan and run.cluster.secret(run.record.plan, names.PLAN_KEY)
    if not stored:
        raise ClusterError(f"Secret {run.record.plan} has been deleted. Run `pulumi up --refresh`.")
    return Plan.from_bytes(stored)
