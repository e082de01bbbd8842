"""One poll of one generation, in a number of calls that does not grow with its size."""

from dataclasses import replace

from rayservice.pod import protocol
from rayservice.state import names
from rayservice.state.errors import ForwardFailed, PodUnreachable
from rayservice.state.observations import NO_HEAD, Snapshot

from .interfaces import KubeReader, RayReader


def observe(cluster: KubeReader, ray: RayReader, generation: str) -> Snapshot:
    pods = tuple(pod for pod in cluster.pods({names.GENERATION_LABEL: generation}) if not pod.terminating)
    creating = any(pod.scheduled and not pod.ip for pod in pods)
    failures = cluster.mount_failures() if creating else {}
    snapshot = Snapshot(
        groups=tuple(group for group in cluster.groups() if group.generation == generation),
        pods=pods,
        mount_failures={pod.name: failures[pod.name] for pod in pods if not pod.ip and pod.name in failures},
        reports=ray.tell(pods, protocol.REPORT),
    )
    if snapshot.head is None:
        return replace(snapshot, dashboard_error=NO_HEAD)
    try:
        return replace(snapshot, serve=ray.serve(snapshot.head), nodes=ray.nodes(snapshot.head))
    except ForwardFailed as error:
        return replace(snapshot, forward_error=str(error))
    except PodUnreachable as error:
        return replace(snapshot, dashboard_error=str(error))
