"""How many serving workers a node drain must leave.

A worker with no replica is never Ready, and Ray may pack replicas onto fewer workers at any time. A budget that counted
on more Ready workers than the replicas need would then block every drain for ever.
"""

from collections.abc import Mapping

from rayservice.health.capacity import fewest_nodes
from rayservice.health.shards import shard_pods, unseen_shard_pods
from rayservice.rollout.run import Run
from rayservice.state.observations import Serve, Snapshot


def set_budget(run: Run, generation: str, snapshot: Snapshot, sizes: Mapping[str, int]) -> None:
    if len(sizes) == 1:
        return
    head = {pod.ip for pod in snapshot.pods if pod.is_head}
    nodes = [node for node in snapshot.nodes or () if node.ip not in head or node.resources.get("CPU")]
    on_head = sum(node.ip in head for node in nodes)
    deployments = (snapshot.serve or Serve()).deployments
    ready = sum(pod.ready and not pod.is_head for pod in snapshot.pods)
    if (unseen := unseen_shard_pods(snapshot)) and ready:
        run.progress.warn(
            f"Pod {unseen[0].name} holds a shard of a replica, and Serve takes it for idle. No disruption budget "
            f"covers it, and its eviction cuts requests. If an earlier pulumi-rayservice made {generation}, change "
            "`epoch` for a new one. Otherwise this version of Ray is not supported for replicas that span pods."
        )
    with_shards = bool(shard_pods(snapshot)) and not unseen
    needed = fewest_nodes(deployments, nodes, with_shards=with_shards) - on_head
    if any(len(item.bundles) > 1 for item in deployments):  # Bundles that Serve does not see make no worker Ready.
        needed = min(needed, ready)
    run.writer.set_budget(generation, max(0, min(needed, snapshot.pods_for(sizes) - 1) - 1))
