"""All that a status is made from, read at one time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rayservice.health.drift import Drift
from rayservice.model.fields import Document
from rayservice.state.history import History
from rayservice.state.live import LiveRoute
from rayservice.state.observations import Snapshot
from rayservice.state.record import Phase, Record


@dataclass(frozen=True)
class View:
    record: Record
    endpoints: frozenset[str] = frozenset()
    """The ready pods behind the serve Service."""
    generations: Mapping[str, Snapshot] = field(default_factory=dict)
    """Each one of the record. Only the dashboards of those with a role are asked."""
    hash_key: bytes = field(default=b"", repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)
    route: LiveRoute | None = None
    history: History = field(default_factory=History)
    images: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """By generation and group."""
    split: Document = field(default_factory=dict, repr=False)
    """The order by which the active generation hands requests to the standby."""
    drift: Sequence[Drift] | None = ()
    """None if the reader may not list all of the service's objects."""

    def snapshot(self, generation: str | None) -> Snapshot:
        return self.generations.get(generation or "", Snapshot((), ()))

    @property
    def pending(self) -> str | None:
        return self.record.pending

    @property
    def standby(self) -> str | None:
        """The standby, unless it is taking over."""
        return None if self.record.standby in (self.record.active, self.pending) else self.record.standby

    @property
    def suspended(self) -> str | None:
        """The generation that stands for a suspended service: one that still has pods, or else the newest."""
        if self.record.phase not in (Phase.SUSPENDING, Phase.SUSPENDED):
            return None
        candidates = [name for name in self.record.generations if name != self.pending]
        return min(candidates, key=lambda name: not self.snapshot(name).pods, default=None)
