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


class Conflict(ClusterError):
    """The object has changed since it was read, so the write's precondition failed."""


class StaleTerm(RayServiceError):
    """An agent refused an order, since it has seen a later term of the lease."""

    def __init__(self, term: int) -> None:
        super().__init__(f"The agent has seen term {term} of the lease.")
        self.term = term


class PodUnreachable(RayServiceError):
    """One call to a pod failed. The next poll may get through."""


class ForwardFailed(PodUnreachable):
    """The port-forward was refused, dropped or stalled. That says nothing about the pod."""


class PodTimeout(PodUnreachable):
    """The pod took the request and gave no answer in time."""


class ConfigRejected(RayServiceError):
    """Serve will not take this config."""
