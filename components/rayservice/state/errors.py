"""How a call can fail. A failed lookup raises; it never reads as "nothing there"."""

from rayservice.model.errors import RayServiceError


class ClusterError(RayServiceError):
    """The Kubernetes API cannot be used, and trying again at once will not help."""


class NoCredentials(ClusterError):
    """There is no kubeconfig at all."""


class Refused(ClusterError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class PodUnreachable(RayServiceError):
    """One call to a pod failed. The next poll may get through."""


class PodTimeout(PodUnreachable):
    """The pod took the request and gave no answer in time."""


class ConfigRejected(RayServiceError):
    """Serve will not take this config."""
