"""A group whose replicas have several hosts: one StatefulSet for each replica, with no pods or with `hosts` of them.

There are as many StatefulSets as the group may have replicas. A resize adds some to a running generation, and never
takes one away. So all but each group's first are *extras*, which the Guard and the record do not watch.
"""

import copy
from collections.abc import Callable, Collection

from rayservice.model.fields import Document
from rayservice.model.groups import MAX_MULTI_HOST_REPLICAS, Group, ray_container
from rayservice.model.tpu import slice_of
from rayservice.pod import hosts
from rayservice.state import names

from . import tpu
from .metadata import Placement
from .pods import pod_template, selector
from .scheduling import pod_group, queued

_TICKET_VOLUME = {
    "name": "rayservice-ticket",
    "downwardAPI": {
        "items": [
            {"path": hosts.TICKET, "fieldRef": {"fieldPath": f"metadata.annotations['{hosts.TICKET_ANNOTATION}']"}}
        ]
    },
}


def hosts_service(place: Placement, generation: str) -> Document:
    """Gives each host a DNS name, also while it is not Ready: most hosts never are."""
    chosen = {names.GENERATION_LABEL: generation, names.MULTI_HOST_LABEL: "true"}
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": chosen}
    return place.object("Service", names.hosts_name(generation), generation, spec=spec)


def stateful_set(
    place: Placement, generation: str, group: Group, index: int, first: Document | None = None
) -> Document:
    """`first` is the live StatefulSet of the group's first replica, if this one is added to a running generation."""
    name = names.replica_name(generation, group.name, index)
    labels = {**selector(generation, group), names.REPLICA_NAME_LABEL: name, hosts.REPLICA_INDEX_LABEL: str(index)}
    template = pod_template(place, generation, group)
    template["metadata"]["labels"] |= {**labels, names.MULTI_HOST_LABEL: "true"}
    ray = ray_container(template)
    own = _variables(generation, group, index, {item["name"] for item in ray["env"]})
    # First, so that the user's variables can refer to them.
    ray["env"] = [*({"name": key, **entry} for key, entry in own.items()), *ray["env"]]
    ray["volumeMounts"].append({"name": _TICKET_VOLUME["name"], "mountPath": hosts.TICKET_FOLDER})
    template["spec"]["volumes"].append(_TICKET_VOLUME)
    if slice_of(group):
        template["spec"]["affinity"] = tpu.affinity(template["spec"].get("affinity", {}), name)
    if first:
        template["spec"] = _spec_like_sibling(first["spec"]["template"], template, own)
    spec = {
        "replicas": 0,
        "serviceName": names.hosts_name(generation),
        "podManagementPolicy": "Parallel",
        "updateStrategy": {"type": "OnDelete"},
        "selector": {"matchLabels": labels},
        "template": template,
    }
    annotations = {names.HOSTS_ANNOTATION: str(group.hosts)}
    return queued(place, place.object("StatefulSet", name, generation, labels, annotations, spec=spec), group.hosts)


def extras(
    place: Placement, generation: str, existing: Collection[str], read: Callable[[str], Document | None]
) -> dict[str, Document]:
    """Returns the later replicas and the gangs, by role. `read` fetches a StatefulSet that is among the `existing`."""
    objects = {}
    for group in place.service.multi_host_groups:
        replicas = replica_names(generation, group, existing)
        missing = [name for name in replicas if f"StatefulSet/{name}" not in existing]
        first = read(replicas[0]) if missing and replicas[0] not in missing else None
        for index, name in enumerate(replicas):
            replica = stateful_set(place, generation, group, index, first if name in missing else None)
            if index:
                objects[f"replica-{group.name}-{index}"] = replica
            if gang := pod_group(place, generation, replica, group.hosts):
                objects[f"gang-{group.name}-{index}"] = gang
    return objects


def replica_names(generation: str, group: Group, existing: Collection[str]) -> list[str]:
    """Keeps those that exist, since a group that has shrunk may run on any of them."""
    possible = [names.replica_name(generation, group.name, index) for index in range(MAX_MULTI_HOST_REPLICAS)]
    counts = [index + 1 for index, name in enumerate(possible) if f"StatefulSet/{name}" in existing]
    return possible[: max(1, group.replicas.max, *counts)]


def _variables(generation: str, group: Group, index: int, given: Collection[str]) -> dict[str, Document]:
    """Returns those that tell a pod its place, without any that the user has set."""

    def addresses(replica: int) -> list[str]:
        pods = hosts.pod_names(names.replica_name(generation, group.name, replica), group.hosts)
        return [f"{pod}.{names.hosts_name(generation)}" for pod in pods]

    found: dict[str, Document] = {
        hosts.HOSTS_VARIABLE: {"value": ",".join(addresses(index))},
        hosts.REPLICA_VARIABLE: {"value": names.replica_name(generation, group.name, index)},
        hosts.HOST_INDEX_VARIABLE: tpu.HOST_INDEX,
        hosts.REPLICA_INDEX_VARIABLE: {"value": str(index)},
    }
    if tpus := slice_of(group):
        found |= tpu.variables(tpus, f"{group.name}-{index}", index, addresses(index), addresses(0)[0], given)
    return {name: entry for name, entry in found.items() if name not in given}


def _spec_like_sibling(live: Document, rendered: Document, own: dict[str, Document]) -> Document:
    """Returns a sibling's pod spec with this replica's place in it.

    A later release of this package may render a pod that needs files which this generation's ConfigMap lacks.
    """
    pod = copy.deepcopy(live)
    ray = ray_container(pod)
    ray["env"] = [{"name": item["name"], **own[item["name"]]} if item["name"] in own else item for item in ray["env"]]
    return {**pod["spec"], **{key: value for key, value in rendered["spec"].items() if key == "affinity"}}
