import json
from types import SimpleNamespace

import pytest

from rayservice.pod import protocol
from rayservice.pod.agent import watchdog
from tests.unit.local_server import serving

CONFIG = {"applications": [{"import_path": "fruit:app"}]}


def applications(status, starting=None):
    replicas = [{"replica_id": starting, "state": "STARTING"}] if starting else []
    deployment = {"status": "HEALTHY" if status == "RUNNING" else status, "replicas": replicas}
    return {"fruit": {"status": status, "deployments": {"Stand": deployment}}}


def unhealthy_for(*observations):
    """After one observation every ten seconds."""
    clock = SimpleNamespace(now=0)
    health = watchdog.HealthTracker(lambda: clock.now)
    for observation in observations:
        health.observe(observation)
        clock.now += 10
    return {part: seconds for part, seconds in health.report()["sickFor"].items() if seconds is not None}


HEALTHY, UNHEALTHY = applications("RUNNING"), applications("UNHEALTHY")
HISTORIES = {
    "a slow start": ([None, None, {}, applications("DEPLOYING", "a"), applications("DEPLOYING", "a")], {}),
    "unhealthy": ([HEALTHY, UNHEALTHY, UNHEALTHY], {"applications": 20}),
    "healthy in between": ([UNHEALTHY, HEALTHY, UNHEALTHY], {"applications": 10}),
    "a slow first replacement": ([HEALTHY, applications("UNHEALTHY", "a"), applications("UNHEALTHY", "a")], {}),
    "a second replacement": ([applications("UNHEALTHY", "a"), applications("UNHEALTHY", "b")], {"applications": 10}),
    "a later first replacement": ([applications("UNHEALTHY", "a"), HEALTHY, applications("UNHEALTHY", "b")], {}),
    "failed for good": ([applications("DEPLOY_FAILED", "a")], {"applications": 10}),
    "the dashboard is down": ([UNHEALTHY, None, None], {"dashboard": 20}),
    "the dashboard is back": ([HEALTHY, None, HEALTHY], {}),
}


@pytest.mark.parametrize(("observations", "expected"), HISTORIES.values(), ids=HISTORIES)
def test_slow_is_not_unhealthy(observations, expected):
    assert unhealthy_for(*observations) == expected


class RoundEnded(Exception):
    pass


@pytest.fixture
def one_round(new_files, monkeypatch):
    """Returns the requests that the dashboard got."""

    def end(seconds):
        raise RoundEnded

    def run(last_good, status, found):
        with serving(lambda request: (status, {"applications": found})) as dashboard:
            monkeypatch.setenv(protocol.DASHBOARD_PORT_VARIABLE, str(dashboard.port))
            with pytest.raises(RoundEnded):
                watchdog.watch(new_files(json.dumps({"version": 1, "serve": last_good})), watchdog.HealthTracker())
        return dashboard.requests

    monkeypatch.setattr(watchdog, "time", SimpleNamespace(sleep=end))
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "token\n")
    return run


def test_an_empty_serve_gets_the_last_good_config(one_round):
    _, put = one_round(CONFIG, 200, {})
    assert (put.method, put.path, json.loads(put.body)) == ("PUT", "/api/serve/applications/", CONFIG)
    assert put.headers["Authorization"] == "Bearer token"


@pytest.mark.parametrize(
    ("last_good", "status", "found", "methods"),
    [(None, 200, {}, []), (CONFIG, 200, UNHEALTHY, ["GET"]), (CONFIG, 503, {}, ["GET"])],
    ids=["before the gate", "not empty", "no answer"],
)
def test_serve_is_otherwise_left_alone(one_round, last_good, status, found, methods):
    assert [request.method for request in one_round(last_good, status, found)] == methods
