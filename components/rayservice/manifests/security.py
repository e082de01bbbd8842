"""What Pod Security `restricted` asks of a container of ours."""

from rayservice.model.fields import Document
from rayservice.model.groups import ray_container
from rayservice.model.resolved import ResolvedSpec

_ALLOWED_CAPABILITIES = {"NET_BIND_SERVICE"}


def unprivileged() -> Document:
    """Returns a container's `securityContext`, but for the user that it runs as."""
    return {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }


def restrictions(service: ResolvedSpec, written: Document) -> Document:
    """The keys to lay under the container named `ray`, given the pod template as far as the user has written it.

    They are the container's and not the pod's, so that a sidecar runs as its own image has it.
    """
    of_pod = written["spec"].get("securityContext") or {}
    asked = {**of_pod, **(ray_container(written).get("securityContext") or {})}
    if service.spec.pod_security != "restricted" or _is_privileged(asked):
        return {}
    context = {"runAsNonRoot": True, **unprivileged()}
    return {"securityContext": {key: value for key, value in context.items() if key not in of_pod}}


def _is_privileged(context: Document) -> bool:
    """Such a pod cannot pass anyway, and our settings would make it invalid or take away what it asks for."""
    added = (context.get("capabilities") or {}).get("add") or ()
    return bool(
        context.get("runAsUser") == 0
        or context.get("runAsNonRoot") is False
        or context.get("privileged")
        or context.get("allowPrivilegeEscalation")
        or set(added) - _ALLOWED_CAPABILITIES
    )
