"""What every step works with."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from rayservice.clients.kube.client import KubeClient
from rayservice.clients.ray.client import RayClient
from rayservice.state import names
from rayservice.state.observations import Pod
from rayservice.state.record import Phase, Record

from .errors import Interrupted

POLL = 1.0
QUICK_POLL = 0.25


class Clock(Protocol):
    def now(self) -> float:
        """Seconds since 1970."""

    def sleep(self, seconds: float) -> None:
        """Raises Interrupted if the run is to stop."""


class Progress(Protocol):
    def show(self, text: str) -> None:
        """Replaces the status line."""

    def warn(self, text: str) -> None:
        """Stays after the run."""

    def redact(self, text: str) -> str:
        """Hides the config's secrets."""


@dataclass
class Run:
    cluster: KubeClient
    ray: RayClient
    clock: Clock
    progress: Progress
    record: Record = field(default_factory=Record)
    """As this run last wrote it."""
    id: str | None = None
    left_at: dict[str, float] = field(default_factory=dict)
    """When this run saw each generation leave the Service's endpoints."""

    def take_over(self) -> None:
        """Makes this the only run that may write. One that is still going stops at its next write."""
        runner = uuid.uuid4().hex
        self.record = self.cluster.update_record(lambda record: record.but(runner=runner))
        self.id = runner

    def save(self, change: Callable[[Record], Record]) -> None:
        """`change` may be applied to its own result, when the answer to a write is lost."""

        def fenced(record: Record) -> Record:
            if self.id not in (None, record.runner):
                raise Interrupted("Another `pulumi up` has taken over this service.")
            return change(record)

        self.record = self.cluster.update_record(fenced)

    def mark_settled(self) -> None:
        self.save(lambda record: record.but(phase=Phase.SETTLED, previous=None, adopted_selector=None))

    def pods(self, generation: str) -> list[Pod]:
        return self.cluster.pods({names.GENERATION_LABEL: generation})

    def can_serve(self, selector: Mapping[str, str]) -> bool:
        return any(pod.serving for pod in self.cluster.pods(selector))

    def announce(self, reason: str, text: str, *, warning: bool = False) -> None:
        """A step or a failure, on the status line and as an event of the serve Service."""
        if not warning:
            self.progress.show(text)
        for service in self.cluster.serve_services():
            self.cluster.emit(service, reason, self.progress.redact(text), warning)
