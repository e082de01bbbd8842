"""Which of a multi-host group's StatefulSets are to have pods."""

from collections.abc import Sequence

from rayservice.pod.hosts import index_of

from .observations import LiveGroup, LiveReplica, Pod, Snapshot


def ranked_for_keeping(group: LiveGroup, pods: Sequence[Pod]) -> list[LiveReplica]:
    """Orders the replicas so that a group of any size runs on the first ones.

    Running replicas come first. Among them it prefers those whose hosts all run, then those that hold a shard, then
    those with more Ready pods. A replica whose last pods are still terminating comes last, since its new pods must
    wait for their names.
    """

    def rank(replica: LiveReplica) -> tuple[object, ...]:
        own = [pod for pod in pods if pod.replica == replica.name]
        if not replica.pods:
            return 1, bool(own), index_of(replica.name)
        staying = [pod for pod in own if not pod.terminating]
        is_whole = sum(pod.running for pod in staying) == group.hosts
        is_placed = any(pod.scheduled for pod in staying)
        has_shard, ready = any(pod.deletion_cost for pod in staying), sum(pod.ready for pod in staying)
        return 0, not is_whole, not has_shard, -ready, not is_placed, index_of(replica.name)

    return sorted(group.members, key=rank)


def pods_kept_at(snapshot: Snapshot, name: str, size: int) -> list[Pod]:
    """Returns the pods that a group keeps at this size. Which of a Deployment's those are is not known, so any do."""
    pods = [pod for pod in snapshot.pods if pod.group == name]
    for group in snapshot.groups:
        if group.name == name and group.members:
            kept = {replica.name for replica in ranked_for_keeping(group, pods)[:size]}
            return [pod for pod in pods if pod.replica in kept]
    return pods[:size]
