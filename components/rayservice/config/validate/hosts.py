"""Multi-host groups, TPU slices and `scheduling`."""

import re
from collections.abc import Iterator

from rayservice.model.errors import Problem, warning
from rayservice.model.groups import MAX_MULTI_HOST_REPLICAS, RAY_CONTAINER, TPU, Group
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.scheduling import SCHEDULERS, YUNIKORN
from rayservice.model.tpu import TOPOLOGY_LABEL, slice_of
from rayservice.model.unknown import UNKNOWN

from .places import path_of


def scheduling_problems(service: ResolvedSpec, is_partial: bool) -> Iterator[Problem]:
    if (given := service.spec.scheduling) is None or is_partial:
        return
    scheduler = SCHEDULERS[given.scheduler]
    if scheduler.needs_queue and not given.queue:
        yield Problem(("scheduling", "queue"), f"is required, since {scheduler.title} has no default. Name a queue")
    if given.queue and given.scheduler != YUNIKORN and not re.fullmatch(r"[-.a-z0-9]+", given.queue):
        message = f"expected the name of one of {scheduler.title}'s queues: lower-case letters, digits, '-' and '.'"
        yield Problem(("scheduling", "queue"), message, given.queue)
    if given.queue and not scheduler.has_queues:
        yield warning(("scheduling", "queue"), f"{scheduler.title} has no queues, so this has no effect. Remove it")
    for key in sorted(scheduler.labels.keys() & service.spec.labels.keys()):
        yield Problem(("labels", key), "scheduling sets this label. Remove it here")


def hosts_problems(service: ResolvedSpec) -> Iterator[Problem]:
    for group in service.groups[1:]:
        yield from (problem.under(path_of(group)) for problem in (*_of_hosts(group), *_of_slice(group)))


def _of_hosts(group: Group) -> Iterator[Problem]:
    if group.hosts == 1:
        return
    if group.replicas.max > MAX_MULTI_HOST_REPLICAS:
        why = "each replica of several hosts has a StatefulSet, which is made ahead"
        yield Problem(
            ("replicas",), f"expected a maximum of {MAX_MULTI_HOST_REPLICAS} or less: {why}", group.replicas.max
        )
    spec = group.pod()["spec"]
    for key in ("hostname", "subdomain"):
        if spec.get(key):
            yield Problem(("hosts",), f"each host gets its own DNS name. Remove {key} from the template")
    for container in spec["containers"]:
        if container.get("name") != RAY_CONTAINER and TPU in (container.get("resources") or {}).get("limits", {}):
            message = f"only Ray's container gets the TPU variables. Set those of {container.get('name')} in its env"
            yield warning(("hosts",), message)


def _of_slice(group: Group) -> Iterator[Problem]:
    tpus = slice_of(group)
    if tpus is None or UNKNOWN in tpus.topology:
        return
    if tpus.hosts and tpus.hosts != group.hosts:
        message = (
            f"a {tpus.topology} slice with {tpus.chips_per_host} TPUs in each pod has {tpus.hosts} hosts. Set that"
        )
        # A group without `hosts` was accepted before there was such a key.
        yield (Problem if group.hosts > 1 else warning)(("hosts",), message, group.hosts)
    elif not tpus.hosts and group.hosts > 1:
        message = f"GKE places a slice by the nodeSelector {TOPOLOGY_LABEL}, such as 2x2x4. Set it in the template"
        yield warning(("hosts",), message)
