"""`rollout.analysis` while a release has traffic: it keeps the old generation's side, and says when a step may pass."""

from collections.abc import Mapping

from rayservice.health import analysis
from rayservice.health.analysis import Verdict
from rayservice.health.failures import Observed
from rayservice.model.canary import Analysis
from rayservice.model.units import format_duration
from rayservice.pod import protocol
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.run import Run
from rayservice.state.canary import has_served
from rayservice.state.history import Comparison
from rayservice.state.observations import Report, Snapshot, Window
from rayservice.state.plan import Plan
from rayservice.state.reasons import Reason
from rayservice.state.record import Phase

from .queries import Queries

_SIDE_BY_SIDE = (Phase.CANARY, Phase.ROLLING, Phase.SWITCHING)
_ADVICE = {Reason.TOO_LITTLE_TRAFFIC: "\nSend it traffic, raise the weight, or lower rollout.analysis.minRequests."}
_NOTHING_TO_COMPARE = (
    "The old generation reports no latencies, so rollout.analysis.latency.maxIncrease was not judged. It has had no "
    "traffic, or it was deployed by an earlier release of this package."
)


def analysis_of(run: Run, plan: Plan) -> Analysis | None:
    return None if has_served(run.record, plan) else plan.settings.analysis


class Analyzer:
    """`new` is filled by the caller. `weight` is that of a canary's step."""

    def __init__(self, run: Run, plan: Plan, settings: Analysis, new: Observed, weight: str | None) -> None:
        self._run, self._plan, self._settings, self._new, self._weight = run, plan, settings, new, weight
        self._old, self._baseline = Observed(), Window(0, {}, {})
        self._queries = Queries(run, settings.queries, plan.generation)
        self._max_error_rate = plan.settings.max_error_rate
        self._lost: dict[str, int] = {}
        self._before_step = 0
        self._waiting_since: float | None = None
        self.summary = self.obstacle = ""
        """For the progress row: both sides' figures, and why the step waits beyond its time."""

    def poll(self, snapshot: Snapshot, baseline: Window | None, elapsed: float) -> None:
        """Raises ReleaseFailed as soon as there is no doubt."""
        run, self._baseline = self._run, baseline or self._baseline
        if run.record.phase in _SIDE_BY_SIDE and run.record.stable:
            reports = run.ray.tell(run.pods(run.record.stable), protocol.REPORT)
            self._old.add(reports, elapsed)
            self._charge_lost(reports)
        try:
            self._judge(analysis.EARLY)
            self._queries.poll(snapshot.head)
        finally:
            self._note()

    def conclude(self, elapsed: float) -> bool:
        """Call this once a step's time is up. Returns whether it has passed, or else has to go on."""
        self._waiting_since = elapsed if self._waiting_since is None else self._waiting_since
        timeout = self._plan.settings.ready_timeout
        is_late = elapsed - self._waiting_since >= timeout
        if found := self._obstacle():
            if is_late:
                text = f"it could not be judged within rollout.readyTimeout ({format_duration(timeout)}): {found.text}"
                raise ReleaseFailed(found.reason, text + _ADVICE.get(found.reason, ""))
            self.obstacle = found.text
            return False
        if elapsed < analysis.seconds_needed(self._settings, self._compared) and not is_late:
            self.obstacle = "slow requests have not had the time to show"
            return False
        self.obstacle = ""
        self._judge(analysis.FINAL)
        if self._settings.latency and self._settings.latency.max_increase and not self._compared.latencies:
            self._run.progress.warn(_NOTHING_TO_COMPARE)
        self._before_step, self._waiting_since = self._new.requests, None
        return True

    @property
    def _compared(self) -> Window:
        """Returns the old generation's traffic of the same time or, if it has too little, that of its last window."""
        window = self._old.window()
        return window if analysis.has_enough(window, self._settings) or not self._baseline.routes else self._baseline

    def _judge(self, level: float) -> None:
        limit = self._max_error_rate
        if self._baseline.routes and (text := self._new.verdict(self._baseline, limit, level)):
            raise ReleaseFailed(Reason.ERROR_RATE, text)
        new = self._new.window(without_slowest_poll=True)
        new = analysis.with_overdue(self._settings, new, self._new.pending)
        if verdict := analysis.judge(self._settings, new, self._compared, level, with_failures=limit < 1):
            raise ReleaseFailed(*verdict)

    def _charge_lost(self, reports: Mapping[str, Report | None]) -> None:
        """A pod that dies with a forwarded request cannot count it, so the pod that forwarded it does."""
        for pod, report in reports.items():
            if report:
                split = report.splits.get(protocol.STEP)
                lost = split.counts.get(protocol.LOST, 0) if split and split.generation == self._plan.generation else 0
                self._new.add_lost(max(0, lost - self._lost.get(pod, lost)))
                self._lost[pod] = lost

    def _obstacle(self) -> Verdict | None:
        """A rate of failures that is above its limit, and may yet be noise, must come down or become certain."""
        requests, needed = self._new.requests - self._before_step, self._settings.min_requests
        if failures := self._new.verdict(self._baseline if self._baseline.routes else None, self._max_error_rate):
            return Verdict(Reason.ERROR_RATE, failures.splitlines()[0])
        if requests < needed:
            return Verdict(Reason.TOO_LITTLE_TRAFFIC, f"only {requests} of {needed} requests have come")
        return Verdict(Reason.QUERY_UNANSWERED, self._queries.obstacle) if self._queries.obstacle else None

    def _note(self) -> None:
        percentile = analysis.percentile_of(self._settings)
        comparison = Comparison(
            phase=self._run.record.phase,
            weight=self._weight,
            percentile=percentile,
            new=analysis.figures(self._new.window(), percentile),
            old=analysis.figures(self._compared, percentile),
            queries={name: f"{value:g}" for name, value in self._queries.values.items()},
        )
        self._run.history.compare(comparison)
        self.summary = analysis.described(comparison)
