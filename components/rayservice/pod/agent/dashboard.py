"""Serve's REST API, on the head's dashboard."""

from __future__ import annotations

import http.client
import json
import os
import threading
from contextlib import closing
from typing import Any, NamedTuple

from .. import protocol
from .installation import all_addresses, is_on_ipv6

_APPLICATIONS = "/api/serve/applications/"
_GET_TIMEOUT = 10
_PUT_TIMEOUT = 90

config_lock = threading.Lock()
"""Held from the decision to change Serve's config until the PUT has ended."""


class Deployment(NamedTuple):
    status: str
    starting: frozenset[str]
    """The ids of the replicas that are starting."""
    target: int | None
    running: int = 0
    migrating: int = 0
    unplaced: int = 0
    """How many of the starting replicas have no node yet."""


class Application(NamedTuple):
    status: str
    deployments: dict[str, Deployment]


def applications(host: str = "localhost") -> dict[str, Application] | None:
    """Returns Serve's applications, or None if the dashboard gives no readable answer."""
    status, body = _call("GET", None, _GET_TIMEOUT, host)
    return parse_applications(body) if status == 200 else None


def parse_applications(body: str) -> dict[str, Application] | None:
    try:
        return {name: _application(item) for name, item in json.loads(body)["applications"].items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def put_config(config: dict[str, Any]) -> tuple[int, str]:
    """Returns the dashboard's status and body. The status is 0 if it gave no answer."""
    options = config.get("http_options") or {}
    if is_on_ipv6() and options.get("host") in (None, "0.0.0.0"):
        config = {**config, "http_options": {**options, "host": all_addresses()}}
    return _call("PUT", json.dumps(config), _PUT_TIMEOUT)


def auth_headers() -> dict[str, str]:
    if os.environ.get("RAY_AUTH_MODE") != "token":
        return {}
    return {"Authorization": f"Bearer {os.environ.get('RAY_AUTH_TOKEN', '').strip()}"}


def _application(item: dict[str, Any]) -> Application:
    deployments = item.get("deployments") or {}
    return Application(item["status"], {name: _deployment(entry) for name, entry in deployments.items()})


def _deployment(item: dict[str, Any]) -> Deployment:
    starting = frozenset(replica["replica_id"] for replica in item["replicas"] if replica["state"] == "STARTING")
    target = item.get("target_num_replicas")
    running = sum(replica["state"] == "RUNNING" for replica in item["replicas"])
    migrating = sum(replica["state"] == "PENDING_MIGRATION" for replica in item["replicas"])
    unplaced = sum(replica["state"] == "STARTING" and not replica.get("node_id") for replica in item["replicas"])
    target = target if isinstance(target, int) else None
    return Deployment(item["status"], starting, target, running, migrating, unplaced)


def _call(method: str, body: str | None, timeout: float, host: str = "localhost") -> tuple[int, str]:
    # Ray 2.46 answers 500 to a PUT that names no user agent.
    headers = {"Content-Type": "application/json", "User-Agent": "rayservice-agent", **auth_headers()}
    port = os.environ.get(protocol.DASHBOARD_PORT_VARIABLE)
    if port is None:  # A worker has no dashboard.
        return 0, ""
    try:
        with closing(http.client.HTTPConnection(host, int(port), timeout=timeout)) as dashboard:
            dashboard.request(method, _APPLICATIONS, body, headers)
            response = dashboard.getresponse()
            return response.status, response.read().decode(errors="replace")
    except (OSError, ValueError, http.client.HTTPException):
        return 0, ""
