"""Starts the pods of each multi-host replica together, and rebuilds a replica that has lost one. See pod/hosts.py.

It keeps no state, so a scaler that restarts goes on where the last one stopped.
"""

from __future__ import annotations

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from .kube import ApiError, Host, Kubernetes

_PERIOD = 1
_STUCK_AFTER = 30


def keep_rebuilding(settings: dict[str, Any]) -> None:
    """Runs for as long as the scaler does: no round's exception ends it."""
    last_error = None
    while True:
        try:
            rebuild(settings, Kubernetes(settings))
            last_error = None
        except Exception as error:
            if repr(error) != last_error:
                with suppress(OSError):
                    print(f"rayservice: replicas cannot be started or rebuilt for now: {error}", flush=True)
            last_error = repr(error)
        time.sleep(_PERIOD)


def rebuild(settings: dict[str, Any], api: Kubernetes, clock: Callable[[], float] = time.time) -> None:
    """Runs one round. A write that one replica is refused holds up no other, and is raised at the end."""
    replicas: dict[tuple[str, str], list[Host]] = defaultdict(list)
    for pod in api.hosts():
        replicas[pod.group, pod.replica].append(pod)
    errors = []
    for (group, _), pods in replicas.items():
        try:
            _tend(api, pods, settings["workers"][group]["hosts"], clock())
        except ApiError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _tend(api: Kubernetes, pods: Sequence[Host], hosts: int, now: float) -> None:
    for pod in pods:
        # A StatefulSet replaces no pod that is still listed, and one on a lost node is listed for ever.
        if pod.gone_by is not None and now >= pod.gone_by + _STUCK_AFTER:
            print(f"rayservice: {pod.name} has outlasted its grace period, and is removed", flush=True)
            api.delete(pod, at_once=True)
    running = [pod for pod in pods if pod.is_running and pod.gone_by is None]
    members = _digest(running) if len(running) == len(pods) == hosts else None
    # A container that has restarted waits for a new ticket. Its pod stays, with its log and its back-off.
    started = [pod for pod in running if pod.ticket.startswith(f"{pod.restarts}/")]
    orphans = [pod for pod in started if pod.ticket != f"{pod.restarts}/{members}"]
    for pod in orphans:
        print(f"rayservice: {pod.replica} has lost a host, so {pod.name} is replaced too", flush=True)
        api.delete(pod)
    if members and not orphans:
        for pod in running:
            if pod not in started:
                api.give_ticket(pod, f"{pod.restarts}/{members}")


def _digest(pods: Sequence[Host]) -> str:
    return hashlib.sha256(repr(sorted((pod.uid, pod.restarts) for pod in pods)).encode()).hexdigest()[:16]
