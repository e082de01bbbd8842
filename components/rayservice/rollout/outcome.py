"""What the user is told when an update does not succeed."""

from dataclasses import dataclass, replace

from rayservice.state import names
from rayservice.state.generation import Stage
from rayservice.state.plan import Plan
from rayservice.state.reasons import Reason
from rayservice.state.record import Phase, Record, Strategy

from .errors import ReleaseFailed
from .run import Run

_FAILURES = {
    Phase.PULLING: ("GateFailed", "could not pull its images"),
    Phase.RECREATING: ("GateFailed", "failed the gate"),
    Phase.GATING: ("GateFailed", "failed the gate"),
    Phase.CANARY: ("CanaryFailed", "failed the canary"),
    Phase.ROLLING: ("StepFailed", "failed a step of the rolling update"),
    Phase.SWITCHING: ("BakeFailed", "failed the bake"),
    Phase.BAKING: ("BakeFailed", "failed the bake"),
    Phase.ADJUSTING: ("AdjustFailed", "could not be changed in place"),
    Phase.WARMING: ("StandbyFailed", "failed the gate"),
}
_SETBACKS = {
    Phase.ROLLING_BACK: "{stable} cannot take the traffic back in steps, so it gets all of it now",
    Phase.RETURNING: "{stable} keeps the traffic, since there is nothing to go back to",
    Phase.REVERTING: "The last good config of {stable} does not come back",
}


@dataclass(frozen=True)
class Outcome:
    phase: Phase = Phase.SETTLED
    failure: ReleaseFailed | None = None
    """What sent the update back from `phase`, if that happened in this run."""
    setbacks: tuple[Phase, ...] = ()
    """The phases that failed on the way back."""

    def with_setback(self, run: Run, phase: Phase, error: ReleaseFailed) -> "Outcome":
        text = _SETBACKS.get(phase, "A step did not finish").format(stable=run.record.stable)
        run.progress.warn(f"{text}: {error}")
        return replace(self, setbacks=(*self.setbacks, phase))


def announce_failure(run: Run, generation: str | None, phase: Phase, error: ReleaseFailed) -> None:
    event, what = _FAILURES[phase]
    run.announce(event, f"{generation} {what}: {error.reason}", warning=True)


def explain_failure(run: Run, plan: Plan, outcome: Outcome) -> str:
    """Says what failed and why, what serves now, and what to do next."""
    phase, what = outcome.phase, _FAILURES[outcome.phase][1]
    if outcome.failure and outcome.failure.reason == Reason.UNOBSERVABLE:
        what = "could not be checked"
    if phase == Phase.WARMING:
        headline = f"The standby, {plan.standby_generation}, {what}. The service is not affected."
    elif phase == Phase.ADJUSTING:
        result = "It has its last good config and sizes back."
        headline = f"{plan.generation} {what}. {'It is not healthy.' if outcome.setbacks else result}"
    elif phase in (Phase.PULLING, Phase.RECREATING, Phase.GATING):
        headline = f"{plan.generation} {what}, and got no traffic."
    else:
        result = "has nothing to go back to" if Phase.RETURNING in outcome.setbacks else "its traffic was put back"
        headline = f"{plan.generation} {what}, and {result}."
    return f"{headline}\n{outcome.failure}\n{_aftermath(run, plan)}"


def explain_interruption(record: Record) -> str:
    state = "Nothing that serves was stopped."
    if record.is_recreating:
        state = "The service is down, since it was being recreated."
    elif record.phase == Phase.CANARY:
        state = "The canary's weight goes back to 0 by itself."
    elif record.strategy == Strategy.ROLLING and record.phase in (Phase.ROLLING, Phase.ROLLING_BACK):
        state = "Two generations share the traffic, and a pod that replaces one of theirs gets none."
    return f"{state} The next `pulumi up`, with any config, goes on from here."


def _aftermath(run: Run, plan: Plan) -> str:
    stable = run.record.stable
    if stable == plan.generation:
        return "Fix the config or put the earlier one back, and run `pulumi up` again."
    serving = f"The old generation, {stable}, still serves." if stable else "The Service is as it was."
    if stable and not run.can_serve(run.record.selector(stable)):
        serving = f"The old generation, {stable}, has no Ready pod."
    if run.record.generations[plan.generation].stage == Stage.FAILED:
        pods = f"kubectl -n {run.cluster.namespace} get pods -l {names.GENERATION_LABEL}={plan.generation}"
        failed = f"The failed one runs until the next `pulumi up`: {pods}"
    else:
        hint = "" if plan.settings.keep_failed else "; rollout.keepFailed would keep them"
        failed = f"The failed one's pods are stopped{hint}."
    return f"{serving} {failed}\nFix the cause and run `pulumi up` again, or put the earlier config back."
