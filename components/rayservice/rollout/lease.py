"""The right to change a service. It is kept in the record, and the run that asked for it last has it."""

import uuid
from collections.abc import Mapping
from contextlib import suppress

from rayservice.state.errors import ClusterError, Conflict
from rayservice.state.record import Record

from .errors import TakenOver
from .interfaces import Kube


class Lease:
    def __init__(self, cluster: Kube) -> None:
        self._cluster, self.runner = cluster, uuid.uuid4().hex
        self.record = Record()
        """As this run last wrote it. While the run holds the lease, nothing else may write it."""
        self.is_held = self.is_lost = False
        self._is_stored = False

    def acquire(self) -> bool:
        """Takes the lease. Returns whether another run had it, and so may still have writes on their way."""
        stored, version = self._cluster.versioned_record()
        # `pulumi destroy` must work after the record was deleted, and then there is no lease to take.
        self._is_stored, was_held = stored is not None, False
        while stored is not None and stored.runner != self.runner:
            was_held = was_held or bool(stored.runner)
            with suppress(Conflict):
                self._cluster.write_record(stored.but(runner=self.runner, term=stored.term + 1), version, {})
            stored, version = self._cluster.versioned_record()
        self.record, self.is_held = stored or Record(), True
        return was_held

    def check(self) -> None:
        """Raises TakenOver if another run has the lease now."""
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
                self._cluster.write_record(record, version, notes or {})
                break
        self.record = record

    def release(self, notes: Mapping[str, str] | None = None) -> None:
        """Gives the lease up. Call this only when every write has been answered."""
        self.store(self.record.but(runner=""), notes)
        self.is_held = False

    def _require_ours(self, stored: Record | None) -> None:
        if stored is None:
            raise ClusterError("The service's record has been deleted. Run `pulumi up --refresh`.")
        if stored.runner != self.runner:
            self.is_lost = True
            raise TakenOver
