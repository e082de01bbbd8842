"""The parts of the autoscaler's pod that follow from the config."""

from .fields import Document
from .groups import RAY_CONTAINER, ray_container
from .merge import STRATEGIC, overlay
from .resolved import ResolvedSpec

_RESOURCES = {"requests": {"cpu": "50m", "memory": "256Mi"}, "limits": {"memory": "512Mi"}}
_USER = ("runAsUser", "runAsGroup")


def scaler_pod(service: ResolvedSpec, ours: Document | None = None) -> Document:
    """Builds the autoscaler's pod from the head's image and placement, then `ours`, and then the user's template."""
    head = service.groups[0].pod()
    spec, ray = head["spec"], ray_container(head)
    container = {"name": RAY_CONTAINER, **_only(ray, "image", "imagePullPolicy"), "resources": _RESOURCES}
    inherited = {"containers": [container], **_only(spec, "imagePullSecrets", "nodeSelector", "tolerations")}
    if affinity := _only(spec.get("affinity", {}), "nodeAffinity"):
        inherited["affinity"] = affinity
    if user := _only({**spec.get("securityContext", {}), **ray.get("securityContext", {})}, *_USER):
        inherited["securityContext"] = user
    pod = overlay({"spec": inherited}, ours or {}, STRATEGIC)
    return overlay(pod, service.spec.autoscaler.template, STRATEGIC)


def scaler_specs(service: ResolvedSpec) -> list[Document]:
    """Returns the autoscaler's pod spec in a list, which is empty if the service has no such pod."""
    return [scaler_pod(service)["spec"]] if service.has_scaler else []


def _only(section: Document, *keys: str) -> Document:
    return {key: section[key] for key in keys if key in section}
