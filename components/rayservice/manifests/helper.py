"""What the image puller and the failsafe share: a Deployment whose pods nothing may take for a node of Ray."""

from collections.abc import Mapping

from rayservice.model.fields import Document

# With these labels, the rollout, a Service, a mesh or a queue would take the pod for one of Ray's.
_NOT_COPIED = (
    *("ray.io/", "pulumi-rayservice/", "app.kubernetes.io/", "istio.io/"),
    *("kueue.x-k8s.io/", "scheduling.x-k8s.io/", "kai.scheduler/", "volcano.sh/", "applicationId", "queue"),
)


def helper_deployment(
    name: str,
    spec: Document,
    *,
    replicas: int,
    selector: dict[str, str],
    labels: Mapping[str, str],
    ray_labels: Mapping[str, str],
    owner: Document,
) -> Document:
    """Returns a Deployment whose pods have this spec, stay out of the mesh, and are never Ready.

    `selector` has one label. `labels` go on the Deployment alone, `ray_labels` are those of a Ray pod of the service,
    and `owner` is an owner reference.
    """
    copied, (selector_key,) = _neutral_labels(ray_labels), selector
    pod = {
        "metadata": {"labels": {**copied, **selector, "sidecar.istio.io/inject": "false"}},
        # Nothing sets this condition, so no Service that selects the pod sends it traffic.
        "spec": {**spec, "readinessGates": [{"conditionType": selector_key}], "enableServiceLinks": False},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "labels": {**copied, **labels}, "ownerReferences": [owner]},
        "spec": {"replicas": replicas, "selector": {"matchLabels": selector}, "template": pod},
    }


def _neutral_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Returns those of a Ray pod's labels that another pod can carry too, as an admission rule may ask."""
    return {key: value for key, value in labels.items() if not key.startswith(_NOT_COPIED)}
