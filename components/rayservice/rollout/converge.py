"""One `pulumi up`: it finishes or undoes what an earlier run left, then begins the updates that the plan needs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from rayservice.model.errors import RayServiceError
from rayservice.state import names
from rayservice.state.canary import steps_of
from rayservice.state.generation import Stage
from rayservice.state.history import Release
from rayservice.state.plan import Plan
from rayservice.state.record import Record, Recoveries, Strategy, Update

from . import machine
from .errors import ReleaseFailed, RolloutError, TakenOver
from .failsafe import account_of_takeover, hand_over, remove_failsafes
from .garbage import collect_garbage
from .interfaces import Launcher
from .outcome import Outcome, explain_failure, explain_interruption
from .register import register
from .run import Run
from .steps import selectors
from .steps.drain import retire_others
from .steps.forwarding import give_standby_traffic, warn_if_not_split
from .steps.sizes import try_to_restore

_RECOVERIES_FORGOTTEN_AFTER = 24 * 3600


@dataclass(frozen=True)
class Request:
    plan: Plan
    objects: Mapping[str, str]
    """The uid of each object that Pulumi holds for the plan, by `Kind/name`."""
    in_state: Collection[str] = ()
    """The generations that an earlier run is known to have left in Pulumi's state."""
    recovery: bool = False
    deployed: str = ""
    """Stored beside the record once the run has succeeded."""
    releases: Mapping[str, Release] = field(default_factory=dict)
    """For the history, by generation: those of the plan, and one that serves and was deployed with no history."""
    commit: str = ""


def converge(run: Run, request: Request, launcher: Launcher) -> None:
    """Returns only if the plan's release has passed and serves. Otherwise raises RolloutError."""
    try:
        register(run, request.plan, request.objects, request.in_state, launcher)
        run.history.open(request.plan, request.releases, request.commit)
        if run.writer.lease.before.is_taken_over:
            run.progress.warn(account_of_takeover(run.history.last_attempt, run.cluster.service, run.cluster.namespace))
        outcome = _converge(run, request)
        error = explain_failure(run, request.plan, outcome) if outcome.failure else _not_serving(run, request.plan)
        run.history.close(request.plan, has_succeeded=not error)
        run.writer.lease.release({} if error else {names.DEPLOYED_KEY: request.deployed})
        if run.record.failsafe:
            remove_failsafes(run, launcher, own=True)
    except TakenOver as taken:
        error = f"{taken} This run changes nothing more, and that one finishes or undoes the update."
    except RayServiceError as interruption:
        error = f"{interruption}\n{hand_over(run, launcher, interruption) or explain_interruption(run.record)}"
    if error:
        raise RolloutError(error)


def _converge(run: Run, request: Request) -> Outcome:
    plan = request.plan
    for update in (_suspend,) if plan.suspend else (_resume, _release, _adjust, _standby):
        if (record := update(run, request)) is None:
            continue
        if (outcome := machine.drive(run, record)).failure:
            return outcome
        clean_up(run, plan)
    route_to_standby(run, plan)
    collect_garbage(run)
    return Outcome()


def route_to_standby(run: Run, plan: Plan) -> None:
    if plan.standby:
        selectors.set_standby_selector(run, run.record.standby)
        if run.record.stable:
            give_standby_traffic(run, plan, run.record.stable)
            warn_if_not_split(run, run.record.stable)


def _suspend(run: Run, _request: Request) -> Record:
    return machine.begun(run.record.settled().but(stable=None), Update(strategy=Strategy.SUSPEND))


def _resume(run: Run, request: Request) -> Record:
    record = run.record
    if record.failure and record.candidate:
        run.progress.warn(f"An earlier run was going back from {record.candidate} ({record.failure.reason}).")
    return machine.resumed(record, request.plan, machine.is_serving(run))


def _release(run: Run, request: Request) -> Record | None:
    plan, record = request.plan, run.record
    if record.stable == plan.generation:
        return None
    record = record.but(adopted_selector=_adopted_selector(run, plan))
    if request.recovery:
        now, before = run.clock.now(), record.recoveries
        count = 1 if now - before.last > _RECOVERIES_FORGOTTEN_AFTER else before.count + 1
        record = record.but(recoveries=Recoveries(count=count, last=now))
        run.announce("Recovering", f"{record.stable}: unhealthy for too long; replacing it", warning=True)
    strategy = _strategy(run, plan)
    first_weight = "0%" if steps_of(record, plan, strategy) else None
    if plan.settings.canary and record.adopted_selector:
        run.progress.warn("The adopted Service's pods cannot forward requests, so rollout.canary is skipped.")
    update = Update(strategy=strategy, revision=_next_revision(run), canary_weight=first_weight)
    return machine.begun(record, update, plan.generation)


def _adjust(run: Run, request: Request) -> Record | None:
    plan, record = request.plan, run.record
    if not machine.needs_adjusting(record, run.cluster.live(), plan):
        return None
    revision = record.revision if record.generations[plan.generation].identity == plan.identity else _next_revision(run)
    return machine.begun(record, Update(strategy=Strategy.IN_PLACE, revision=revision, sizes=plan.sizes))


def _standby(run: Run, request: Request) -> Record | None:
    if not machine.needs_standby(run.record, run.cluster.live, request.plan):
        return None
    return machine.begun(run.record, Update(strategy=Strategy.STANDBY), request.plan.standby_generation)


def _next_revision(run: Run) -> int:
    """A record that was lost or restored may have forgotten revisions that the history has."""
    return max(run.record.revision, run.history.last_revision) + 1


def _strategy(run: Run, plan: Plan) -> Strategy:
    """Returns the plan's strategy, unless there is no generation to take room from, or no need for room."""
    record, generation = run.record, plan.generation
    if record.stable is None or record.standby == generation:
        return Strategy.BLUE_GREEN
    if record.generations[generation].stage == Stage.GATED and run.can_serve(record.selector(generation)):
        sizes = run.sizes(generation)
        if all(sizes.get(group, 0) >= size for group, size in plan.sizes.items()):
            return Strategy.BLUE_GREEN
    return Strategy(plan.settings.strategy)


def clean_up(run: Run, plan: Plan) -> None:
    """Points the Services at the stable generation, stops those with no role, and restores the stable one's size."""
    if run.record.standby not in (None, plan.generation, plan.standby_generation):
        run.writer.save(run.record.but(standby=None))
    if run.record.stable:
        give_standby_traffic(run, plan, run.record.stable)
    if not _adopted_selector(run, plan):
        try:
            selectors.set_selector(run, plan, run.record.stable)
        except ReleaseFailed as refusal:  # An update may yet bring Ready pods.
            run.progress.warn(str(refusal))
    retire_others(run, {plan.generation, plan.standby_generation, run.record.stable})
    # A new generation that has passed the gate may hold the very room that the stable one would need.
    if run.record.stable == plan.generation or run.record.generations[plan.generation].stage != Stage.GATED:
        try_to_restore(run, plan)


def _adopted_selector(run: Run, plan: Plan) -> dict[str, str] | None:
    """Returns the selector of an adopted Service, which keeps its pods until our first generation passes the gate."""
    service = None if run.record.stable else run.cluster.find("Service", plan.serve_service)
    if service and service.selector:
        pods = run.cluster.pods(service.selector)
        return dict(service.selector) if any(names.SERVICE_LABEL not in pod.labels for pod in pods) else None
    return None


def _not_serving(run: Run, plan: Plan) -> str | None:
    """Returns why the run must not succeed, going by the live Services and pods."""
    if plan.suspend:
        return None
    selector = run.record.selector(plan.generation)
    if not run.record.generations[plan.generation].revision:
        return f"{plan.generation} has not passed its bake. Run `pulumi up` again."
    if not all(service.selects(selector) for service in run.cluster.serve_services()):
        return f"The Service no longer selects {plan.generation}. Run `pulumi up` again."
    return None if run.can_serve(selector) else f"{plan.generation} has no Ready pod. Run `pulumi up` again."
