"""Reading a service's status from the cluster, and storing when its parts changed."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from rayservice.clients.kube.archive import Archive
from rayservice.clients.kube.client import KubeClient
from rayservice.clients.kube.gateway import read_route
from rayservice.clients.ray.client import RayClient
from rayservice.health.drift import Drift
from rayservice.model.errors import RayServiceError
from rayservice.model.fields import Document
from rayservice.planner.drift import drift_since_deployed
from rayservice.pod import protocol
from rayservice.state import names
from rayservice.state.errors import Conflict, PodUnreachable, Refused
from rayservice.state.generation import Runtime
from rayservice.state.observations import NO_HEAD, Snapshot
from rayservice.state.timeline import TIMES_KEY, Timeline

from .report import report
from .traffic import splits, targets_of
from .view import View

DASHBOARD_TIMEOUT = 8
_WRITES_TRIED = 3


class NoSuchService(RayServiceError):
    def __init__(self, cluster: KubeClient) -> None:
        super().__init__(
            f"There is no service {cluster.service} in namespace {cluster.namespace} at {cluster.api.server}. "
            f"To list them: kubectl get services --all-namespaces -l {names.SERVICE_LABEL}"
        )


def read_status(cluster: KubeClient, secrets: Iterable[str] = (), with_counts: bool = False) -> Document:
    """Writes nothing. `secrets` are hidden in messages, as are those that the generations hold."""
    times, _ = cluster.note(TIMES_KEY)
    archive = Archive(cluster)
    view = replace(_read_view(cluster, (*secrets, *archive.secrets())), history=archive.history())
    status = report(replace(view, images=dict(_images(view)), drift=_drift(cluster, view)), Timeline(times))
    if targets_of(view.record):
        status["trafficSplits"] = splits(_with_splits(cluster, view), with_counts)
    return status


def note_changes(cluster: KubeClient, now: float) -> None:
    """Stores `now` for each part that has changed. After a conflicting write, it reads the service again."""
    for _ in range(_WRITES_TRIED):
        times, version = cluster.note(TIMES_KEY)
        timeline = Timeline(times)
        report(_read_view(cluster, ()), timeline)
        advanced = timeline.advanced(now)
        with suppress(Conflict):
            if advanced is not None and version:
                cluster.write_note(TIMES_KEY, advanced, version)
            return


def _read_view(cluster: KubeClient, secrets: Iterable[str]) -> View:
    record = cluster.record()
    if record is None:
        raise NoSuchService(cluster)
    ray, groups = RayClient(cluster, DASHBOARD_TIMEOUT), cluster.groups()
    pods = [pod for pod in cluster.pods({names.SERVICE_LABEL: cluster.service}) if not pod.terminating]
    queued = [pod for pod in pods if pod.is_queued]
    reasons = cluster.queue_reasons(queued) if queued else {}
    snapshots = {
        name: Snapshot(
            tuple(group for group in groups if group.generation == name),
            tuple(pod for pod in pods if pod.generation == name),
            queue_reasons=reasons,
        )
        for name in record.generations
    }
    services = cluster.serve_services()
    endpoints = frozenset(item.pod for service in services for item in cluster.endpoints(service.name) if item.ready)
    referenced = cluster.referenced_secrets({ref for pod in pods for ref in pod.secret_refs})
    view = View(record, endpoints, snapshots, secrets=(*secrets, *referenced), route=read_route(cluster))
    for name in (record.active, view.pending, view.standby):
        if name is not None and name in snapshots:
            content = {key: base64.b64decode(value) for key, value in (cluster.content("Secret", name) or {}).items()}
            snapshot, tokens = _ask_dashboard(ray, snapshots[name], record.generations[name].provisioned)
            view = replace(
                view,
                generations={**view.generations, name: snapshot},
                hash_key=view.hash_key or content.get(names.HASH_KEY, b""),
                secrets=(*view.secrets, *tokens, *_secrets_in(content)),
            )
    return view


def _with_splits(cluster: KubeClient, view: View) -> View:
    """Adds what the agents on both sides report, and the standby's order."""
    ray, active = RayClient(cluster, DASHBOARD_TIMEOUT), view.record.active or ""
    asked = {name: view.snapshot(name) for name in (active, *targets_of(view.record).values())}
    asked = {name: replace(item, reports=ray.tell(item.pods, protocol.REPORT)) for name, item in asked.items()}
    runtime = Runtime.model_validate_json(cluster.secret(active, protocol.RUNTIME) or "{}")
    return replace(view, generations={**view.generations, **asked}, split=runtime.split or {})


def _images(view: View) -> Iterator[tuple[tuple[str, str], str]]:
    for generation in {view.record.active, view.pending, view.standby, view.suspended}:
        for group in view.snapshot(generation).groups:
            yield (group.generation, group.name), group.image


def _drift(cluster: KubeClient, view: View) -> list[Drift] | None:
    try:
        found = drift_since_deployed(cluster, view.record, cluster.live(), view.history)
    except Refused:
        return None
    # An update that has begun or ended between the reads would look like drift.
    return found if cluster.record() == view.record else []


def _ask_dashboard(ray: RayClient, snapshot: Snapshot, provisioned: bool) -> tuple[Snapshot, Sequence[str]]:
    """Also gives the token, which may come from a Secret of the user's."""
    head = snapshot.head
    if head is None:
        return replace(snapshot, dashboard_error=NO_HEAD), ()
    try:
        snapshot = replace(snapshot, serve=ray.serve(head))
    except PodUnreachable as error:
        return replace(snapshot, dashboard_error=str(error)), ()
    if not provisioned:
        with suppress(PodUnreachable):
            snapshot = replace(snapshot, nodes=ray.nodes(head))
    return snapshot, [value.removeprefix("Bearer ") for value in ray.dashboard_headers(head).values()]


def _secrets_in(content: Mapping[str, bytes]) -> Iterator[str]:
    """The cluster does not know which parts of the Serve config are secret, so all of its variables count."""
    for key, value in content.items():
        if key.startswith("env.") or key in (names.AUTH_TOKEN_KEY, protocol.CONTROL_TOKEN):
            yield value.decode(errors="replace")
    with suppress(ValueError):
        yield from _variables(json.loads(content.get(protocol.RUNTIME, b"{}")))


def _variables(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(variables := value.get("env_vars"), dict):
            yield from map(str, variables.values())
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _variables(item)
