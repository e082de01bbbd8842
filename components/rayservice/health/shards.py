"""Replicas that span pods, as their placement groups have it."""

import math
from collections import Counter

from rayservice.state.observations import Pod, Serve, Snapshot


def spanning_replicas(snapshot: Snapshot) -> list[list[Pod]]:
    """Returns the pods of each running replica that has several."""
    addresses = {node.id: node.ip for node in snapshot.nodes or ()}
    pods = {pod.ip: pod for pod in snapshot.pods}
    return [
        [pods[addresses[node]] for node in sorted(span) if addresses.get(node) in pods]
        for item in (snapshot.serve or Serve()).deployments
        for span in item.spans
    ]


def shard_pods(snapshot: Snapshot) -> list[Pod]:
    """Returns the pods that hold a part of such a replica."""
    names = {pod.name for pods in spanning_replicas(snapshot) for pod in pods}
    return [pod for pod in snapshot.pods if pod.name in names]


def unseen_shard_pods(snapshot: Snapshot) -> list[Pod]:
    """Returns those that Serve takes for idle. There are none where `pod/controller` is at work."""
    with_proxy = {address for address, _ in (snapshot.serve or Serve()).proxies}
    return [pod for pod in shard_pods(snapshot) if pod.ip not in with_proxy]


def pods_per_replica(snapshot: Snapshot) -> dict[str, int]:
    """Returns, by group, the most pods of it that one replica takes, where that is several.

    For a multi-host group it counts sets of hosts, as the group's size does.
    """
    most, replicas, slots = Counter[str](), Counter[str](), Counter[str]()
    for pods in spanning_replicas(snapshot):
        counts = Counter(pod.group for pod in pods)
        most, slots = most | counts, slots + counts
        replicas.update(counts.keys())
    for group, used in Counter(pod.group for pod in shard_pods(snapshot)).items():
        if used < slots[group]:  # Replicas that share pods need no pods to themselves.
            most[group] = math.ceil(used / replicas[group])
    units = {group: math.ceil(count / snapshot.hosts(group)) for group, count in most.items()}
    return {group: count for group, count in units.items() if count > 1}
