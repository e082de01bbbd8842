"""Reading a service's HTTPRoute. A cluster may lack the kind, and a deployer the right to it."""

import json
from contextlib import suppress

from rayservice.state import names
from rayservice.state.errors import Refused
from rayservice.state.identity import digest
from rayservice.state.live import LiveRoute, RouteCondition

from .client import KubeClient

_KIND = "HTTPRoute"


def read_route(cluster: KubeClient) -> LiveRoute | None:
    """Reads the route that the last successful run deployed. If it had none, asks nothing of Gateway API."""
    name = _recorded_name(cluster)
    if name is None:
        return None
    try:
        item = cluster.get(_KIND, name)
    except Refused as error:
        return LiveRoute(name, error=str(error))
    if item is None:
        return LiveRoute(name)
    metadata = item["metadata"]
    generation = metadata.get("generation")
    conditions = tuple(
        RouteCondition(entry["type"], entry["status"], entry.get("reason", ""), entry.get("message", ""))
        for parent in item.get("status", {}).get("parents") or ()
        for entry in parent.get("conditions") or ()
        if entry.get("observedGeneration", generation) == generation
    )
    content = digest([item.get("spec"), *(metadata.get(key) for key in ("uid", "labels", "annotations"))])
    return LiveRoute(name, content, conditions)


def _recorded_name(cluster: KubeClient) -> str | None:
    with suppress(ValueError, KeyError, TypeError):
        name = json.loads(cluster.note(names.DEPLOYED_KEY)[0])["route"]
        return name if name and isinstance(name, str) else None
    return None
