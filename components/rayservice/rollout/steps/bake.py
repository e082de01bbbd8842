"""Watching a release under real traffic."""

from dataclasses import replace

from rayservice.health import findings
from rayservice.health.findings import Finding
from rayservice.model.serve import application_names
from rayservice.model.units import format_duration
from rayservice.rollout.errors import WrongAnswers
from rayservice.rollout.observe import observe
from rayservice.rollout.patience import Patience
from rayservice.rollout.run import POLL, Run
from rayservice.state.observations import Pod, Snapshot
from rayservice.state.plan import Plan

from .checks import try_checks

_FEWEST_ERRORS = 3  # So that one stray 5xx on a quiet service rolls nothing back.
_UNSEEN_PATIENCE = 20


class Bake:
    def __init__(self, run: Run, plan: Plan) -> None:
        self._run, self._plan, self._patience = run, plan, Patience(run)
        self._counts: dict[str, tuple[int, int]] | None = None
        self._answered = self._errors = 0
        self._switched_at: float | None = None

    def watch(self) -> None:
        """Ends on a poll that saw the release and found nothing wrong, never on one that saw nothing."""
        run, seconds = self._run, self._plan.settings.bake
        self._switched_at = run.clock.now()
        end = self._switched_at + seconds
        while seconds:
            clean = self.poll()
            if clean and run.clock.now() >= end:
                return
            left = format_duration(max(0, end - run.clock.now()))
            run.progress.show(
                f"{self._plan.generation}: baking, {left} left; {self._errors} of {self._answered} answers 5xx"
            )
            run.clock.sleep(POLL)

    def poll(self) -> bool:
        """Raises ReleaseFailed, or says whether all was well."""
        run, plan = self._run, self._plan
        snapshot = observe(run.cluster, run.ray, plan.generation)
        self._count(snapshot)
        serving = [pod for pod in snapshot.pods if pod.serving and pod.matches(run.record.selector(plan.generation))]
        found = list(findings.of_pods(snapshot))
        unseen = list(findings.of_nodes(snapshot, {}))
        if snapshot.serve:
            found += findings.of_applications(snapshot, application_names(plan.serve), to_target=False)
            if not snapshot.serve.applications:
                unseen.append(Finding("serve", "Serve has lost its applications"))
        if not serving:
            unseen.append(Finding("endpoints", "no pod that takes traffic is Ready"))
        faults = [item for item in found if item.is_fault]
        if not any(item.patience == 0 for item in faults):
            unseen += try_checks(run, plan.settings.checks, serving)
            faults += self._check_from_outside(serving)
        faults += [replace(item, patience=_UNSEEN_PATIENCE) for item in unseen]
        self._patience.bear(faults)
        return not faults

    def _check_from_outside(self, serving: list[Pod]) -> list[Finding]:
        """Only after the switch. For `minDrain`, the front door may still lead to the old generation."""
        run, settings = self._run, self._plan.settings
        if self._switched_at is None:
            return []
        try:
            unsent = try_checks(run, settings.checks, serving, outside=True)
        except WrongAnswers as failure:
            if run.clock.now() >= self._switched_at + settings.min_drain:
                raise
            return [Finding("front door lags", str(failure))]
        return [replace(item, subject="front door", patience=_UNSEEN_PATIENCE) for item in unsent]

    def _count(self, snapshot: Snapshot) -> None:
        counts = {pod: (report.answered, report.errors) for pod, report in snapshot.reports.items() if report}
        if self._counts is not None:
            for pod, (answered, errors) in counts.items():
                answered_before, errors_before = self._counts.get(pod, (0, 0))
                restarted = answered < answered_before
                self._answered += answered - (0 if restarted else answered_before)
                self._errors += errors - (0 if restarted else errors_before)
        self._counts = {**(self._counts or {}), **counts}
        limit = self._plan.settings.max_error_rate
        if self._errors >= _FEWEST_ERRORS and self._errors > limit * self._answered:
            raise WrongAnswers(
                f"{self._errors} of {self._answered} answers were 5xx; rollout.maxErrorRate is {limit:g}"
            )
