"""Ray's autoscaler counts pods, and a multi-host group changes only by whole replicas."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from .. import hosts
from .kube import Replica


def resize(
    replicas: Sequence[Replica],
    size: int,
    bounds: tuple[int, int],
    added: int,
    spare: Collection[str],
    joined: Collection[str],
) -> list[tuple[Replica, int]]:
    """Returns the replicas to change, each with its new number of pods, which is 0 or `size`.

    `added` is how many more pods Ray wants, and `spare` names those that it can do without. A replica goes only if all
    of its pods are spare.
    """
    running = [item for item in replicas if item.pods]
    # An idle node serves as well as a new one, and sooner.
    missing = added - sum(name in spare for name in joined)
    wanted = min(max(len(running) + math.ceil(max(0, missing) / size), bounds[0]), bounds[1])
    if wanted > len(running):
        stopped = sorted((item for item in replicas if not item.pods), key=lambda item: item.has_pods)
        return [(item, size) for item in stopped[: wanted - len(running)]]
    if added:
        return []
    idle = [item for item in reversed(running) if all(name in spare for name in hosts.pod_names(item.name, size))]
    idle.sort(key=lambda item: any(name in joined for name in hosts.pod_names(item.name, size)))
    return [(item, 0) for item in idle[: max(0, len(running) - bounds[0])]]
