"""Collects a failed release's logs while the update goes back, and adds what they tell to its error."""

from concurrent.futures import Future, wait
from dataclasses import replace

from rayservice.health.evidence import LogEvent, explain, stored
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.outcome import Outcome
from rayservice.rollout.run import Run
from rayservice.state.record import UNDOING_PHASES, Phase

_READ_TIMEOUT = 10
_MARGIN = 1


class EvidenceCollector:
    """Serves one update, and reads only what was logged since that began."""

    def __init__(self, run: Run) -> None:
        self._run, self._began = run, run.clock.now()
        self._reading: tuple[ReleaseFailed, Future[list[LogEvent]]] | None = None
        self._explained: ReleaseFailed | None = None

    def collect(self, generation: str | None, error: ReleaseFailed) -> None:
        """Begins to read the logs, and returns at once."""
        if generation:
            self._reading = error, self._run.ray.logs(generation, self._run.clock.now() - self._began + _MARGIN)

    def conclude(self, next_phase: Phase) -> None:
        """Once the old release has its traffic back, waits a little for the logs, and gives them to the history."""
        if self._reading is None or next_phase in UNDOING_PHASES:
            return
        (error, reading), self._reading, run = self._reading, None, self._run
        is_read = bool(wait([reading], _READ_TIMEOUT).done) and reading.exception() is None
        events = [event.redacted(run.progress.redact) for event in reading.result()] if is_read else []
        text = run.progress.redact(str(error))
        text = "\n".join([text, *explain(events, error.reason, text)])
        run.history.attach(stored(events, text))
        if events:
            text += f"\nFor more of its logs: rayservice logs {run.cluster.service} -n {run.cluster.namespace} --failed"
        elif not is_read:
            text += "\nIts logs could not be read."
        self._explained = ReleaseFailed(error.reason, text)

    def added_to(self, outcome: Outcome) -> Outcome:
        return replace(outcome, failure=self._explained) if self._explained else outcome
