"""A Deployment whose pods only make their nodes pull a group's images. A DaemonSet would need a wider Role."""

from collections.abc import Collection

from rayservice.model.fields import Document
from rayservice.state import names
from rayservice.state.identity import digest
from rayservice.state.observations import LiveGroup, LiveObject

from .helper import helper_deployment
from .security import unprivileged

_AMOUNTS = {"cpu": "10m", "memory": "32Mi"}
# A container that cannot start so, as root or for want of `sleep`, has still had its image pulled.
_IDLE = {
    "command": ["sleep", "86400"],
    "resources": {"requests": _AMOUNTS, "limits": _AMOUNTS},
    "securityContext": {"runAsNonRoot": True, **unprivileged()},
}


def puller(group: LiveGroup, nodes: Collection[str], secret: LiveObject) -> Document:
    """Has a pod on each of the nodes. With none, it has one pod, placed as the group's own would be.

    The generation's Secret owns it, so that it goes with the generation if a killed run leaves it behind.
    """
    name = names.puller_name(group.generation, group.name)
    selector = {names.PULLER_LABEL: digest(name)}
    # Clusters give these to a pod that asks for a GPU, which this one does not.
    of_devices = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in group.requests if "/" in key]
    spec = {
        **group.pulling,
        "containers": [{"name": f"image-{index}", **item, **_IDLE} for index, item in enumerate(images_of(group))],
        "tolerations": [*group.pulling.get("tolerations", ()), *of_devices],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 0,
    }
    if nodes:
        terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]} for node in nodes]
        apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": selector}}
        spec["affinity"] = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}},
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]},
        }
    return helper_deployment(
        name,
        spec,
        replicas=max(1, len(nodes)),
        selector=selector,
        labels={names.SERVICE_LABEL: secret.service, names.GENERATION_LABEL: group.generation},
        ray_labels=group.labels,
        owner={"apiVersion": "v1", "kind": "Secret", "name": secret.name, "uid": secret.uid},
    )


def images_of(group: LiveGroup) -> list[Document]:
    """Returns each image of the group's pods once, with its pull policy."""
    return list({item["image"]: item for item in group.pulling.get("containers", ())}.values())
