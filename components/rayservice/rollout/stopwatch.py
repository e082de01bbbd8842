"""Timeouts and grace periods. Time in which a generation could not be seen counts neither for it nor against it."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from rayservice.health import findings
from rayservice.health.findings import Finding
from rayservice.model.units import format_duration
from rayservice.state.errors import ClusterError
from rayservice.state.observations import Snapshot
from rayservice.state.reasons import Reason

from .errors import ReleaseFailed
from .run import POLL, Run

MAX_UNOBSERVED = 120
_MAX_LISTED = 5


class Stopwatch:
    def __init__(self, run: Run) -> None:
        self._run, self._last_poll = run, run.now()
        self.elapsed = 0.0
        """The seconds in which the generation was seen."""
        self._unobserved = 0.0
        self._since: dict[str, float] = {}

    def judge(self, found: Sequence[Finding]) -> None:
        """Takes one poll's findings. Raises once a fault outlasts its grace period, or polls fail for too long."""
        interval, self._last_poll = self._run.now() - self._last_poll, self._run.now()
        obstacle = next((item for item in found if item.reason == Reason.UNOBSERVABLE), None)
        faults = [item for item in found if item.is_fault]
        if obstacle:
            self._unobserved += interval
        else:
            self.elapsed += min(interval, POLL) if self._unobserved else interval
            self._unobserved = 0
            self._since = {item.subject: self._since[item.subject] for item in faults if item.subject in self._since}
        since = [self._since.setdefault(item.subject, self.elapsed) for item in faults]
        if overdue := [item for item, start in zip(faults, since, strict=True) if self.elapsed - start >= item.grace]:
            raise ReleaseFailed(overdue[0].reason, describe(self._run, overdue))
        if obstacle and self._unobserved >= MAX_UNOBSERVED:
            text = f"it could not be observed for {format_duration(MAX_UNOBSERVED)}: {obstacle.text}"
            raise ReleaseFailed(Reason.UNOBSERVABLE, f"{text}\nThat says nothing about the release.")


def look(run: Run, generation: str, timeout: float) -> Snapshot:
    """Polls until the dashboard answers, since its silence must not read as a cluster with no workers or replicas."""
    stopwatch = Stopwatch(run)
    while (snapshot := run.observe(generation)).head and snapshot.serve is None:
        found = list(findings.of_nodes(snapshot, {}))
        stopwatch.judge(found)
        if not snapshot.forward_error and stopwatch.elapsed >= timeout:
            raise ReleaseFailed(found[0].reason, found[0].text)
        run.sleep(POLL)
    return snapshot


def describe(run: Run, found: Iterable[Finding]) -> str:
    listed = list(found)
    lines = [_with_log(run, finding).in_full() for finding in listed[:_MAX_LISTED]]
    return "\n".join(lines + ([f"and {len(listed) - _MAX_LISTED} more"] if len(listed) > _MAX_LISTED else []))


def _with_log(run: Run, finding: Finding) -> Finding:
    if not finding.detail and finding.log_of:
        with suppress(ClusterError):  # A log that cannot be read must not hold up the rollback.
            return replace(finding, detail=run.cluster.log_tail(*finding.log_of))
    return finding
