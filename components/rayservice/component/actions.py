"""What the dynamic providers do to the cluster."""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import kubernetes.config  # noqa: F401  Loaded ahead with this module, and not when the first pod waits for it.

from rayservice.clients.kube.api import Api
from rayservice.clients.kube.archive import Archive
from rayservice.clients.kube.client import KubeClient
from rayservice.clients.kube.credentials import Connection
from rayservice.clients.ray.client import RayClient
from rayservice.failsafe.launcher import Launcher
from rayservice.rollout.converge import Request, converge
from rayservice.rollout.guard import finalize
from rayservice.rollout.run import Run
from rayservice.state.errors import ClusterError
from rayservice.state.history import Release
from rayservice.state.plan import Plan
from rayservice.status.read import note_changes

from . import host
from .commit import current_commit
from .libraries import with_libraries
from .providers import Props

OVERRIDE_VARIABLE = "RAYSERVICE_FORCE_DELETE"

Connections = Mapping[tuple[str, str, str], str]
"""Those of this run, by server, namespace and service."""

_OUTAGE_TIMEOUT = 120
_GUARD_TIMEOUT = 20

# Pulumi deletes Guards in parallel, and each would take the lease from the one before.
_guard_locks: defaultdict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)


def roll_out(olds: Props, news: Props) -> None:
    row = host.ConsoleProgress(news["row"], news.get("secrets") or ())
    with row.plain_errors():
        if not all(news.get("objects", {None: None}).values()) or "plan" not in news:
            raise ClusterError("Some of the service's objects were left out of this update. Run it without --target.")
        cluster = _cluster(row, news, news["connection"], _OUTAGE_TIMEOUT)
        run = _run(row, cluster)
        plan = Plan.model_validate_json(news["plan"])
        releases = {name: Release.model_validate(item) for name, item in json.loads(news["releases"]).items()}
        asked = (news["recovery"], news["deployed"], releases, current_commit())
        launcher = Launcher(cluster, news.get("secrets") or ())
        objects = with_libraries(cluster, news["objects"], plan.generations)
        try:
            converge(run, Request(plan, objects, generations_of(olds), *asked), launcher)
        finally:
            if run.record.term and not run.writer.lease.is_lost:
                _note_changes(row, news)


def generations_of(rollout: Props) -> list[str]:
    """Returns the generations of the plan in a Rollout's properties."""
    plan = json.loads(rollout.get("plan", "{}"))
    return [release["generation"] for release in (plan, plan.get("standby")) if release]


def delete_generation(props: Props, connections: Connections) -> None:
    generation, row = props["generation"], host.ConsoleProgress(props["row"])
    if os.environ.get(OVERRIDE_VARIABLE) in (generation, "all"):
        row.warn(f"{OVERRIDE_VARIABLE} is set, so {generation} is deleted unchecked and undrained.")
        return
    advice = f"To delete it anyway, and lose its requests, set {OVERRIDE_VARIABLE}={generation}."
    with row.plain_errors(advice), _guard_locks[props["namespace"], props["service"]]:
        finalize(_find_generation(row, props, connections), generation)


def _cluster(row: host.ConsoleProgress, props: Props, connection: str, timeout: float) -> KubeClient:
    api = Api(Connection.model_validate_json(connection), timeout, heartbeat=row.heartbeat, before_write=row.heartbeat)
    return KubeClient(api, props["namespace"], props["service"])


def _run(row: host.ConsoleProgress, cluster: KubeClient) -> Run:
    run = Run(cluster, RayClient(cluster), Archive(cluster), clock=row, progress=row)
    cluster.api.while_waiting = run.check
    return run


def _note_changes(row: host.ConsoleProgress, props: Props) -> None:
    """The status's times are a courtesy: they neither fail a run nor hold up one that has failed."""
    with suppress(Exception):
        row.heartbeat()
        note_changes(_cluster(row, props, props["connection"], timeout=0), row.now())


def _find_generation(row: host.ConsoleProgress, props: Props, connections: Connections) -> Run:
    """Logs in to the cluster that holds the generation, with this run's credentials where they lead there."""
    this_run = [
        connection
        for (server, *place), connection in connections.items()
        if server == props["server"] or place == [props["namespace"], props["service"]]
    ]
    trouble = f"The kubeconfig no longer leads to {props['server']}."
    for connection in dict.fromkeys([*this_run, props["connection"]]):
        try:
            run = _run(row, _cluster(row, props, connection, _GUARD_TIMEOUT))
            found = {item.uid for item in run.cluster.objects()} & set(props["objects"].values())
            if found or run.cluster.server == props["server"]:
                return run
        except ClusterError as error:
            trouble = str(error)
    raise ClusterError(f"Cannot tell whether {props['generation']} has traffic, so it is not deleted. {trouble}")
