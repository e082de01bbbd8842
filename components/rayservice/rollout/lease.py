"""The right to change a service. It is kept in the record, and the run that asked for it last has it."""

import uuid
from collections.abc import Mapping
from contextlib import suppress

from rayservice.state import names
from rayservice.state.errors import ClusterError, Conflict
from rayservice.state.record import Record

from .errors import TakenOver
from .interfaces import Clock, Kube

LAPSE = 20
"""A failsafe takes the lease once the record has not been written for this many seconds."""
_RENEWAL = 4


class Lease:
    def __init__(self, cluster: Kube, clock: Clock) -> None:
        self._cluster, self._clock, self.runner = cluster, clock, uuid.uuid4().hex
        self.record = Record()
        """As this run last wrote it. While the run holds the lease, nothing else may write it."""
        self.is_held = self.is_lost = False
        self.before = Record()
        """As this run found it."""
        self._is_stored, self._written_at = False, 0.0

    def read(self) -> tuple[Record | None, str]:
        return self._cluster.versioned_record()

    def acquire(self, failsafe: str | None = None) -> bool:
        """Takes the lease. Returns whether another run had it, and so may still have writes on their way."""
        stored, version = self._cluster.versioned_record()
        # `pulumi destroy` must work after the record was deleted, and then there is no lease to take.
        self._is_stored, was_held = stored is not None, False
        while stored is not None and stored.runner != self.runner:
            was_held = was_held or bool(stored.runner)
            self.before = stored
            self._claim(stored.but(failsafe=failsafe, is_cancelled=False, is_taken_over=False), version)
            stored, version = self._cluster.versioned_record()
        self.record, self.is_held = stored or Record(), True
        return was_held

    def take_over(self, record: Record, version: str) -> bool:
        """Takes the lease, unless the record has been written since it was read. Returns whether it did."""
        self._claim(record, version)
        stored = self._cluster.record()
        if stored and stored.runner == self.runner:
            self.record, self.is_held, self._is_stored = stored, True, True
        return self.is_held

    def check(self) -> None:
        """Raises TakenOver if another run has the lease now. If a failsafe waits for it, this also renews it."""
        if (
            self._is_stored
            and self.is_held
            and self.record.failsafe
            and self._clock.now() >= self._written_at + _RENEWAL
        ):
            stored, version = self._cluster.versioned_record()
            self._require_ours(stored)
            with suppress(Conflict):
                self._write(self.record, version, {names.RENEWAL_KEY: uuid.uuid4().hex})
        if self._is_stored:
            self._require_ours(self._cluster.record())

    def store(self, record: Record, notes: Mapping[str, str] | None = None) -> None:
        """Writes the record. It may be there already, when the answer to an earlier try was lost."""
        while self._is_stored:
            stored, version = self._cluster.versioned_record()
            if stored == record:
                break
            self._require_ours(stored)
            with suppress(Conflict):
                self._write(record, version, notes or {})
                break
        self.record = record

    def release(self, notes: Mapping[str, str] | None = None) -> None:
        """Gives the lease up. Call this only when every write has been answered."""
        self.store(self.record.but(runner=""), notes)
        self.is_held = False

    def _claim(self, record: Record, version: str) -> None:
        with suppress(Conflict):
            self._write(record.but(runner=self.runner, term=record.term + 1), version, {})

    def _write(self, record: Record, version: str, notes: Mapping[str, str]) -> None:
        self._cluster.write_record(record, version, notes)
        self._written_at = self._clock.now()

    def _require_ours(self, stored: Record | None) -> None:
        if stored is None:
            raise ClusterError("The service's record has been deleted. Run `pulumi up --refresh`.")
        if stored.runner != self.runner:
            self.is_lost = True
            raise TakenOver(by_failsafe=stored.is_taken_over and stored.failsafe == self.record.failsafe)
