"""Whether the Gateway has taken the service's HTTPRoute. That does not show that requests get through."""

from rayservice.model.fields import Document
from rayservice.state.live import LiveRoute

from .conditions import Condition

ROUTE_ACCEPTED = "RouteAccepted"

_NEEDED = ("Accepted", "ResolvedRefs")
_FIXES = {
    "NotAllowedByListeners": "The listener's allowedRoutes must admit this namespace",
    "NoMatchingListenerHostname": "Make route.hosts agree with the listener's hostname",
    "NoMatchingParent": "Check route.gateway and route.listener",
    "UnsupportedValue": "If the Gateway takes no timeouts, as with GKE's, set route.timeout: gateway",
}


def of_route(route: LiveRoute) -> Condition:
    subject = f"HTTPRoute {route.name}"
    if route.error:
        return Condition(None, "RouteUnreadable", f"{subject} cannot be read. {route.error}")
    if not route.content:
        return Condition(False, "RouteNotFound", f"{subject} has been deleted. Run `pulumi up --refresh`")
    found = [item for kind in _NEEDED for item in route.conditions if item.type == kind]
    if refusal := next((item for item in found if item.status == "False"), None):
        parts = (f"the Gateway refuses {subject}: {refusal.message or refusal.reason}", _FIXES.get(refusal.reason))
        return Condition(False, refusal.reason, ". ".join(part.rstrip(".") for part in parts if part))
    if any(item.type == "Accepted" and item.status == "True" for item in found):
        return Condition(True, "Accepted", f"the Gateway has accepted {subject}")
    return Condition(None, "Pending", f"no Gateway has answered for {subject} yet. If that lasts, check route.gateway")


def route_condition(status: Document) -> Document:
    """Returns the route's condition from a service's status, or an empty mapping if the service has no route."""
    return next((item for item in status["conditions"] if item["type"] == ROUTE_ACCEPTED), {})
