"""How a rollout ends early."""

from rayservice.model.errors import RayServiceError


class ReleaseFailed(RayServiceError):
    """The release is at fault, so the rollout undoes it. Any other error leaves things for the next run to resume."""


class WrongAnswers(ReleaseFailed):
    """The release harms the requests that it gets, so it must lose them all at once."""


class Interrupted(RayServiceError):
    """The user has cancelled, Pulumi's CLI is gone, or another run has taken over."""


class RolloutError(RayServiceError):
    """The full account of a failure: its cause, what serves now, and what to do next."""
