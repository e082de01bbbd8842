"""What is stored about one generation, in its own Secret. A stored format."""

from fractions import Fraction

from pydantic import Field

from rayservice.model.fields import Document

from .identity import Identity
from .sizes import FULL, Size
from .stored import Stored, TextEnum


class Stage(TextEnum):
    """A generation goes through these once. A stopped one is never started again: its successor gets a new name."""

    NEW = "new"
    STARTED = "started"
    GATED = "gated"
    """It may have had traffic, and so must be drained."""
    FAILED = "failed"
    """`keepFailed` has left its pods running."""
    STOPPED = "stopped"


class Generation(Stored):
    """A generation's entry. The record has a copy, but the Secret's counts, since it outlasts a restored record."""

    identity: Identity
    owner: str = ""
    """The stack and component that made it."""
    objects: tuple[str, ...] = ()
    """Each as `Kind/name`, to notice a deletion."""
    templates: dict[str, str] = {}
    """A digest of each group's pod template as the API server gave it, to notice an edit."""
    stage: Stage = Stage.NEW
    provisioned: bool = False
    """The declared nodes have all joined at some time."""
    revision: int = 0
    """The service's revision when this generation passed its bake, or 0 if it has not."""
    exclude_head: bool = False
    serve_digest: str = ""
    """Of the last Serve config that passed the gate, replica counts included."""
    modified: bool = False
    """A change in place has begun, so Serve may run a config that has not passed."""
    sizes: dict[str, int] = {}
    """The number of pods that each group last passed the gate with."""
    max_sizes: dict[str, int] = Field({}, alias="most")
    """The upper bounds of its groups that autoscale. `sizes` has the lower ones."""
    pinned: Size | None = Field(None, alias="held")
    """Its full size while an update controls its sizing, so that a rollback can restore it."""
    step: str | None = "1"
    """The fraction of `pinned` that a rolling update or a canary has given it. None after a migration from format 1."""
    has_served: bool = False
    """It was the main release before it became the standby, so a swap back to it takes no canary steps."""
    splits_to: str | None = None
    """The standby to which its runtime has it hand requests."""
    standby_weight: str = "0%"
    is_migrated: bool = False
    """It comes from format 1, whose Secrets hold no entry."""

    @property
    def fraction(self) -> Fraction:
        return Fraction(self.step) if self.step else FULL

    @property
    def full_size(self) -> Size:
        return self.pinned or Size(pods=self.sizes)


class Runtime(Stored):
    """What the generation's pods need to heal and drain with no deployer there."""

    version: int = 0
    serve: Document | None = None
    """The last Serve config that passed the gate."""
    min_drain: float = 2
    drain_timeout: float = 600
    stop_timeout: float = 30
    split: Document | None = None
    """The order that `standby.traffic` gives, as `pod/protocol.py` describes it."""
