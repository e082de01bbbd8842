"""How a rollout ends early."""

from rayservice.model.errors import RayServiceError
from rayservice.state.reasons import Reason


class ReleaseFailed(RayServiceError):
    """The phase has failed, so the machine goes back. Any other error leaves the phase for the next run to resume."""

    def __init__(self, reason: Reason, text: str) -> None:
        super().__init__(text)
        self.reason = reason


class TakenOver(RayServiceError):
    def __init__(self, by_failsafe: bool = False) -> None:
        who = "This run did not renew its lease in time, so its failsafe" if by_failsafe else "Another `pulumi up`"
        super().__init__(f"{who} has taken over this service.")


class RolloutError(RayServiceError):
    """The full account of a failure: its cause, what serves now, and what to do next."""
