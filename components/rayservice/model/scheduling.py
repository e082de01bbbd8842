"""The config of queues and gangs. Attribute docstrings are the reference that users read."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from .fields import LabelValue, ObjectName, Section


def _not_empty(text: str) -> str:
    if not text:
        raise ValueError("expected the name of a queue")
    return text


class Scheduling(Section):
    scheduler: Literal["kueue", "volcano", "yunikorn", "kai", "coscheduling"] = "kueue"
    """What admits or places the head and the workers. Each replica of a group with `hosts` is one gang."""
    queue: Annotated[LabelValue, AfterValidator(_not_empty)] | None = None
    """The queue's name. Kueue, where it is a LocalQueue, and KAI require one."""
    priority_class: ObjectName | None = None
    """With Kueue a WorkloadPriorityClass, and with the others the pods' PriorityClass."""
