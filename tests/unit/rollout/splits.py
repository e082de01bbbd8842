"""How the fake world's pods hand a part of their requests to a canary or a standby."""

from rayservice.pod import protocol
from rayservice.pod.latency import bucket_of
from rayservice.state.observations import SplitReport

_SECONDS = {"slow": 2}


def in_force(world, pod):
    """Yields the kind of each split that the pod follows now, its weight, and the pods that it leads to."""
    standby, service = world.runtime(pod.generation).get("split"), world.objects.get(("Service", "shop-standby-svc"))
    found = {}
    if standby and service:
        found[protocol.STANDBY] = standby["weight"], world.behind(service)
    if pod.step and world.now < pod.step["until"]:
        found[protocol.STEP] = (
            pod.step["weight"],
            [item for item in world.pods.values() if item.ip in pod.step["addresses"]],
        )
    for kind, (weight, targets) in found.items():
        if targets and world.can_split and world.can_forward:
            yield kind, weight, targets


def targets(world):
    """Returns the generations to which a pod with clients hands requests."""
    sources = [pod for pod in world.pods.values() if pod.busy_clients]
    return {pods[0].generation for source in sources for *_, pods in in_force(world, source)}


def reported(world, pod, flaw):
    """Returns the keys of a pod's report that are about splits and latencies."""
    splits = {kind: SplitReport(pods[0].generation, True, weight) for kind, weight, pods in in_force(world, pod)}
    latencies = {"all routes": {bucket_of(_SECONDS.get(flaw, 0.1)): pod.answered - pod.errors}}
    return {"can_split": world.can_split, "splits": splits, "latencies": latencies}
