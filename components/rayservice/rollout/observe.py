"""One poll of one generation, in a number of calls that does not grow with its size."""

from dataclasses import replace

from rayservice.pod import protocol
from rayservice.state import names
from rayservice.state.errors import ForwardFailed, PodUnreachable
from rayservice.state.observations import NO_HEAD, Snapshot

from .interfaces import KubeReader, RayReader


def observe(cluster: KubeReader, ray: RayReader, generation: str) -> Snapshot:
    listed, evictions = cluster.pods_and_evictions({names.GENERATION_LABEL: generation})
    pods = tuple(pod for pod in listed if not pod.terminating)
    pulling = any(container.has_failed_to_pull for pod in pods for container in pod.containers)
    creating = any(pod.scheduled and not pod.ip for pod in pods)
    failures = cluster.mount_failures() if creating else {}
    queued = [pod for pod in pods if pod.is_queued]
    snapshot = Snapshot(
        groups=tuple(group for group in cluster.groups() if group.generation == generation),
        pods=pods,
        mount_failures={pod.name: failures[pod.name] for pod in pods if not pod.ip and pod.name in failures},
        reports=ray.tell(pods, protocol.REPORT),
        failed_pulls=cluster.failed_pulls() if pulling else {},
        evictions=tuple(evictions),
        queue_reasons=cluster.queue_reasons(queued) if queued else {},
    )
    if snapshot.head is None:
        return replace(snapshot, dashboard_error=NO_HEAD)
    try:
        return replace(snapshot, serve=ray.serve(snapshot.head), nodes=ray.nodes(snapshot.head))
    except ForwardFailed as error:
        return replace(snapshot, forward_error=str(error))
    except PodUnreachable as error:
        return replace(snapshot, dashboard_error=str(error))
