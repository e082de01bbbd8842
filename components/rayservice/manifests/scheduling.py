"""What `scheduling` adds to a Deployment or a StatefulSet, and the object that makes a replica a gang."""

import json

from rayservice.model.fields import Document
from rayservice.model.merge import overlay
from rayservice.model.scheduling import SCHEDULERS, YUNIKORN, Scheduling, filled
from rayservice.model.units import format_quantity
from rayservice.state import names
from rayservice.state.resources import pod_requests

from .metadata import Placement


def queued(place: Placement, workload: Document, hosts: int = 1) -> Document:
    """Hands a workload's pods to the scheduler, as one gang if there are several hosts. What a template sets stays."""
    given = place.service.spec.scheduling
    if given is None:
        return workload
    scheduler, name = SCHEDULERS[given.scheduler], workload["metadata"]["name"]
    application = name if hosts > 1 else workload["metadata"]["labels"][names.GENERATION_LABEL]
    values = {"queue": given.queue or "", "priority": given.priority_class or "", "gang": name}
    values["application"] = application
    labels = filled({**scheduler.labels, **(scheduler.gang_labels if hosts > 1 else {})}, values)
    annotations = filled({**scheduler.annotations, **(scheduler.gang_annotations if hosts > 1 else {})}, values)
    template = workload["spec"]["template"]
    if hosts > 1 and given.scheduler == YUNIKORN:
        annotations["yunikorn.apache.org/task-groups"] = json.dumps([_task_group(template, hosts)])
    spec = {
        "schedulerName": scheduler.scheduler_name,
        "priorityClassName": not scheduler.reads_workloads and given.priority_class,
    }
    annotations[names.QUEUE_ANNOTATION] = queue_of(given, template)
    ours = {
        "metadata": {"labels": labels, "annotations": annotations},
        "spec": {key: value for key, value in spec.items() if value},
    }
    template = overlay(ours, template)
    own = {key: template["metadata"]["labels"][key] for key in labels if scheduler.reads_workloads}
    return overlay(workload, {"metadata": {"labels": own}, "spec": {"template": template}})


def queue_of(given: Scheduling, template: Document) -> str:
    """Returns the value of QUEUE_ANNOTATION for a group's pods, whose template may name another queue."""
    scheduler, metadata = SCHEDULERS[given.scheduler], template.get("metadata", {})
    written = {**metadata.get("labels", {}), **metadata.get("annotations", {})}
    keys = (key for key, value in {**scheduler.labels, **scheduler.annotations}.items() if value == "{queue}")
    return f"{given.scheduler}/{next((written[key] for key in keys if key in written), given.queue or '')}"


def pod_group(place: Placement, generation: str, replica: Document, hosts: int) -> Document | None:
    """It has no `minResources`, which would hold quota while the replica is scaled to no pods."""
    given = place.service.spec.scheduling
    if given is None or not (scheduler := SCHEDULERS[given.scheduler]).pod_group:
        return None
    spec: Document = {"minMember": hosts}
    if scheduler.has_queues:
        template = replica["spec"]["template"]
        queue, priority = queue_of(given, template).partition("/")[2], template["spec"].get("priorityClassName")
        spec |= {key: value for key, value in (("queue", queue), ("priorityClassName", priority)) if value}
    return place.object(scheduler.pod_group, replica["metadata"]["name"], generation, spec=spec)


def _task_group(template: Document, hosts: int) -> Document:
    """YuniKorn holds the room with placeholder pods, which must be placed as the real ones will be."""
    spec = template["spec"]
    placement = ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints")
    own = {key: value for key, value in template["metadata"]["labels"].items() if key == names.REPLICA_NAME_LABEL}
    return {
        "name": "host",
        "minMember": hosts,
        "minResource": {name: format_quantity(amount) for name, amount in pod_requests(spec).items()},
        "labels": own,  # A TPU slice's affinity selects by it.
        **{key: spec[key] for key in placement if key in spec},
    }
