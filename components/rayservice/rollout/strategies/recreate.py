"""RECREATING stops the stable generation to make room for the candidate, and RESTARTING starts it again."""

from rayservice.model.groups import HEAD_GROUP
from rayservice.rollout.run import Run
from rayservice.rollout.steps import selectors
from rayservice.rollout.steps.drain import drain, generations_to_keep, retire_others
from rayservice.rollout.steps.shutdown import stop, wait_until_gone
from rayservice.rollout.steps.sizes import full_size, try_to_restore
from rayservice.state.plan import Plan


def make_room(run: Run, plan: Plan) -> None:
    if stable := run.record.stable:
        run.update_generation(stable, pinned=full_size(run, stable))
        run.announce("Recreating", f"{stable}: stopping to make room; the service is down until its successor is ready")
    selectors.set_selector(run, plan, None)
    _stop_others(run, plan)
    if stable:
        drain(run, stable)
        stop(run, stable)
        wait_until_gone(run, stable)


def restart_stable(run: Run, plan: Plan) -> None:
    """The stable generation gets the Service back in the next phase, even if it does not come up."""
    stable = run.record.stable
    if stable is None or HEAD_GROUP not in run.sizes(stable):  # Nothing can start, so nothing is stopped for it.
        return
    if not all(service.selects(run.record.selector(stable)) for service in run.cluster.serve_services()):
        selectors.set_selector(run, plan, None)
    _stop_others(run, plan)
    run.announce("Restoring", f"{stable}: starting again")
    try_to_restore(run, plan)


def _stop_others(run: Run, plan: Plan) -> None:
    for generation in retire_others(run, generations_to_keep(run.record, plan)):
        wait_until_gone(run, generation)
