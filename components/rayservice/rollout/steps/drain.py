"""The phases that stop a generation: DRAINING for the one that was replaced, and DISCARDING for one that failed."""

from collections.abc import Collection, Mapping

from rayservice.model.fields import Document
from rayservice.model.units import format_duration
from rayservice.pod import protocol
from rayservice.rollout import invariants
from rayservice.rollout.run import Run
from rayservice.rollout.runtime import read_runtime
from rayservice.state.generation import Stage
from rayservice.state.observations import Report
from rayservice.state.plan import Plan
from rayservice.state.reasons import Reason
from rayservice.state.record import Phase, Record, Strategy

from .forwarding import forward_to_fallback, stop_forwarding, stop_splitting_to
from .selectors import is_in_endpoints, set_selector, set_standby_selector
from .shutdown import stop, wait_until_gone
from .sizes import try_to_restore

Reports = Mapping[str, Report | None]

_QUIET = 1.0
"""The seconds without a request after which a client counts as idle and not as between two requests."""
_DRAIN_POLL = 0.5
_FORWARDING_REFRESH = 5


def retire_predecessor(run: Run, plan: Plan) -> None:
    """The candidate is the stable generation by now, and the one before it has no role."""
    set_selector(run, plan, run.record.stable)
    retire_others(run, generations_to_keep(run.record, plan))


def discard_candidate(run: Run, plan: Plan) -> None:
    """Keeps its pods for `keepFailed`, unless the stable generation needs their room."""
    record, candidate = run.record, run.record.candidate
    if candidate and candidate in generations_to_keep(record, plan):
        return
    took_room = record.strategy in (Strategy.ROLLING, Strategy.RECREATE)
    if record.strategy == Strategy.ROLLING and record.failure:
        took_room = record.failure.phase not in (Phase.GATING, Phase.CANARY)
    if candidate and plan.settings.keep_failed and candidate in plan.generations and not took_room:
        if record.generations[candidate].stage == Stage.GATED:
            drain(run, candidate, is_final=False)
        run.writer.save(run.record.with_generation(candidate, stage=Stage.FAILED).without_role(candidate))
    elif candidate:
        retire(run, candidate)
        wait_until_gone(run, candidate)
    try_to_restore(run, plan)


def generations_to_keep(record: Record, plan: Plan) -> set[str | None]:
    """Returns the generations that have a role or are in the plan, without a candidate that has failed."""
    kept = {record.stable, record.standby, *plan.generations}
    harmless = [Reason.SUPERSEDED, Reason.SELECTED_BY_HAND]
    harmless += [Reason.CANCELLED] if record.candidate == record.standby else []
    if record.failure and record.failure.reason not in harmless:
        kept.discard(record.candidate)
    return kept


def retire_others(run: Run, kept: Collection[str | None]) -> list[str]:
    """Retires every other generation that has been started, and returns their names."""
    started = {name for name, entry in run.record.generations.items() if entry.stage not in (Stage.NEW, Stage.STOPPED)}
    started |= {group.generation for group in run.cluster.groups() if group.replicas}
    # A run may have been killed between marking a generation as stopped and stopping it.
    marked = {name for name, entry in run.record.generations.items() if entry.stage == Stage.STOPPED}
    others = sorted(started - (set(kept) - marked))
    for generation in others:
        retire(run, generation)
    return others


def retire(run: Run, generation: str) -> None:
    """Drains every proxy before any pod stops, since a proxy calls replicas on other pods."""
    entry = run.record.generations.get(generation)
    # One that still has pods after it was stopped may have been selected by hand in between.
    if (
        entry is None
        or entry.stage == Stage.GATED
        or (entry.stage == Stage.STOPPED and any(run.sizes(generation).values()))
    ):
        drain(run, generation)
    invariants.require_unselected(run.cluster, generation)
    if entry:
        run.writer.save(run.record.with_generation(generation, stage=Stage.STOPPED).without_role(generation))
    stop(run, generation)


def drain(run: Run, generation: str, *, is_final: bool = True) -> None:
    """Waits until the generation has been out of the endpoints for `minDrain`, and has no requests left.

    Unless `is_final`, its pods go on running, and answer for themselves again.
    """
    stop_splitting_to(run, generation)
    set_standby_selector(run, None, only_from=generation)
    if not any(pod.running for pod in run.pods(generation)):
        return
    run.announce("Draining", f"{generation}: draining")
    reports = _wait_until_quiet(run, generation, {"final": is_final})
    if not is_final and _is_forwarding(reports):
        stop_forwarding(run, generation)


def _wait_until_quiet(run: Run, generation: str, details: Document) -> Reports:
    settings = read_runtime(run, generation)
    end, refreshed = run.now() + settings.drain_timeout, run.now()
    action = protocol.CLOSE
    while True:
        if listed := is_in_endpoints(run, generation):
            invariants.require_unselected(run.cluster, generation)
        reports = run.writer.orders.send(run.pods(generation), action, details)
        waited = not listed and run.now() - run.left_at[generation] >= settings.min_drain
        quiet = waited and all(map(_is_quiet, reports.values()))
        if quiet and action == protocol.HANG_UP:
            return reports
        if not quiet and run.now() >= end:
            _cut_requests(run, generation, reports, settings.drain_timeout)
            return reports
        if _is_forwarding(reports) and run.now() >= refreshed + _FORWARDING_REFRESH:
            forward_to_fallback(run, generation)
            refreshed = run.now()
        action = protocol.HANG_UP if quiet else protocol.CLOSE
        if not quiet:
            run.progress.show(f"{generation}: draining, {_requests(reports)} in flight")
            run.sleep(_DRAIN_POLL)


def _is_quiet(report: Report | None) -> bool:
    return bool(report and not report.in_flight and not report.unseen and report.quiet_for >= _QUIET)


def _is_forwarding(reports: Reports) -> bool:
    return any(report and report.forwarding for report in reports.values())


def _cut_requests(run: Run, generation: str, reports: Reports, timeout: float) -> None:
    run.writer.orders.send(run.pods(generation), protocol.HANG_UP)
    oldest = [f"{request} in pod {pod}" for pod, report in reports.items() if report for request in report.oldest]
    silent = [f"pod {pod} gave no count" for pod, report in reports.items() if report is None or report.unseen]
    text = (
        f"{generation} was not quiet within rollout.drainTimeout ({format_duration(timeout)}); cut {_requests(reports)}"
    )
    run.progress.warn("\n  ".join([text, *oldest[:10], *silent[:10]]))
    run.announce("DrainTimedOut", text, warning=True)


def _requests(reports: Reports) -> str:
    count = sum(report.in_flight for report in reports.values() if report)
    return f"{count} request{'s' * (count != 1)}"
