"""Configs of the probe application in tests/apps/probe, small enough for two cores."""

import os

from rayservice.model.merge import overlay

QUICK = {"bake": 0, "overlap": 0, "minDrain": 1, "readyTimeout": "5m"}
# Ray's own bookkeeping takes a quarter of a core for each idle cluster. None of this is on a request's path.
LIGHT = {
    "RAY_worker_niceness": "0",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.3",
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_timeline": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_raylet_report_resources_period_milliseconds": "500",
    "REPORTER_UPDATE_INTERVAL_MS": "60000",
}
WORKER = {"cpu": "50m", "memory": "2Gi"}


def application(release, name="probe", deployment=None, **args):
    """Its answers read `<release> <pod> end`."""
    return {
        "name": name,
        "route_prefix": "/" if name == "probe" else f"/{name}",
        "import_path": "probe:build",
        "args": {"release": release, **args},
        "deployments": [{"name": "Probe", **(deployment or {})}],
    }


def service(*applications, **overrides):
    """A head with no workers, unless `workers` says otherwise. A bare text stands for `application(text)`."""
    base = {
        "image": os.environ["RAY_IMAGE"],
        "code": "probe",
        "serve": {"applications": [application(item) if isinstance(item, str) else item for item in applications]},
        "env": LIGHT,
        "rayStartParams": {"object-store-memory": "100000000", "include-log-monitor": "false"},
        "head": {"cpu": "50m", "memory": "3Gi"},
        "rollout": QUICK,
    }
    return overlay(base, overrides)
