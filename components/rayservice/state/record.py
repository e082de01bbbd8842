"""The rollout's state, as the ConfigMap `<name>-rayservice` stores it. A stored format."""

from typing import Any

from .generation import Generation
from .names import serve_selector
from .reasons import Reason
from .stored import Stored, TextEnum

FORMAT = 2
_TOMBSTONES = 20


class Phase(TextEnum):
    """What the rollout is doing. `rollout/machine.py` has their order."""

    SETTLED = "settled"
    PULLING = "pulling"
    RECREATING = "recreating"
    GATING = "gating"
    CANARY = "canary"
    ROLLING = "rolling"
    SWITCHING = "switching"
    BAKING = "baking"
    DRAINING = "draining"
    ROLLING_BACK = "rolling-back"
    RESTARTING = "restarting"
    RETURNING = "returning"
    DISCARDING = "discarding"
    ADJUSTING = "adjusting"
    REVERTING = "reverting"
    WARMING = "warming"
    SUSPENDING = "suspending"
    SUSPENDED = "suspended"


SHARING_PHASES = (Phase.CANARY, Phase.ROLLING, Phase.SWITCHING, Phase.BAKING)
"""The candidate has passed the gate, and is being given traffic."""
LEAVING_PHASES = (Phase.ROLLING_BACK, Phase.RESTARTING, Phase.RETURNING)
"""The candidate may still have traffic, and is giving it back."""
UNDOING_PHASES = (*LEAVING_PHASES, Phase.REVERTING)
"""A failed release may still answer clients, so the history, logs and labels must wait."""


class Strategy(TextEnum):
    BLUE_GREEN = "blue-green"
    ROLLING = "rolling"
    RECREATE = "recreate"
    IN_PLACE = "in-place"
    STANDBY = "standby"
    SUSPEND = "suspend"


class Failure(Stored):
    """It has no message, since that may quote a secret."""

    phase: Phase
    reason: Reason


class Update(Stored):
    """The update that is under way."""

    strategy: Strategy
    revision: int = 0
    """What the service's revision becomes."""
    sizes: dict[str, int] = {}
    """For a change in place, the pods that each group may shrink to."""
    canary_weight: str | None = None
    """That of the canary's latest step, or 0% before the first. None if the update has no canary."""
    has_passed: bool = False
    """A change in place has passed its bake, and a failsafe is not to undo it."""
    failure: Failure | None = None
    """Why the update is going back, if it is."""


class Recoveries(Stored):
    count: int = 0
    """Replacements of an unhealthy generation in a row."""
    last: float = 0
    """When the latest began, in seconds since 1970."""


class Record(Stored):
    format: int = FORMAT
    runner: str = ""
    """The run that holds the lease. Empty once it has given the lease up."""
    term: int = 0
    """Rises with each holder of the lease. An agent refuses an order of a lower term than one that it has seen."""
    failsafe: str | None = None
    """The Deployment whose pod takes the lease if its holder stops renewing it."""
    is_cancelled: bool = False
    """The holder was told to stop, so the failsafe takes the lease at once, and goes back."""
    is_taken_over: bool = False
    """A failsafe has had the lease since the last deployer, and the next one is to say so."""
    revision: int = 0
    """Counts the releases that took traffic."""
    phase: Phase = Phase.SETTLED
    update: Update | None = None
    plan: str | None = None
    """The generation whose Secret holds the plan."""
    stable: str | None = None
    """The generation that serves at rest, and that a failed update goes back to."""
    candidate: str | None = None
    """The generation that the update is testing."""
    standby: str | None = None
    """The generation that the standby Service selects."""
    adopted_selector: dict[str, str] | None = None
    """What an adopted Service selected. It stands in for `stable` in the first update."""
    generations: dict[str, Generation] = {}
    """Each generation whose objects were all created. Any other is left over from a killed run."""
    untracked: tuple[str, ...] = ()
    """Generations that Pulumi's state may lack, and that the rollout therefore deletes itself."""
    deleted: tuple[str, ...] = ()
    """Names not to be given again, since a killed run may have left them in Pulumi's state."""
    recoveries: Recoveries = Recoveries()

    @property
    def strategy(self) -> Strategy | None:
        return self.update.strategy if self.update else None

    @property
    def failure(self) -> Failure | None:
        return self.update.failure if self.update else None

    @property
    def is_recreating(self) -> bool:
        """Whether the stable generation has given up its room, and nothing serves."""
        return self.strategy == Strategy.RECREATE and self.phase in (Phase.RECREATING, Phase.GATING, Phase.RESTARTING)

    @property
    def active(self) -> str | None:
        """The generation that the Services should select."""
        if self.is_recreating or self.phase == Phase.SUSPENDING:
            return None
        return self.candidate if self.phase in (Phase.SWITCHING, Phase.BAKING) else self.stable

    @property
    def pending(self) -> str | None:
        """The generation that is on its way to taking traffic."""
        starting = (Phase.PULLING, Phase.RECREATING, Phase.GATING, Phase.CANARY, Phase.ROLLING, Phase.WARMING)
        return self.candidate if self.phase in starting else None

    @property
    def fallback(self) -> dict[str, str] | None:
        """The selector that a failed update goes back to."""
        return self.selector(self.stable) if self.stable else self.adopted_selector

    def selector(self, generation: str | None) -> dict[str, str]:
        """Returns what the serve Service selects when that generation has its traffic."""
        entry = self.generations.get(generation or "")
        return serve_selector(generation, bool(entry and entry.exclude_head))

    def cancelled_by(self, runner: str) -> "Record | None":
        """Returns the record that has a failsafe go back, unless there is none, or another deployer has the lease."""
        is_ours = self.runner == runner or (self.is_taken_over and bool(self.runner))
        return self.but(runner=runner, is_cancelled=True) if self.failsafe and is_ours else None

    def settled(self) -> "Record":
        return self.but(phase=Phase.SETTLED, update=None, candidate=None, adopted_selector=None)

    def with_generation(self, name: str, **changes: Any) -> "Record":
        return self.but(generations={**self.generations, name: self.generations[name].but(**changes)})

    def without_role(self, name: str) -> "Record":
        return self.but(**{role: None for role in ("stable", "candidate", "standby") if getattr(self, role) == name})

    def without_generation(self, name: str) -> "Record":
        return self.without_role(name).but(
            generations={other: entry for other, entry in self.generations.items() if other != name},
            untracked=tuple(other for other in self.untracked if other != name),
            deleted=(*(other for other in self.deleted if other != name), name)[-_TOMBSTONES:],
        )
