"""Whether the serving generation has been unhealthy for long enough to be replaced.

The head's agent and the kubelet keep the time, since they watch all of it. Time that nobody observed does not count.
"""

from rayservice.clients.kube.client import KubeClient
from rayservice.clients.ray.client import RayClient
from rayservice.model.rollout import Recovery
from rayservice.model.units import format_duration
from rayservice.pod import protocol
from rayservice.state import names
from rayservice.state.record import Record, Recoveries

_MIN_BACKOFF = 60
_MAX_BACKOFF = 6 * 3600


def overdue_for_recovery(
    cluster: KubeClient, ray: RayClient, record: Record, settings: Recovery, now: float
) -> str | None:
    """Returns why the stable generation is due for replacement, or None."""
    given = {"applications": settings.applications_unhealthy_after, "dashboard": settings.dashboard_unhealthy_after}
    thresholds = {part: settings.unhealthy_after if after is None else after for part, after in given.items()}
    if record.stable is None or record.stable != record.active or all(after is None for after in thresholds.values()):
        return None
    for part, seconds in _unhealthy_for(cluster, ray, record.stable, now).items():
        after = thresholds.get(part)
        if after is not None and seconds >= after and now >= next_allowed(record.recoveries, after):
            return f"{record.stable} has been unhealthy for over {format_duration(after)} ({part})"
    return None


def next_allowed(recoveries: Recoveries, threshold: float) -> float:
    """The wait doubles with each replacement in a row."""
    return recoveries.last + min(_MAX_BACKOFF, max(threshold, _MIN_BACKOFF) * 2.0 ** min(recoveries.count, 20))


def _unhealthy_for(cluster: KubeClient, ray: RayClient, generation: str, now: float) -> dict[str, float]:
    heads = [pod for pod in cluster.pods(names.head_selector(generation)) if not pod.terminating]
    if not heads:
        return {}
    head = heads[0]
    report = ray.tell([head], protocol.REPORT).get(head.name)
    found = dict(report.unhealthy_for) if report else {}
    # A head that keeps crashing, or is frozen, gives no report. One that waits for a node or an image is only slow.
    crashed = any(item.waiting_reason == "CrashLoopBackOff" for item in head.containers)
    if (crashed or (head.running and report is None)) and not head.ready and head.ready_changed is not None:
        found["dashboard"] = now - head.ready_changed
    return found
