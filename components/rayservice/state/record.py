"""What the cluster remembers of a service between runs. A stored format."""

from enum import StrEnum
from typing import Any, Self

from pydantic import ConfigDict

from rayservice.model.fields import Model

from .identity import Identity
from .names import serve_selector

FORMAT = 1
_TOMBSTONES = 20


class Stored(Model):
    """Keeps the keys that a later release has added."""

    model_config = ConfigDict(extra="allow")

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Phase(StrEnum):
    """What a run had begun, and the next one must finish or undo."""

    SETTLED = "settled"
    BAKING = "baking"
    """Traffic is moving to `active` or is on trial there. `previous` is kept to go back to."""
    ROLLING = "rolling"
    """Capacity is moving between `active` and the newer `previous`, with both behind the Service."""
    RECREATING = "recreating"
    """Nothing is active. `previous` has made room for a new generation, and starts again if that fails."""
    RETURNING = "returning"
    """Traffic is moving back to `active`, from `previous`."""
    ADJUSTING = "adjusting"
    """`active` may run sizes or applications that have not passed the gate."""
    SUSPENDING = "suspending"
    SUSPENDED = "suspended"


class Stage(StrEnum):
    """A generation goes through these once. A stopped one is never started again: its successor gets a new name."""

    NEW = "new"
    STARTED = "started"
    GATED = "gated"
    """It may have had traffic, and so must be drained."""
    FAILED = "failed"
    STOPPED = "stopped"


class Size(Stored):
    pods: dict[str, int]
    """By group."""
    replicas: dict[str, dict[str, int]] = {}
    """By application and deployment. They count only where a deployment autoscales."""


class Generation(Stored):
    identity: Identity
    owner: str = ""
    """The stack and component in whose state its objects are."""
    objects: tuple[str, ...] = ()
    """Each as `Kind/name`, to notice a deletion."""
    stage: Stage = Stage.NEW
    exclude_head: bool = False
    serve_digest: str = ""
    """Of the last Serve config that passed the gate, replica counts included."""
    templates: dict[str, str] = {}
    """A digest of each group's pod template as the API server gave it, to notice an edit."""
    sizes: dict[str, int] = {}
    """The number of pods that each group last passed the gate with."""
    most: dict[str, int] = {}
    """The upper bounds of its groups that autoscale. `sizes` has the lower ones."""
    held: Size | None = None
    """Its whole size, while an update has the sizing in hand. It may run less, and is to be given this back."""
    provisioned: bool = False
    """The declared nodes have all joined at some time."""


class Recoveries(Stored):
    count: int = 0
    """Replacements of a sick generation in a row."""
    last: float = 0
    """When the latest began, in seconds since 1970."""


class Record(Stored):
    format: int = FORMAT
    runner: str = ""
    """The run that may write. A run that finds another's id here stops."""
    revision: int = 0
    """Counts the releases that took traffic."""
    phase: Phase = Phase.SETTLED
    active: str | None = None
    """The generation that the Services should select."""
    previous: str | None = None
    """The other side of a switch that has not ended."""
    standby: str | None = None
    """The generation that the standby Service should select."""
    adopted_selector: dict[str, str] | None = None
    """In place of `previous`, what an adopted Service selected before its first switch."""
    generations: dict[str, Generation] = {}
    """Each generation whose objects are all in Pulumi's state. Any other is left over from a killed run."""
    deleted: tuple[str, ...] = ()
    """Names not to be given again, since a killed run may have left them in Pulumi's state."""
    recoveries: Recoveries = Recoveries()

    @property
    def pending(self) -> str | None:
        """The generation that is on its way to taking traffic."""
        if self.phase == Phase.ROLLING:
            return self.previous
        starting = (name for name, entry in self.generations.items() if entry.stage == Stage.STARTED)
        return next((name for name in starting if name != self.active), None)

    @property
    def other_side(self) -> dict[str, str] | None:
        """The selector of what a switch that has not ended is leaving."""
        return self.selector(self.previous) if self.previous else self.adopted_selector

    def selector(self, generation: str | None) -> dict[str, str]:
        """What the serve Service selects when that generation has its traffic."""
        entry = self.generations.get(generation or "")
        return serve_selector(generation, bool(entry and entry.exclude_head))

    def with_generation(self, name: str, **changes: Any) -> "Record":
        if name not in self.generations:
            return self
        return self.but(generations={**self.generations, name: self.generations[name].but(**changes)})

    def without_generation(self, name: str) -> "Record":
        return self.but(
            generations={other: entry for other, entry in self.generations.items() if other != name},
            deleted=(*(other for other in self.deleted if other != name), name)[-_TOMBSTONES:],
            active=None if self.active == name else self.active,
            previous=None if self.previous == name else self.previous,
            standby=None if self.standby == name else self.standby,
        )
