"""Time in a queue, which has a timeout of its own and does not count towards `readyTimeout`."""

from collections.abc import Sequence

from rayservice.health.findings import Finding
from rayservice.model.rollout import Rollout
from rayservice.model.units import format_duration
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.run import Run
from rayservice.rollout.stopwatch import describe
from rayservice.state import names
from rayservice.state.plan import Plan
from rayservice.state.reasons import Reason

_WORTH_AN_EVENT = 5  # Every pod is in its queue for a moment.


class QueueTime:
    def __init__(self, run: Run, generation: str) -> None:
        self._run, self._generation = run, generation
        self.seconds = 0.0
        self._last_poll = 0.0
        self._state = "never"
        self._limit: float | None = None

    def count(self, queued: Sequence[Finding], elapsed: float) -> None:
        """Takes a poll's findings of queues, and the stopwatch's time. Raises after `rollout.queueTimeout`."""
        run, interval, self._last_poll = self._run, elapsed - self._last_poll, elapsed
        self.seconds += interval if queued else 0
        waited = format_duration(round(self.seconds))
        if queued and self.seconds >= self._timeout():
            text = f"not admitted within rollout.queueTimeout ({format_duration(self._timeout())})"
            raise ReleaseFailed(Reason.QUEUED, f"{text}:\n{describe(run, queued)}")
        if queued and self._state == "never" and self.seconds >= _WORTH_AN_EVENT:
            self._state = "waiting"
            run.announce("Queued", run.progress.redact(f"{self._generation}: {queued[0].text}"))
        elif not queued and self._state == "waiting":
            self._state = "admitted"
            run.announce("Admitted", f"{self._generation}: admitted after {waited} in the queue")

    def _timeout(self) -> float:
        """Reads it from the stored plan, and only once a pod is queued."""
        if self._limit is None:
            stored = self._run.cluster.secret(self._run.record.plan or "", names.PLAN_KEY)
            self._limit = Plan.from_bytes(stored).settings.queue_timeout if stored else Rollout().queue_timeout
        return self._limit
