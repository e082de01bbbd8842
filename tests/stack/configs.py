"""Configs of the probe application in tests/apps/probe, small enough for two cores."""

import os

from rayservice.model.merge import overlay
from testbed.load import Client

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
ONE_SLOT = {"rayStartParams": {"resources": '{"slot": 1}'}}
# A proxy prefers its own pod's replica, so only a new connection reaches a new worker.
BURST = [Client("burst", f"/?sleep={2 + index / 10}", keep_alive=index % 2, ending="end") for index in range(30)]
AUTOSCALED = {
    "placement_group_bundles": [{"CPU": 0.1, "slot": 1}],
    "autoscaling_config": {
        "min_replicas": 1,
        "max_replicas": 3,
        "target_ongoing_requests": 8,
        "metrics_interval_s": 1,
        "look_back_period_s": 4,
        "upscale_delay_s": 1,
        "downscale_delay_s": 10,
    },
}
MB = 1_000_000
TOKENS = Client("tokens", "/stream?stream=25&gap=0.1", ending="end")


def download(size, seconds, keep_alive=True):
    """The application hands over its whole answer at once, long before the client has read it."""
    return Client("download", f"/?bytes={size}", None, keep_alive, ending="end", download=size, spread_over=seconds)


def upload(size, seconds):
    return Client("upload", f"/?upload={size}", ending="end", upload=size, spread_over=seconds)


SLOW_CLIENTS = (download(MB, 3), download(MB, 3, keep_alive=False), upload(MB // 5, 3), TOKENS)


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
        "rayStartParams": {"object-store-memory": "100000000"},
        "head": {"cpu": "50m", "memory": "3Gi"},
        "rollout": QUICK,
    }
    return overlay(base, overrides)
