"""Takes a gang that is no longer wanted out of Kueue's queue. The deployer and the scaler both do so.

Kueue frees the quota of a StatefulSet that is scaled to 0. But one that was still waiting stays in the queue, is later
admitted with no pods, and then holds its quota for good. So its Workload is pointed at a queue that does not exist.
Kueue points it back when the StatefulSet has pods again.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

API = "/apis/kueue.x-k8s.io"
WITHDRAWAL = {"spec": {"queueName": "scaled-to-zero"}}
"""A merge patch. Kueue refuses it once the Workload has quota."""


def workloads_path(discovery: dict[str, Any], namespace: str) -> str:
    """`discovery` is the answer at API."""
    return f"{API}/{discovery['preferredVersion']['version']}/namespaces/{namespace}/workloads"


def waiting(workloads: Iterable[dict[str, Any]], replica: str) -> list[str]:
    """Returns the names of a StatefulSet's Workloads that have no quota."""
    return [
        item["metadata"]["name"]
        for item in workloads
        if ("StatefulSet", replica)
        in [(one["kind"], one["name"]) for one in item["metadata"].get("ownerReferences", ())]
        and not item.get("status", {}).get("admission")
    ]
