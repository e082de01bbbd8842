"""The phase BAKING: watching a release under real traffic."""

from dataclasses import replace

from rayservice.health import findings
from rayservice.health.failures import Observed, baseline_of
from rayservice.health.findings import Finding
from rayservice.model.canary import Analysis
from rayservice.model.serve import application_names
from rayservice.model.units import format_duration
from rayservice.pod import protocol
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.run import POLL, Run
from rayservice.rollout.stopwatch import Stopwatch
from rayservice.state.observations import Pod, Snapshot, Window
from rayservice.state.plan import Plan
from rayservice.state.reasons import Reason

from .analysis import Analyzer, analysis_of
from .checks import try_checks
from .selectors import disable_keep_alive

_SILENCE_GRACE = 20
_BASELINE_POLLS = (1, 2, 5, 10)  # The later ones, in case the old generation could not be reached.
_NO_BASELINE = (
    "The old generation reports no recent traffic to compare with, so the bake counted only what is a failure by "
    "itself, and not slow requests or abandoned streams."
)


def bake_candidate(run: Run, plan: Plan) -> None:
    """A first deployment has nothing to go back to, and so has no bake."""
    if run.record.stable:
        disable_keep_alive(run, run.record.stable)
    if run.record.fallback:
        Bake(run, plan).watch()
    require_ready_pod(run)


def require_ready_pod(run: Run) -> None:
    """Fails the release at once if the API server shows that none of its pods takes traffic."""
    if not run.can_serve(run.record.selector(run.record.candidate or run.record.stable)):
        raise ReleaseFailed(Reason.NO_READY_POD, "no pod that takes traffic is Ready")


class Bake:
    """`baseline` is for an update in place. Any other reads it from the stable generation.

    `analysis` and `weight` are those of a canary's step.
    """

    def __init__(
        self,
        run: Run,
        plan: Plan,
        baseline: Window | None = None,
        analysis: Analysis | None = None,
        weight: str | None = None,
    ) -> None:
        self._run, self._plan, self._stopwatch = run, plan, Stopwatch(run)
        self._observed, self._baseline, self._polls = Observed(), baseline, 0
        self._switched_at: float | None = None
        analysis = analysis or analysis_of(run, plan)
        self._analyzer = Analyzer(run, plan, analysis, self._observed, weight) if analysis else None

    @property
    def elapsed(self) -> float:
        return self._stopwatch.elapsed

    def watch(self) -> None:
        """Polls for `rollout.bake`."""
        self._switched_at = self._run.now()
        if self._plan.settings.bake:
            self.hold(self._plan.settings.bake, "baking")
        if self._observed.requests and not self._baseline:
            self._run.progress.warn(_NO_BASELINE)

    def hold(self, seconds: float, title: str) -> None:
        """Polls until `elapsed` is `seconds`, and ends only on a poll that saw the release and found nothing wrong.

        While all of its clients only wait, it goes on, for up to `drainTimeout` more.
        """
        run, observed = self._run, self._observed
        longer = seconds + self._plan.settings.drain_timeout * (self._plan.settings.max_error_rate < 1)
        while not (self.poll() and self.elapsed >= (longer if observed.is_stalled else seconds) and self.concludes()):
            left = f"{format_duration(max(0, seconds - self.elapsed))} left"
            self.show(title, "until a request succeeds" if observed.is_stalled and self.elapsed >= seconds else left)
            run.sleep(POLL)
        if observed.is_stalled:
            run.progress.warn(f"{self._plan.generation} passes, though its requests are still unanswered.")

    def concludes(self) -> bool:
        """Call this once a step's time is up. Returns whether the analysis, if there is one, lets it pass."""
        return self._analyzer is None or self._analyzer.conclude(self.elapsed)

    def show(self, title: str, left: str) -> None:
        counts = f"{self._observed.failures(self._baseline).total()} of {self._observed.requests} requests failed"
        if self._analyzer:
            left = f"waiting, since {self._analyzer.obstacle}" if self._analyzer.obstacle else left
            counts = self._analyzer.summary
        self._run.progress.show(f"{self._plan.generation}: {title}, {left}; {counts}")

    def poll(self) -> bool:
        """Raises ReleaseFailed, or returns whether all was seen and well."""
        run, plan = self._run, self._plan
        snapshot = run.observe(plan.generation)
        selector = run.record.selector(plan.generation)
        serving = [pod for pod in snapshot.pods if pod.serving and pod.matches(selector)]
        self._judge_requests(snapshot)
        found = [*findings.of_pods(snapshot), *findings.of_unseen_traffic(snapshot)]
        if snapshot.serve:
            found += findings.of_applications(snapshot, application_names(plan.serve), to_target=False)
        found = [item for item in found if item.is_fault]
        if not serving:
            found.append(Finding(Reason.NO_READY_POD, "endpoints", "no pod that takes traffic is Ready", 0))
        silences = list(findings.of_nodes(snapshot, {}))
        if snapshot.serve and not snapshot.serve.applications:
            silences.append(Finding(Reason.CONFIG_REPLACED, "serve", "Serve has lost its applications"))
        silences = silences or list(findings.of_missing_reports(snapshot, selector))
        if not any(item.grace == 0 for item in found):
            silences += try_checks(run, plan.settings.checks, serving and [serving[self._polls % len(serving)]])
            found += self._check_from_outside(serving)
        found += [
            item if item.reason == Reason.UNOBSERVABLE else replace(item, grace=_SILENCE_GRACE) for item in silences
        ]
        self._stopwatch.judge(found)
        return not found

    def _check_from_outside(self, serving: list[Pod]) -> list[Finding]:
        """Runs only after the switch. For `minDrain`, the load balancer may still lead to the old generation."""
        run, settings = self._run, self._plan.settings
        if self._switched_at is None:
            return []
        try:
            unsent = try_checks(run, settings.checks, serving, outside=True)
        except ReleaseFailed as failure:
            if failure.reason != Reason.CHECK_FAILED or run.now() >= self._switched_at + settings.min_drain:
                raise
            return [Finding(failure.reason, "load balancer lags", str(failure))]
        return [replace(item, subject="load balancer", grace=_SILENCE_GRACE) for item in unsent]

    def _judge_requests(self, snapshot: Snapshot) -> None:
        limit = self._plan.settings.max_error_rate
        self._polls += 1
        self._observed.add(snapshot.reports, self.elapsed)
        self._run.history.count(self._observed.requests, self._observed.failures(self._baseline).total())
        # Before a verdict that rests on it, it is read again: the old generation's long requests have grown older.
        is_relative = self._observed.verdict(self._baseline, limit) and not self._observed.verdict(None, limit)
        if is_relative or self._polls in _BASELINE_POLLS[: 1 if self._baseline else None]:
            self._read_baseline()
        if self._analyzer:
            self._analyzer.poll(snapshot, self._baseline, self.elapsed)
            if self._baseline:  # It has then judged the rate of failures, by a test.
                return
        if verdict := self._observed.verdict(self._baseline, limit):
            raise ReleaseFailed(Reason.ERROR_RATE, verdict if self._baseline else f"{verdict}\n{_NO_BASELINE}")

    def _read_baseline(self) -> None:
        run, stable = self._run, self._run.record.stable
        if stable and stable != self._plan.generation:
            reports = run.ray.tell(run.pods(stable), protocol.REPORT)
            self._baseline = baseline_of(reports.values()) or self._baseline
