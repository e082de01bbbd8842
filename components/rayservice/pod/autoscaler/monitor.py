"""Ray's own autoscaler, with the generation's Deployments as its node provider. The scaler runs this in a process."""

from __future__ import annotations

import json
import logging
import os
import signal
import sys
import time
from typing import Any

from .. import protocol
from .fleet import Fleet, Load
from .kube import Kubernetes

_ROUND_TIMEOUT = 120  # Some of Ray's calls wait for ever on a head that has gone.
_NO_REPEAT = 300
_SCHEDULE_TIMEOUT = 300  # Long enough for a cloud to add a node.
_PROVIDER = {
    "type": "external",
    "module": "__main__.Provider",
    "disable_node_updaters": True,
    "disable_launch_config_check": True,
    "foreground_node_launch": True,
    "worker_liveness_check": False,
}
_FOR_MACHINES: dict[str, Any] = {
    "auth": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    "worker_setup_commands": [],
    "worker_start_ray_commands": [],
}


def main() -> None:
    from ray.autoscaler._private.monitor import Monitor
    from ray.exceptions import RayError

    settings = json.loads(os.environ[protocol.SCALER_VARIABLE])
    fleet = Fleet(settings, Kubernetes(settings), _schedule_timeout())
    globals()["Provider"] = _provider(fleet, settings)  # Ray finds it by name.
    _reduce_logging()

    class GenerationMonitor(Monitor):  # type: ignore[misc]
        def _initialize_autoscaler(self) -> None:
            super()._initialize_autoscaler()
            # Ray would kill the raylet, though the pod may yet stay. A pod that does stop drains by itself.
            self.autoscaler.drain_nodes_via_gcs = lambda _: None
            print("rayservice: Ray's autoscaler runs", flush=True)

        def update_load_metrics(self) -> None:
            signal.alarm(_ROUND_TIMEOUT)
            began = time.time()
            try:
                super().update_load_metrics()
            except RayError as error:
                sys.exit(f"rayservice: the head has gone or restarted. {str(error).partition('. ')[0]}")
            fleet.observe(_load(self.load_metrics, began))

    def config() -> dict[str, Any]:
        types = fleet.node_types()
        return {
            "cluster_name": "rayservice",
            "provider": _PROVIDER,
            "head_node_type": settings["head"],
            "available_node_types": types,
            "max_workers": sum(entry["max_workers"] for entry in types.values()),
            "idle_timeout_minutes": settings["idleTimeout"] / 60,
            "upscaling_speed": 1000,
            **_FOR_MACHINES,
        }

    signal.alarm(_ROUND_TIMEOUT)
    GenerationMonitor(os.environ[protocol.HEAD_VARIABLE], config, retry_on_failure=False).run()


def _schedule_timeout() -> int:
    given = os.environ.get(protocol.SCHEDULE_TIMEOUT_VARIABLE, str(_SCHEDULE_TIMEOUT))
    if given.isdecimal():
        return int(given)
    print(
        f"rayservice: {protocol.SCHEDULE_TIMEOUT_VARIABLE} is not a whole number, so {_SCHEDULE_TIMEOUT} is used",
        flush=True,
    )
    return _SCHEDULE_TIMEOUT


def _provider(fleet: Fleet, settings: dict[str, Any]) -> type:
    from ray.autoscaler.batching_node_provider import BatchingNodeProvider, NodeData

    class Provider(BatchingNodeProvider):  # type: ignore[misc]
        def get_node_data(self) -> dict[str, Any]:
            kinds = {settings["head"]: "head", **dict.fromkeys(settings["workers"], "worker")}
            return {
                pod.name: NodeData(kind, group, fleet.address(pod), "up-to-date" if pod.is_ready else "waiting")
                for group, kind in kinds.items()
                for pod in fleet.nodes(group)
            }

        def safe_to_scale(self) -> bool:
            return fleet.is_known and bool(fleet.nodes(settings["head"]))

        def post_process(self) -> None:
            """Applies Ray's decision, even an empty one: the fleet also removes pods that Ray does not know of."""
            idle = self.scale_request.workers_to_delete
            added = dict(self.scale_request.desired_num_workers)
            for name, node in self.node_data_dict.items():
                if node.kind == "worker" and name not in idle:
                    added[node.type] -= 1
            fleet.apply(added, idle)

    return Provider


def _load(metrics: Any, since: float) -> Load:
    """Returns the load of the nodes heard from `since`. Ray keeps the last figures of a node that has died."""
    offers = metrics.get_static_node_resources_by_ip()
    nodes = {ip: offers[ip] for ip, when in metrics.last_heartbeat_time_by_ip.items() if when >= since and ip in offers}
    bundles = [dict(item.unit_resources) for group in metrics.get_pending_placement_groups() for item in group.bundles]
    return Load(nodes, [*metrics.get_resource_demand_vector(), *bundles, *(metrics.get_resource_requests() or ())])


def _reduce_logging() -> None:
    """Shows only Ray's warnings, without the repeats that it logs in every round."""
    shown: dict[str, float] = {}

    def is_new(record: logging.LogRecord) -> bool:
        for text in [text for text, when in shown.items() if record.created - when > _NO_REPEAT]:
            del shown[text]
        return shown.setdefault(record.getMessage(), record.created) == record.created

    handler = logging.StreamHandler()
    handler.addFilter(is_new)
    handler.setFormatter(logging.Formatter("rayservice: %(message)s"))
    logger = logging.getLogger("ray")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.WARNING)


if __name__ == "__main__":
    main()
