"""The phases that move the traffic: SWITCHING gives it to the candidate, and RETURNING gives it back."""

from collections.abc import Callable, Mapping
from functools import partial

from rayservice.model.units import format_duration
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.run import POLL, Run
from rayservice.state.generation import Stage
from rayservice.state.plan import Plan
from rayservice.state.reasons import Reason
from rayservice.state.record import Phase, Strategy

from . import selectors
from .bake import Bake, require_ready_pod
from .forwarding import end_step, forward_to_fallback, stop_splitting_to
from .sizes import try_to_restore

_NOT_ITS_FAULT = (Reason.SUPERSEDED, Reason.CANCELLED, Reason.UNOBSERVABLE)
_FROM_OUTSIDE = (Reason.SUPERSEDED, Reason.CANCELLED)
"""The phase did not fail by itself, and so has not cleaned up."""


def switch_to_candidate(run: Run, plan: Plan) -> None:
    record, candidate = run.record, plan.generation
    assert record.update
    standby = None if record.standby == candidate else record.standby
    run.writer.save(record.but(standby=standby, revision=max(record.revision, record.update.revision)))
    require_ready_pod(run)
    if record.fallback:
        bake = Bake(run, plan)
        _overlap(run, plan, record.fallback, candidate, lambda: bake.poll() or True)
    selectors.set_selector(run, plan, candidate)
    run.announce("Switched", f"{candidate}: has the traffic")
    stop_splitting_to(run, candidate)
    if record.fallback and plan.settings.bake:
        run.announce("Baking", f"{candidate}: its bake of {format_duration(plan.settings.bake)} begins")


def switch_back(run: Run, plan: Plan) -> None:
    """Fails if the candidate has Ready pods and there are none to go back to, since the writer then refuses."""
    record = run.record
    stable, candidate, failed_in = record.stable, record.candidate, record.failure and record.failure.phase
    stop_splitting_to(run, candidate)
    if stable and record.failure and failed_in == Phase.CANARY and record.failure.reason in _FROM_OUTSIDE:
        end_step(run, stable)
    had_traffic = selectors.has_traffic(run, candidate)
    if had_traffic and not run.can_serve(record.fallback):
        try_to_restore(run, plan, even_if_not_pinned=True)
    if candidate and had_traffic:
        is_harmless = partial(_is_harmless, run, plan, candidate)
        # A load balancer needs time to find the stable generation again, unless that never left the Service.
        if is_harmless() and (failed_in == Phase.BAKING or not selectors.has_traffic(run, stable)):
            _overlap(run, plan, record.selector(candidate), stable, is_harmless)
    try:
        if not stable and record.adopted_selector:
            selectors.set_serve_selector(run, plan, record.adopted_selector)
        else:
            selectors.set_selector(run, plan, stable)
    except ReleaseFailed as refusal:
        if candidate and had_traffic and record.generations[candidate].stage == Stage.GATED:
            raise
        run.progress.warn(str(refusal))  # The Ready pods are not the candidate's, so it must not take their place.
    if (had_traffic or record.strategy == Strategy.RECREATE) and run.can_serve(record.fallback):
        run.announce("RolledBack", f"{stable or 'what the Service selected before'}: has the traffic again")
    if candidate and candidate != record.standby and failed_in != Phase.GATING:
        selectors.disable_keep_alive(run, candidate)


def _is_harmless(run: Run, plan: Plan, candidate: str) -> bool:
    """Whether the candidate may stay behind the Service. One that has failed may only if it forwards every request."""
    if run.record.failure is None or run.record.failure.reason in _NOT_ITS_FAULT:
        return True
    if not (run.can_serve(run.record.selector(candidate)) and run.can_serve(run.record.fallback)):
        return False
    is_forwarding = forward_to_fallback(run, candidate)
    if plan.settings.overlap and not is_forwarding:
        run.progress.warn(f"{candidate} cannot forward its requests, so it leaves the Service now, with no overlap.")
    return is_forwarding


def _overlap(run: Run, plan: Plan, source: Mapping[str, str], to: str | None, may_go_on: Callable[[], bool]) -> None:
    """Keeps both sides behind the Service, for a load balancer that drops targets at once and adds them late."""
    target = run.record.selector(to) if to else run.record.adopted_selector
    if not (plan.settings.overlap and target and run.can_serve(source) and run.can_serve(target)):
        return
    if all(service.selects(target) for service in run.cluster.serve_services()):
        return
    both = selectors.selector_of_both(source, target)
    selectors.label(run, (*run.cluster.pods(source), *run.cluster.pods(target)), both)
    selectors.set_serve_selector(run, plan, both)
    sharing = f"shares the traffic for {format_duration(plan.settings.overlap)}"
    run.announce("Overlapping", f"{to or 'what the Service selected before'}: {sharing}")
    if to:
        selectors.enable_keep_alive(run, run.pods(to))
    end = run.now() + plan.settings.overlap
    while (left := end - run.now()) > 0:
        run.progress.show(f"both generations are behind the Service, {format_duration(left)} left")
        if not may_go_on():
            return
        run.sleep(min(POLL, left))
        selectors.label(run, (*run.cluster.pods(source), *run.cluster.pods(target)), both)
