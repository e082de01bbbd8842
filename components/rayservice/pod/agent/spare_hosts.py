"""Whether a stopping host has anything to wait for.

A Deployment makes a pod's successor at once, so a worker waits until its replicas have moved. A host's successor takes
its name, and comes only once it has gone. So it waits only while the replicas have somewhere else to go.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from .. import protocol
from . import dashboard
from .dashboard import Application

_GRACE = 120
"""Serve names a successor's node only once it has imported its code, so until then it looks like one with no room."""


def _ask_head() -> dict[str, Application] | None:
    """Without token auth the dashboard listens on loopback only. Nothing is known then, and the host waits."""
    if not dashboard.auth_headers():
        return {}
    return dashboard.applications(os.environ[protocol.HEAD_VARIABLE].rpartition(":")[0])


class Room:
    def __init__(
        self,
        applications: Callable[[], dict[str, Application] | None] = _ask_head,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._applications, self._clock = applications, clock
        self._last_hope = clock()

    def is_lacking(self) -> bool:
        """Whether a replica that is to move has had no successor on a node for a while. A silent head moves none."""
        applications = self._applications()
        deployments = [item for entry in (applications or {}).values() for item in entry.deployments.values()]
        is_stuck = any(item.migrating and item.unplaced == len(item.starting) for item in deployments)
        if applications is not None and not is_stuck:
            self._last_hope = self._clock()
        return self._clock() - self._last_hope >= _GRACE
