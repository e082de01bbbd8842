"""The labels by which a RayService asks for a queue or a gang."""

from rayservice.model.errors import KeyPath
from rayservice.model.scheduling import KUEUE, YUNIKORN

from .conversion import Conversion

_LABELS: KeyPath = ("metadata", "labels")
_QUEUES = {
    "kueue.x-k8s.io/queue-name": KUEUE,
    "volcano.sh/queue-name": "volcano",
    "yunikorn.apache.org/queue": YUNIKORN,
    "kai.scheduler/queue": "kai",
}
_NAME = "ray.io/scheduler-name"
_NAMES = {"volcano": "volcano", "yunikorn": YUNIKORN, "kai-scheduler": "kai", "scheduler-plugins": "coscheduling"}
_APPLICATION = "yunikorn.apache.org/app-id"
_GANG = "ray.io/gang-scheduling-enabled"
_PRIORITY, _KUEUES_PRIORITY = "ray.io/priority-class-name", "kueue.x-k8s.io/priority-class"
_OF_SCHEDULERS = ("volcano.sh/", "kai.scheduler/", "yunikorn.")


def convert_scheduling(result: Conversion, labels: dict[str, str]) -> None:
    """Takes the labels that it deals with out of `labels`."""
    named = {key: scheduler for key, scheduler in _QUEUES.items() if key in labels}
    if result.as_earlier:  # Kueue's labels were left out. The others were refused.
        named = {key: scheduler for key, scheduler in named.items() if scheduler != KUEUE}
    for key in named:
        result.set(("scheduling", "queue"), labels.pop(key), (*_LABELS, key))
    if (name := labels.pop(_NAME, None)) in _NAMES:
        named[_NAME] = _NAMES[name or ""]
    elif name:
        result.refuse((*_LABELS, _NAME), f"expected one of {', '.join(_NAMES)}", name)
    if labels.pop(_APPLICATION, None):
        named[_APPLICATION] = YUNIKORN
        result.warn((*_LABELS, _APPLICATION), "each generation and each gang is an application of its own. Remove it")
    first, scheduler = next(iter(named.items()), ("", None))
    for key in (key for key in named if named[key] != scheduler):
        result.refuse((*_LABELS, key), f"asks for another scheduler than {first} does. Keep one")
    if scheduler:
        result.origins["scheduling",] = (*_LABELS, first)
        result.set(("scheduling", "scheduler"), scheduler, (*_LABELS, first))
        priority = _KUEUES_PRIORITY if scheduler == KUEUE else _PRIORITY
        result.set(("scheduling", "priorityClass"), labels.pop(priority, None), (*_LABELS, priority))
    if labels.pop(_GANG, None) is not None:
        message = "each replica of a group with numOfHosts is a gang, and the cluster as a whole is not. Remove it"
        unnamed = "only the operator's flags tell the scheduler. Set scheduling.scheduler beside the manifest"
        result.warn((*_LABELS, _GANG), message if scheduler else unnamed)
    for key in [key for key in labels if key.startswith(_OF_SCHEDULERS)]:
        del labels[key]
        result.warn((*_LABELS, key), "is not copied. If the scheduler reads it from pods, put it in their templates")
