"""Draining a generation that no Service selects, and stopping its pods."""

from collections.abc import Collection, Mapping

from rayservice.model.units import format_duration
from rayservice.pod import protocol
from rayservice.rollout.run import QUICK_POLL, Run
from rayservice.rollout.runtime import read_runtime
from rayservice.state.observations import Report
from rayservice.state.record import Stage

from .sidecars import Lingering
from .switch import is_in_endpoints, point_standby

_QUIET = 1.0
"""The seconds without a request after which a client counts as idle and not as between two requests."""
_DRAIN_POLL = 0.5
_STOP_WAIT = 60


def retire_others(run: Run, spared: Collection[str | None]) -> list[str]:
    """Returns the generations whose pods it has told to stop."""
    others = sorted({group.generation for group in run.cluster.groups() if group.replicas} - set(spared))
    for generation in others:
        retire(run, generation)
    return others


def retire(run: Run, generation: str) -> None:
    """Every proxy is drained before any pod stops, since a proxy calls replicas on other pods."""
    entry = run.record.generations.get(generation)
    if entry is None or entry.stage == Stage.GATED:
        drain(run, generation)
    if entry and entry.stage != Stage.STOPPED:
        standby = None if run.record.standby == generation else run.record.standby
        run.save(lambda record: record.with_generation(generation, stage=Stage.STOPPED).but(standby=standby))
    stop(run, generation)


def stop(run: Run, generation: str) -> None:
    running = [
        group for group in run.cluster.groups() if group.generation == generation and (group.replicas or group.bounds)
    ]
    if running:
        run.cluster.run_scaler(generation, False)
        run.ray.tell(run.pods(generation), protocol.FINISH)
        for group in running:
            run.cluster.scale(generation, group.name, 0)
        run.announce("Stopped", f"{generation}: stopped")


def drain(run: Run, generation: str) -> None:
    """Ends when the generation is out of the endpoints, `minDrain` has passed, and no request is there or just was."""
    point_standby(run, None, only_from=generation)
    if not any(pod.running for pod in run.pods(generation)):
        return
    settings = read_runtime(run.cluster, generation)
    end = run.clock.now() + settings.drain_timeout
    run.announce("Draining", f"{generation}: draining")
    action = protocol.CLOSE
    while True:
        listed = is_in_endpoints(run, generation)
        reports = run.ray.tell(run.pods(generation), action)
        waited = not listed and run.clock.now() - run.left_at[generation] >= settings.min_drain
        quiet = waited and all(
            report and not report.in_flight and report.quiet_for >= _QUIET for report in reports.values()
        )
        if quiet and action == protocol.HANG_UP:
            return
        if not quiet and run.clock.now() >= end:
            _cut(run, generation, reports, settings.drain_timeout)
            return
        action = protocol.HANG_UP if quiet else protocol.CLOSE
        if not quiet:
            run.progress.show(f"{generation}: draining, {_requests(reports)} in flight")
            run.clock.sleep(_DRAIN_POLL)


def wait_until_gone(run: Run, generation: str) -> None:
    end, lingering = run.clock.now() + _STOP_WAIT, Lingering(run)
    while pods := run.pods(generation):
        if run.clock.now() >= end:
            stuck = ", ".join(pod.name for pod in pods)
            run.progress.warn(f"Pods of {generation} are still stopping; is their node down? {stuck}")
            return
        lingering.remove(pods)
        run.progress.show(f"{generation}: waiting for its pods to stop")
        run.clock.sleep(QUICK_POLL)


def _cut(run: Run, generation: str, reports: Mapping[str, Report | None], timeout: float) -> None:
    run.ray.tell(run.pods(generation), protocol.HANG_UP)
    oldest = [f"{request} in pod {pod}" for pod, report in reports.items() if report for request in report.oldest]
    silent = [f"pod {pod} gave no count" for pod, report in reports.items() if report is None]
    text = (
        f"{generation} was not quiet within rollout.drainTimeout ({format_duration(timeout)}); cut {_requests(reports)}"
    )
    text = "\n  ".join([text, *oldest[:10], *silent[:10]])
    run.progress.warn(text)
    run.announce("DrainTimedOut", text, warning=True)


def _requests(reports: Mapping[str, Report | None]) -> str:
    count = sum(report.in_flight for report in reports.values() if report)
    return f"{count} request{'s' * (count != 1)}"
