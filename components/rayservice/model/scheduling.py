"""The `scheduling` key, and how each batch scheduler is told a pod's queue, its priority and its gang.

The attribute docstrings of `Scheduling` are the reference that users read.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import AfterValidator

from .fields import Document, LabelValue, ObjectName, Section


def _not_empty(text: str) -> str:
    if not text:
        raise ValueError("expected the name of a queue")
    return text


class Scheduling(Section):
    scheduler: Literal["kueue", "volcano", "yunikorn", "kai", "coscheduling"] = "kueue"
    """The queueing system or batch scheduler for the head and the workers. Each replica of a group with `hosts` is
    scheduled as one gang."""
    queue: Annotated[LabelValue, AfterValidator(_not_empty)] | None = None
    """The name of the queue, which for Kueue is a LocalQueue. Kueue and KAI require it."""
    priority_class: ObjectName | None = None
    """With Kueue a WorkloadPriorityClass, and with the others the pods' PriorityClass."""


@dataclass(frozen=True)
class Scheduler:
    """The values are templates of `{queue}`, `{priority}`, `{gang}` and `{application}`.

    An entry is left out if its value comes out empty.
    """

    title: str
    scheduler_name: str = ""
    """Empty if Kubernetes' own scheduler places the pods."""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    gang_labels: Mapping[str, str] = field(default_factory=dict)
    gang_annotations: Mapping[str, str] = field(default_factory=dict)
    """These two are for the pods of a multi-host replica only."""
    pod_group: str = ""
    """The kind of the object that describes a gang, with its API group, if there is one."""
    has_queues: bool = True
    needs_queue: bool = False
    reads_workloads: bool = False
    """It takes its labels from the Deployment or StatefulSet, and takes a StatefulSet for a gang."""


KUEUE, YUNIKORN = "kueue", "yunikorn"
SCHEDULERS = {
    KUEUE: Scheduler(
        "Kueue",
        labels={"kueue.x-k8s.io/queue-name": "{queue}", "kueue.x-k8s.io/priority-class": "{priority}"},
        needs_queue=True,
        reads_workloads=True,
    ),
    "volcano": Scheduler(
        "Volcano",
        "volcano",
        annotations={"scheduling.volcano.sh/queue-name": "{queue}"},
        gang_annotations={"scheduling.k8s.io/group-name": "{gang}", "volcano.sh/task-spec": "host"},
        pod_group="PodGroup.scheduling.volcano.sh",
    ),
    YUNIKORN: Scheduler(
        "YuniKorn",
        "yunikorn",
        labels={"applicationId": "{application}", "queue": "{queue}"},
        gang_annotations={
            "yunikorn.apache.org/task-group-name": "host",
            # By default a gang that has waited for 15 minutes is placed pod by pod.
            "yunikorn.apache.org/schedulingPolicyParameters": "gangSchedulingStyle=Hard",
        },
    ),
    "kai": Scheduler(
        "KAI",
        "kai-scheduler",
        labels={"kai.scheduler/queue": "{queue}"},
        gang_annotations={"pod-group-name": "{gang}", "kai.scheduler/skip-podgrouper": "true"},
        pod_group="PodGroup.scheduling.run.ai",
        needs_queue=True,
    ),
    "coscheduling": Scheduler(
        "coscheduling",
        "scheduler-plugins-scheduler",
        gang_labels={"scheduling.x-k8s.io/pod-group": "{gang}"},
        pod_group="PodGroup.scheduling.x-k8s.io",
        has_queues=False,
    ),
}


def filled(entries: Mapping[str, str], values: Mapping[str, str]) -> Document:
    return {key: text for key, template in entries.items() if (text := template.format_map(values))}
