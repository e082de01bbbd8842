"""The deployer's side of `rollout.failsafe`: it starts the pod before it takes the lease, and removes it at the end."""

import uuid

from rayservice.health import findings
from rayservice.health.reconcile import reconcile
from rayservice.model.errors import Cancelled, Interrupted, RayServiceError
from rayservice.model.groups import HEAD_GROUP
from rayservice.model.units import format_duration
from rayservice.state import names
from rayservice.state.errors import ClusterError
from rayservice.state.history import Attempt, Result
from rayservice.state.observations import Snapshot
from rayservice.state.plan import Plan
from rayservice.state.record import Record

from .errors import ReleaseFailed, RolloutError
from .interfaces import Launcher
from .machine import can_go_back, has_work
from .run import QUICK_POLL, Run
from .stopwatch import Stopwatch, describe

_ADVICE = "Nothing was changed. To update without it, set rollout.failsafe: false."


def start_failsafe(run: Run, plan: Plan, launcher: Launcher) -> str | None:
    """Returns its name once it runs, or None if this run has no update to make. Until then an earlier one stays."""
    live = run.cluster.live()
    record = reconcile(run.cluster.record() or Record(), live)
    if not has_work(record, live, plan):
        return None
    name = names.failsafe_name(run.cluster.service, uuid.uuid4().hex[:6])
    source = record.stable if HEAD_GROUP in live.sizes(record.stable) else None
    try:
        launcher.create(name, source or plan.generation)
        _wait_until_started(run, plan, launcher, name)
    except Interrupted:
        launcher.abandon(name)
        raise
    except (ReleaseFailed, ClusterError) as error:
        launcher.abandon(name)
        image = f"the image of {source or plan.generation}"
        raise RolloutError(f"The failsafe cannot run on {image}: {error}\n{_ADVICE}") from None
    return name


def remove_failsafes(run: Run, launcher: Launcher, own: bool) -> None:
    """Removes this run's own, or all others. It only warns, since one that runs also removes itself."""
    try:
        for name in launcher.names():
            if (name == run.record.failsafe) == own:
                launcher.remove(name)
    except ClusterError as error:
        run.progress.warn(f"The failsafe was not removed: {error}")


def hand_over(run: Run, launcher: Launcher, interruption: RayServiceError) -> str | None:
    """Passes a cancellation on to the failsafe. Returns what that will do now, or None if there is none."""
    stored = launcher.cancel(run.writer.lease.runner) if isinstance(interruption, Cancelled) else None
    record = stored or run.record
    if not (record.failsafe and record.runner):
        return None
    what = "finishes the update, or goes back if it fails"
    if record.is_cancelled:
        what = (
            "goes back" if can_be_cancelled(record) or record.failure else "finishes the update, which is past undoing"
        )
    logs = f"kubectl -n {run.cluster.namespace} logs -f deployment/{record.failsafe}"
    return f"The failsafe now {what}. To follow it: {logs}"


def can_be_cancelled(record: Record) -> bool:
    update = record.update
    return bool(update and not (update.failure or update.has_passed) and can_go_back(update.strategy, record.phase))


def account_of_takeover(attempt: Attempt | None, service: str, namespace: str) -> str:
    """Says what the failsafe did after the last deployer had gone."""
    if attempt is None or attempt.taken_over_in is None:
        return "The last deployer went away between two updates, so its failsafe had nothing to finish."
    text = f"The failsafe took over the update to {attempt.generation} in the phase {attempt.taken_over_in}"
    if attempt.failure:
        logs = f"For the evidence: rayservice logs {service} -n {namespace} --failed"
        return f"{text}, and went back: {attempt.failure.reason} in the phase {attempt.failure.phase}. {logs}"
    return (
        f"{text}, and finished it." if attempt.result == Result.SUCCEEDED else f"{text}. This run goes on from there."
    )


def _wait_until_started(run: Run, plan: Plan, launcher: Launcher, name: str) -> None:
    stopwatch, timeout = Stopwatch(run), plan.settings.ready_timeout
    while not launcher.is_started(name):
        pods = tuple(run.cluster.pods({names.FAILSAFE_LABEL: name}))
        containers = [container for pod in pods for container in pod.containers]
        if ended := next((item for item in containers if item.exit_code is not None), None):
            raise ClusterError(ended.exit_message.strip().rpartition("\n")[2] or f"it ended: {ended.exit_reason}")
        pulls = run.cluster.failed_pulls() if any(item.has_failed_to_pull for item in containers) else {}
        found = list(findings.of_pods(Snapshot((), pods, failed_pulls=pulls)))
        stopwatch.judge(found)
        if stopwatch.elapsed >= timeout:
            cause = describe(run, found)
            raise ClusterError(f"it has not started within rollout.readyTimeout ({format_duration(timeout)}). {cause}")
        run.progress.show("; ".join(["starting the failsafe", *(item.text for item in found[:1])]))
        run.sleep(QUICK_POLL)
