"""The dynamic providers' properties, as Pulumi's state stores them."""

import json
from typing import Any

FORMAT = 1

Props = dict[str, Any]


def generations_of(rollout: Props) -> list[str]:
    """Returns the generations of the plan in a Rollout's properties."""
    plan = json.loads(rollout.get("plan", "{}"))
    return [release["generation"] for release in (plan, plan.get("standby")) if release]
