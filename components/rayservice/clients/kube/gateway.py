"""Reading a service's HTTPRoute. A cluster may lack the kind, and a deployer the right to it."""

import json
from contextlib import suppress

from rayservice.model.fields import Document
from rayservice.state import names
from rayservice.state.errors import ClusterError, Refused
from rayservice.state.identity import digest
from rayservice.state.live import LiveRoute, RouteCondition

from .access import require_access
from .client import KubeClient

_KIND = "HTTPRoute"
_FORBIDDEN, _NOT_FOUND = 403, 404


def require_routes(cluster: KubeClient, route: Document) -> None:
    """Raises unless the cluster has the kind, and the deployer may read this route."""
    try:
        cluster.get(_KIND, route["metadata"]["name"])
    except Refused as error:
        if error.status == _FORBIDDEN:
            require_access(cluster.api, cluster.namespace, [route])  # It names every verb that is missing.
        if error.status != _NOT_FOUND:
            raise
        raise ClusterError(
            f"route: the cluster at {cluster.server} has no {_KIND} of {route['apiVersion']}. Nothing was changed. "
            "Install Gateway API's CRDs, 1.2 or later, or use ingress in place of route."
        ) from None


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
