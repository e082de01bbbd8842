"""Gives the stable generation back the size that an update pinned, and then leaves it to its config and autoscalers."""

from rayservice.model import serve
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.run import Run
from rayservice.rollout.runtime import read_runtime
from rayservice.state.plan import Plan

from .readiness import Readiness
from .sizes import set_pods


def try_to_restore(run: Run, plan: Plan, *, even_if_not_pinned: bool = False) -> None:
    """Only warns if the generation does not come back, since what the caller does next is needed all the same."""
    stable = run.record.stable
    if stable is None or not (even_if_not_pinned or run.record.generations[stable].pinned):
        return
    entry, last_good = run.record.generations[stable], read_runtime(run, stable).serve
    size = entry.full_size
    run.update_generation(stable, step="1")
    set_pods(run, stable, size.pods, entry.max_sizes)
    readiness = Readiness(run, stable, size.pods, entry.exclude_head, plan.settings.ready_timeout)
    try:
        if last_good:
            if (pinned := serve.pinned(last_good, size.replicas)) != last_good:
                readiness.settle(pinned)
            readiness.settle(last_good)
    except ReleaseFailed as failure:
        text = f"{stable} does not come back to its full size"
        run.progress.warn(f"{text}: {failure}")
        run.announce("RestoreFailed", f"{text}: {failure.reason}", warning=True)
        return
    set_pods(run, stable, entry.sizes, entry.max_sizes)
    run.update_generation(stable, pinned=None)
