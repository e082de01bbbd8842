"""Keeping a second release warm and gated, behind a Service of its own."""

from rayservice.rollout.candidate import discard, pass_gate, with_pass
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.run import Run
from rayservice.rollout.steps import switch as traffic
from rayservice.rollout.steps.drain import drain
from rayservice.state.plan import Plan
from rayservice.state.record import Size, Stage

from .in_place import is_as_planned


def keep_standby(run: Run, plan: Plan | None) -> None:
    """`plan` is the standby's own. Its generation may be the one that has just given up the traffic."""
    if plan is None:
        if run.record.standby:
            run.save(lambda record: record.but(standby=None))
        return
    generation = plan.generation
    if run.record.standby != generation and run.record.generations[generation].stage == Stage.GATED:
        drain(run, generation)  # The main Service's kept-alive clients must not stay on it.
    if run.record.standby != generation or not is_as_planned(run, plan):
        try:
            pass_gate(run, plan, Size(pods=plan.sizes))
        except ReleaseFailed as failure:
            run.announce("StandbyFailed", f"{generation} failed the gate: {failure}", warning=True)
            traffic.point_standby(run, None)
            discard(run, plan, keep=plan.settings.keep_failed)
            raise ReleaseFailed(
                f"The standby, {generation}, failed the gate. The service is not affected.\n{failure}"
            ) from None
        run.save(lambda record: with_pass(record, plan, None).but(standby=generation))
        run.announce("Standby", f"{generation}: is the standby")
    traffic.reopen(run, run.pods(generation))
    traffic.point_standby(run, generation)
