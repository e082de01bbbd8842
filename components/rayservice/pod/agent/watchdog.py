"""The head's watchdog: restores the last good config to an empty Serve, and tracks Serve's health."""

from __future__ import annotations

import http.client
import json
import os
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from .. import protocol
from ..files import PodFiles

_APPLICATIONS = "/api/serve/applications/"
_UNHEALTHY = ("UNHEALTHY", "DEPLOY_FAILED")
_RESTING_PERIOD = 5


class HealthTracker:
    """Times how long Serve has been unhealthy. A start, a scale-up and a replica's first replacement do not count."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._dashboard_was_up = False
        self._dashboard_since: float | None = None
        self._applications_since: float | None = None
        self._first_replacements: dict[tuple[str, str], set[str]] = {}

    def observe(self, applications: dict[str, Any] | None) -> None:
        """Takes Serve's applications, or None if the dashboard gave no answer."""
        if applications is None:
            self._applications_since = None
            if self._dashboard_was_up and self._dashboard_since is None:
                self._dashboard_since = self._clock()
            return
        self._dashboard_was_up, self._dashboard_since = True, None
        unhealthy = {
            name: application for name, application in applications.items() if application["status"] in _UNHEALTHY
        }
        self._first_replacements = {key: ids for key, ids in self._first_replacements.items() if key[0] in unhealthy}
        healing = [self._is_healing(name, application) for name, application in unhealthy.items()]
        if all(healing):
            self._applications_since = None
        elif self._applications_since is None:
            self._applications_since = self._clock()

    def _is_healing(self, name: str, application: dict[str, Any]) -> bool:
        verdicts = []
        for deployment_name, deployment in application["deployments"].items():
            if deployment["status"] in _UNHEALTHY:
                starting = {item["replica_id"] for item in deployment["replicas"] if item["state"] == "STARTING"}
                first = self._first_replacements.setdefault((name, deployment_name), set())
                if not first:
                    first |= starting
                verdicts.append(deployment["status"] == "UNHEALTHY" and bool(starting & first))
        return bool(verdicts) and all(verdicts)

    def report(self) -> dict[str, Any]:
        since = {"applications": self._applications_since, "dashboard": self._dashboard_since}
        return {"sickFor": {part: None if began is None else self._clock() - began for part, began in since.items()}}


def watch(files: PodFiles, health: HealthTracker) -> None:
    """Until a generation has passed the gate it has no last good config, and the deployer alone talks to Serve."""
    while True:
        config = files.runtime()["serve"]
        applications = None
        if config:
            answer = _call("GET", None, timeout=10)
            applications = None if answer is None else json.loads(answer)["applications"]
            health.observe(applications)
            if applications == {}:
                print("rayservice: Serve is empty; applying the last good config", flush=True)
                _call("PUT", json.dumps(config), timeout=90)
        time.sleep(_RESTING_PERIOD if applications else 1)


def _call(method: str, body: str | None, timeout: float) -> bytes | None:
    headers = {"Content-Type": "application/json"}
    if os.environ.get("RAY_AUTH_MODE") == "token":
        headers["Authorization"] = f"Bearer {os.environ.get('RAY_AUTH_TOKEN', '').strip()}"
    port = int(os.environ[protocol.DASHBOARD_PORT_VARIABLE])
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)) as dashboard:
            dashboard.request(method, _APPLICATIONS, body, headers)
            response = dashboard.getresponse()
            return response.read() if response.status == 200 else None
    except (OSError, http.client.HTTPException):
        return None
