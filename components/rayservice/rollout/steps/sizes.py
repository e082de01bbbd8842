"""Reads, sets and restores how large a generation is, in pods and in Serve's replicas."""

from collections.abc import Mapping

from rayservice.health.shards import pods_per_replica
from rayservice.model import serve
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.run import POLL, Run
from rayservice.rollout.runtime import read_runtime
from rayservice.state.observations import Deployment
from rayservice.state.plan import Plan
from rayservice.state.sizes import Size

from .readiness import Readiness

_REPLICAS_TIMEOUT = 20


def set_pods(run: Run, generation: str, sizes: Mapping[str, int], max_sizes: Mapping[str, int]) -> None:
    """The autoscaler sizes each group in `max_sizes`, from `sizes` up, and leaves the others alone."""
    for group, size in sizes.items():
        run.writer.scale(generation, group, size, max(size, max_sizes[group]) if group in max_sizes else None)
    if max_sizes or any((generation, group) in run.writer.multi_host for group in sizes):
        run.writer.run_autoscaler(generation, True)


def full_size(run: Run, generation: str) -> Size:
    """Returns what the generation runs now, or ran before an update pinned its size."""
    return run.record.generations[generation].pinned or live_size(run, generation)


def live_size(run: Run, generation: str) -> Size:
    entry = run.record.generations[generation]
    scaled = {group: size for group, size in run.sizes(generation).items() if group in entry.max_sizes}
    return _with_replicas(run, generation, Size(pods={**entry.sizes, **scaled}))


def starting_size(plan: Plan, live: Size | None) -> Size:
    """What autoscales starts as large as the live service is, so that a switch at peak load does not swamp it."""
    if live is None:
        return Size(pods=plan.sizes)
    scaled = {
        group: min(max(live.pods.get(group, 0), plan.sizes[group]), upper) for group, upper in plan.max_sizes.items()
    }
    return Size(pods={**plan.sizes, **scaled}, replicas=live.replicas, spans=live.spans)


def try_to_restore(run: Run, plan: Plan, *, even_if_not_pinned: bool = False) -> None:
    """Gives the stable generation back the size that an update pinned, then leaves it to its config and autoscalers.

    Only warns if the generation does not come back, since what the caller does next is needed all the same.
    """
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


def _with_replicas(run: Run, generation: str, size: Size) -> Size:
    """Asks the dashboard, or else the head's agent, which remembers its last answer."""
    end = run.now() + _REPLICAS_TIMEOUT
    while (snapshot := run.observe(generation)).head:
        if snapshot.serve:
            applications = snapshot.serve.applications.values()
            counts = {app.name: {item.name: _count(item) for item in app.deployments} for app in applications}
            return size.but(replicas=_in_use(counts), spans=pods_per_replica(snapshot))
        if (report := snapshot.reports.get(snapshot.head.name)) and report.replicas is not None:
            return size.but(replicas=_in_use(report.replicas))
        if run.now() >= end:  # A generation that is too unhealthy to tell must still be replaced.
            text = f"{generation} does not tell how many replicas it runs"
            run.progress.warn(f"{text}, so deployments that autoscale start at their minimum.")
            break
        run.sleep(POLL)
    return size


def _count(item: Deployment) -> int:
    """A deployment that scales to zero counts as 0 until a replica runs: it may wait for a GPU that another holds."""
    return item.target if item.min_replicas or item.running else 0


def _in_use(targets: Mapping[str, Mapping[str, int]]) -> dict[str, dict[str, int]]:
    found = {name: {key: count for key, count in counts.items() if count} for name, counts in targets.items()}
    return {name: counts for name, counts in found.items() if counts}
