"""The writer's orders to the pods' agents. Each carries the lease's term, and one that was lost is sent again."""

from collections.abc import Sequence

from rayservice.model.fields import Document
from rayservice.pod import protocol
from rayservice.state import names
from rayservice.state.errors import StaleTerm
from rayservice.state.observations import Pod, Report

from .interfaces import Clock, Kube, Ray
from .lease import Lease

_REPEATED = (protocol.OPEN, protocol.CLOSE, protocol.CONFIGURE)
_MIN_INTERVAL = 0.25
_BACKOFF = 4
"""An agent that hangs makes each try slow. The next one waits this many times as long, so that polls go on."""


class Orders:
    def __init__(self, cluster: Kube, ray: Ray, clock: Clock, lease: Lease) -> None:
        self._cluster, self._ray, self._clock, self._lease = cluster, ray, clock, lease
        self._undelivered: dict[tuple[str, str], set[str]] = {}
        """The pods' names, by generation and action."""
        self._configured: dict[str, Document | None] = {}
        self._next_try = 0.0

    def apply(self, head: Pod, config: Document) -> None:
        """Gives Serve a config."""
        while True:
            self._lease.check()
            try:
                return self._ray.apply(head, config, self._lease.record.term)
            except StaleTerm as refusal:
                self._raise_term(refusal.term)

    def send(self, pods: Sequence[Pod], action: str, details: Document | None = None) -> dict[str, Report | None]:
        """Sends an action to pods of one generation. Returns each running pod's report, or None if none came."""
        if not any(pod.running for pod in pods):
            return {}
        while True:
            self._lease.check()
            reports = self._ray.tell(pods, action, details, self._lease.record.term)
            term = max((report.term for report in reports.values() if report), default=0)
            if term <= self._lease.record.term:
                break
            self._raise_term(term)
        self._note(pods[0].generation, action, details, reports)
        return reports

    def is_undelivered(self, action: str) -> bool:
        return any(pods for (_, other), pods in self._undelivered.items() if other == action)

    def resend(self) -> None:
        """Sends each order again to the running pods that have not confirmed it."""
        began = self._clock.now()
        if began < self._next_try:
            return
        for key in [key for key, missed in self._undelivered.items() if missed]:
            (generation, action), missed = key, self._undelivered[key]
            pods = [pod for pod in self._cluster.pods({names.GENERATION_LABEL: generation}) if pod.name in missed]
            self._undelivered[key] = {pod.name for pod in pods if pod.running}
            self.send(pods, action, self._configured[generation] if action == protocol.CONFIGURE else None)
        now = self._clock.now()
        self._next_try = now + max(_MIN_INTERVAL, _BACKOFF * (now - began))

    def _note(self, generation: str, action: str, details: Document | None, reports: dict[str, Report | None]) -> None:
        if action in (protocol.REPORT, protocol.SPLIT):
            return
        if action == protocol.FORWARD:  # Its sender repeats it. An OPEN that came later would undo it.
            self._undelivered.setdefault((generation, protocol.OPEN), set()).difference_update(reports)
            return
        if action == protocol.CONFIGURE:
            self._configured[generation] = details
        # The latest order about a pod's connections replaces the earlier ones.
        for replaced in (action,) if action == protocol.CONFIGURE else (protocol.OPEN, protocol.CLOSE):
            self._undelivered.setdefault((generation, replaced), set()).difference_update(reports)
        if action in _REPEATED:
            self._undelivered[generation, action] |= {name for name, report in reports.items() if report is None}

    def _raise_term(self, seen: int) -> None:
        """Catches up with the agents, whose term is ahead after the record was restored or lost."""
        self._lease.store(self._lease.record.but(term=seen + 1))
