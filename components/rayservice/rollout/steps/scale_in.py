"""Letting replicas and workers go without cutting their requests."""

from collections.abc import Callable, Mapping

from rayservice.health.shards import shard_pods
from rayservice.model.fields import Document
from rayservice.rollout.run import POLL, Run
from rayservice.rollout.stopwatch import look
from rayservice.state.observations import Serve, Snapshot
from rayservice.state.plan import Plan

from .shutdown import LingeringPods

Options = Mapping[tuple[str, str], Document]
"""By application and deployment."""

_MAX_LAG = 20
_COST_OF_A_SHARD = "1000"


def shutdown_options(snapshot: Snapshot, drain_timeout: float) -> Options:
    """Returns options that give a stopping replica's requests `drainTimeout`, in place of Serve's 20 seconds.

    A replica that stops goes by the options that it had before, so these must be set in a step of their own.
    """
    return {
        (item.application, item.name): {"graceful_shutdown_timeout_s": max(drain_timeout, item.shutdown_timeout)}
        for item in (snapshot.serve or Serve()).deployments
    }


def wait_for_scale_in(
    run: Run, plan: Plan, generation: str, poll: Callable[[], object] = lambda: None, pods_only: bool = False
) -> Snapshot:
    """Waits for surplus replicas and workers, which drain by themselves, each for at most `drainTimeout`.

    A Deployment that is scaled in stops unready pods first, so this also waits for emptied workers to turn unready.
    `pods_only` is for a generation whose dashboard is known to be silent.
    """
    last_seen = began = run.now()
    lingering = LingeringPods(run)
    while True:
        snapshot = run.observe(generation) if pods_only else look(run, generation, plan.settings.ready_timeout)
        serve, now = snapshot.serve or Serve(), run.now()
        replicas = sum(
            max(item.replica_states.count("STOPPING") - item.unplaced, item.running - item.target)
            for item in serve.deployments
        )
        listed = run.pods(generation)
        if joined := {node.ip for node in snapshot.nodes or ()}:
            lingering.remove(pod for pod in listed if pod.ip not in joined)
        pods = max(0, len(listed) - sum(group.pods for group in snapshot.groups))
        if replicas or pods:
            last_seen = now
        emptied = {address for address, status in serve.proxies if status == "DRAINING"}
        # Just after a config, Serve still shows the targets of the one before.
        deploying = any(item.status == "DEPLOYING" for item in serve.applications.values())
        lagging = deploying or any(pod.ready and pod.ip in emptied for pod in snapshot.pods)
        lagging = lagging and now < last_seen + _MAX_LAG
        if not (replicas or pods or lagging) or now >= began + plan.settings.drain_timeout:
            _keep_shards(run, snapshot)
            return snapshot
        run.progress.show(f"{generation}: draining {replicas} replicas and {pods} workers")
        poll()
        run.sleep(POLL)


def _keep_shards(run: Run, snapshot: Snapshot) -> None:
    """Has a Deployment give up a shard's pod last. One that is Ready for some small replica costs less to lose."""
    if snapshot.serve is None:
        return
    kept = {pod.name for pod in shard_pods(snapshot)}
    wrong = [pod for pod in snapshot.pods if (pod.name in kept) != (pod.deletion_cost == _COST_OF_A_SHARD)]
    for pod in wrong:
        run.writer.set_deletion_cost(pod, _COST_OF_A_SHARD if pod.name in kept else None)
    if wrong:
        run.sleep(POLL)  # The ReplicaSet's controller reads pods from a cache.
