"""The phase BAKING: watching a release under real traffic."""

from dataclasses import replace

from rayservice.health import findings
from rayservice.health.findings import Finding
from rayservice.model.serve import application_names
from rayservice.model.units import format_duration
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.run import POLL, Run
from rayservice.rollout.stopwatch import Stopwatch
from rayservice.state.observations import Pod, Snapshot
from rayservice.state.plan import Plan
from rayservice.state.reasons import Reason

from .checks import try_checks
from .selectors import disable_keep_alive

_MIN_ERRORS = 3  # So that one stray 5xx on a quiet service rolls nothing back.
_SILENCE_GRACE = 20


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
    def __init__(self, run: Run, plan: Plan) -> None:
        self._run, self._plan, self._stopwatch = run, plan, Stopwatch(run)
        self._counts: dict[str, tuple[int, int]] = {}
        self._answered = self._errors = 0
        self._switched_at: float | None = None

    @property
    def elapsed(self) -> float:
        return self._stopwatch.elapsed

    def watch(self) -> None:
        """Polls for `rollout.bake`, and ends only on a poll that saw the release and found nothing wrong."""
        run, seconds = self._run, self._plan.settings.bake
        self._switched_at = run.now()
        while seconds and not (self.poll() and self.elapsed >= seconds):
            left = format_duration(max(0, seconds - self.elapsed))
            run.progress.show(
                f"{self._plan.generation}: baking, {left} left; {self._errors} of {self._answered} answers 5xx"
            )
            run.sleep(POLL)

    def poll(self) -> bool:
        """Raises ReleaseFailed, or returns whether all was seen and well."""
        run, plan = self._run, self._plan
        snapshot = run.observe(plan.generation)
        serving = [pod for pod in snapshot.pods if pod.serving and pod.matches(run.record.selector(plan.generation))]
        self._count(snapshot)
        found = list(findings.of_pods(snapshot))
        if snapshot.serve:
            found += findings.of_applications(snapshot, application_names(plan.serve), to_target=False)
        found = [item for item in found if item.is_fault]
        if not serving:
            found.append(Finding(Reason.NO_READY_POD, "endpoints", "no pod that takes traffic is Ready", 0))
        silences = list(findings.of_nodes(snapshot, {}))
        if snapshot.serve and not snapshot.serve.applications:
            silences.append(Finding(Reason.CONFIG_REPLACED, "serve", "Serve has lost its applications"))
        if not silences and (uncounted := [pod.name for pod in serving if not snapshot.reports.get(pod.name)]):
            silences.append(Finding(Reason.UNOBSERVABLE, "counts", f"pod {uncounted[0]} gives no count of its answers"))
        if not any(item.grace == 0 for item in found):
            silences += try_checks(run, plan.settings.checks, serving)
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

    def _count(self, snapshot: Snapshot) -> None:
        """Adds up the answers since each pod's first report, since its counters cover its whole life."""
        for pod, report in snapshot.reports.items():
            if report:
                answered, errors = self._counts.get(pod, (report.answered, report.errors))
                has_restarted = report.answered < answered
                self._answered += report.answered - (0 if has_restarted else answered)
                self._errors += report.errors - (0 if has_restarted else errors)
                self._counts[pod] = report.answered, report.errors
        limit = self._plan.settings.max_error_rate
        if self._errors >= _MIN_ERRORS and self._errors > limit * self._answered:
            text = f"{self._errors} of {self._answered} answers were 5xx; rollout.maxErrorRate is {limit:g}"
            raise ReleaseFailed(Reason.ERROR_RATE, text)
