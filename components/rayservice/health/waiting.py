"""Pods that something holds back on purpose: a queue, or the rest of their replica."""

from collections.abc import Iterator

from rayservice.model.scheduling import SCHEDULERS
from rayservice.state import names
from rayservice.state.observations import Pod, Snapshot
from rayservice.state.reasons import Reason

from .findings import Finding


def of_queues(snapshot: Snapshot) -> Iterator[Finding]:
    """Yields one finding for each group and reason."""
    waiting: dict[tuple[str, str], list[Pod]] = {}
    for pod in snapshot.pods:
        if pod.is_queued:
            waiting.setdefault((pod.group, snapshot.queue_reasons.get(pod.name, "")), []).append(pod)
    for (group, reason), pods in sorted(waiting.items(), key=lambda item: not item[0][1]):
        who = "the head waits" if pods[0].is_head else f"{len(pods)} pods of group {group} wait"
        who = f"a pod of group {group} waits" if len(pods) == 1 and not pods[0].is_head else who
        text = f"{who} in {describe_queue(pods[0].queue)}" + (f": {reason}" if reason else "")
        yield Finding(Reason.QUEUED, f"{group} queue", text)


def of_silent_helpers(snapshot: Snapshot) -> Iterator[Finding]:
    """Explains pods that their scheduler or the scaler has not handled yet. That is normal for a moment."""
    for pod in snapshot.pods:
        if pod.queue and not (pod.scheduled or pod.is_queued or pod.scheduler_message):
            text = f"no scheduler has taken up pod {pod.name}. Does the cluster run {pod.scheduler_name}?"
            yield Finding(Reason.UNSCHEDULABLE, f"{pod.name} node", text, explains=False)
    for group in snapshot.groups:
        for replica in group.members:
            pods = [pod for pod in snapshot.pods if pod.replica == replica.name and pod.running]
            if len(pods) == group.hosts and not all(pod.has_ticket for pod in pods):
                scaler = names.scaler_name(group.generation)
                text = f"the hosts of {replica.name} wait for Deployment {scaler} to start them. See its pod and log"
                yield Finding(Reason.NODES_MISSING, f"{replica.name} ticket", text, explains=False)


def describe_queue(annotation: str) -> str:
    """Takes the value of QUEUE_ANNOTATION."""
    scheduler, _, queue = annotation.partition("/")
    title = SCHEDULERS[scheduler].title if scheduler in SCHEDULERS else scheduler
    return f"{title}'s queue {queue}" if queue else f"{title}'s default queue"
