"""The variables and the affinity that GKE's TPU webhook gives KubeRay's pods. It takes no notice of ours."""

from collections.abc import Collection, Sequence

from rayservice.model.fields import Document
from rayservice.model.groups import Group, ray_container
from rayservice.model.tpu import Slice, slice_of
from rayservice.state import names

_NODE_POOL = "cloud.google.com/gke-nodepool"
_PROCESS_PORT = 8471
_MEGASCALE_PORT = 8081
_DEVICE_PLUGIN: dict[str, Document] = {
    "TPU_DEVICE_PLUGIN_HOST_IP": {"valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
    "TPU_DEVICE_PLUGIN_ADDR": {"value": "$(TPU_DEVICE_PLUGIN_HOST_IP):2112"},
}
HOST_INDEX: Document = {"valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['apps.kubernetes.io/pod-index']"}}}
_SINGLE_HOST: dict[str, Document] = {
    "TPU_WORKER_ID": {"value": "0"},
    "TPU_NAME": {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
    **_DEVICE_PLUGIN,
}


def as_single_host(group: Group, template: Document) -> Document:
    """Adds the variables of a pod that is a slice by itself, without any that the user has set."""
    if (tpus := slice_of(group)) and tpus.hosts == 1:
        ray = ray_container(template)
        given = {item["name"] for item in ray["env"]}
        ray["env"][:0] = [{"name": name, **entry} for name, entry in _SINGLE_HOST.items() if name not in given]
    return template


def variables(
    tpus: Slice, name: str, index: int, hosts: Sequence[str], coordinator: str, given: Collection[str]
) -> dict[str, Document]:
    """Returns those of one slice of several hosts. `coordinator` is host 0 of the group's first replica."""
    plain = {"TPU_NAME": name, "TPU_WORKER_HOSTNAMES": ",".join(hosts)}
    if is_ironwood := tpus.accelerator.startswith("tpu7x"):
        plain["TPU_PROCESS_ADDRESSES"] = ",".join(f"{host}:{_PROCESS_PORT}" for host in hosts)
        plain["TPU_PROCESS_PORT"] = str(_PROCESS_PORT)
    if "MEGASCALE_NUM_SLICES" in given:
        plain["MEGASCALE_SLICE_ID"] = str(index)
        plain["MEGASCALE_COORDINATOR_ADDRESS"] = f"{coordinator}:{_MEGASCALE_PORT}" if is_ironwood else coordinator
        plain["MEGASCALE_PORT"] = str(_MEGASCALE_PORT)
    return {"TPU_WORKER_ID": HOST_INDEX, **{key: {"value": text} for key, text in plain.items()}, **_DEVICE_PLUGIN}


def affinity(given: Document, replica: str) -> Document:
    """Adds to a template's affinity that a replica has one node pool, which is one slice, to itself."""
    label, required = names.REPLICA_NAME_LABEL, "requiredDuringSchedulingIgnoredDuringExecution"
    others = [{"key": label, "operator": "Exists"}, {"key": label, "operator": "NotIn", "values": [replica]}]
    anywhere = [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]}]
    terms: dict[str, Document] = {
        "podAffinity": {"labelSelector": {"matchLabels": {label: replica}}},
        "podAntiAffinity": {
            "labelSelector": {"matchExpressions": others},
            "namespaceSelector": {"matchExpressions": anywhere},
        },
    }
    result = dict(given)
    for kind, term in terms.items():
        own = given.get(kind, {})
        result[kind] = {**own, required: [*own.get(required, ()), {**term, "topologyKey": _NODE_POOL}]}
    return result
