"""What every step works with."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rayservice.state import names
from rayservice.state.observations import Pod, Snapshot
from rayservice.state.record import Record

from .interfaces import Archive, Clock, Kube, KubeReader, Progress, Ray, RayReader
from .journal import Journal
from .observe import observe
from .writer import Writer

POLL = 1.0
QUICK_POLL = 0.25
_CHECK_INTERVAL = 0.5


class Run:
    def __init__(self, cluster: Kube, ray: Ray, archive: Archive, clock: Clock, progress: Progress) -> None:
        self.cluster: KubeReader = cluster
        self.ray: RayReader = ray
        self.writer, self.clock, self.progress = Writer(cluster, ray, clock), clock, progress
        self.history = Journal(archive, self.writer.lease, clock, progress)
        self.left_at: dict[str, float] = {}
        """When this run saw each generation leave the Service's endpoints."""
        self.is_forwarding: dict[str, bool] = {}
        """What each pod last answered to an order to forward."""
        self.marks: dict[str, str] = {}
        """By generation, the mark of a request that is forwarded to it."""
        self._watch: Callable[[], None] | None = None
        self._next_check = 0.0
        self._hidden: set[tuple[str, str | None]] = set()

    @property
    def record(self) -> Record:
        return self.writer.lease.record

    def update_generation(self, name: str, **changes: Any) -> None:
        self.writer.save(self.record.with_generation(name, **changes))

    def now(self) -> float:
        """Returns the time on a clock that stands still while the API server is out of reach."""
        return self.clock.now() - self.cluster.outage_seconds

    def sleep(self, seconds: float) -> None:
        self.clock.sleep(seconds)
        self.check()
        self.writer.orders.resend()

    def check(self) -> None:
        """Raises if the lease is lost, or if what is being watched fails. It runs during every wait."""
        if self.writer.lease.is_held and self.clock.now() >= self._next_check:
            self._next_check = self.clock.now() + _CHECK_INTERVAL
            self.writer.lease.check()
            if self._watch:
                self._watch()

    @contextmanager
    def watching(self, watch: Callable[[], None] | None) -> Iterator[None]:
        """Runs `watch` during every wait, also while a pod keeps a port-forward waiting."""
        before, self._watch = self._watch, watch
        try:
            yield
        finally:
            self._watch = before

    def pods(self, generation: str) -> list[Pod]:
        return self.cluster.pods({names.GENERATION_LABEL: generation})

    def sizes(self, generation: str) -> dict[str, int]:
        """Returns each group's `spec.replicas`."""
        return {group.name: group.replicas for group in self.cluster.groups() if group.generation == generation}

    def can_serve(self, selector: Mapping[str, str] | None) -> bool:
        return bool(selector) and any(pod.serving for pod in self.cluster.pods(selector or {}))

    def observe(self, generation: str) -> Snapshot:
        """Polls a generation. What it says may quote the Secrets that its pods read, so those are hidden first."""
        snapshot = observe(self.cluster, self.ray, generation)
        if refs := {ref for pod in snapshot.pods for ref in pod.secret_refs} - self._hidden:
            self.progress.hide(self.cluster.referenced_secrets(refs))
            self._hidden |= refs
        return snapshot

    def announce(self, event: str, text: str, *, warning: bool = False) -> None:
        """Shows a step, and adds it to the Service's Events. Many can read those, so `text` must quote no release."""
        if not warning:
            self.progress.show(text)
        self.writer.emit(event, text, warning)
