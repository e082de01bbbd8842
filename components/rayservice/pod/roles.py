"""What a generation is to its service, from the record as it is stored. Pods and the deployer both decide by this."""

from __future__ import annotations

from typing import Any, Mapping

ACTIVE = "active"
STANDBY = "standby"
CANDIDATE = "candidate"
"""It is being tested, and has none or only a part of the traffic."""
INACTIVE = "inactive"
"""It has been replaced, or has failed."""

_CANDIDATE_HAS_TRAFFIC = ("switching", "baking")
_CANDIDATE_IS_TESTED = ("recreating", "gating", "canary", "rolling", "warming")
_NOTHING_SERVES = ("recreating", "gating", "restarting")


def role_of(generation: str, record: Mapping[str, Any]) -> str:
    phase, strategy = record.get("phase"), (record.get("update") or {}).get("strategy")
    is_down = phase == "suspending" or (strategy == "recreate" and phase in _NOTHING_SERVES)
    if not is_down and generation == record.get("candidate" if phase in _CANDIDATE_HAS_TRAFFIC else "stable"):
        return ACTIVE
    if generation == record.get("standby"):
        return STANDBY
    return CANDIDATE if generation == record.get("candidate") and phase in _CANDIDATE_IS_TESTED else INACTIVE
