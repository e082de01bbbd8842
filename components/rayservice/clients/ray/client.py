"""Ray's dashboard, Serve's proxy and the pods' agents, each through a port-forward."""

import random
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import httpx

from rayservice.clients.kube.client import KubeClient
from rayservice.clients.kube.logs import read_output
from rayservice.clients.kube.tunnel import Tunnel, TunnelTransport
from rayservice.health.evidence import MAX_BYTES, LogEvent
from rayservice.model.fields import Document
from rayservice.model.ports import DASHBOARD_PORT_NAME, SERVE_PORT_NAME
from rayservice.model.rollout import Check
from rayservice.pod import protocol
from rayservice.state import names
from rayservice.state.errors import ClusterError, ConfigRejected, ForwardFailed, PodTimeout, PodUnreachable, StaleTerm
from rayservice.state.observations import Answer, Pod, RayNode, Reading, Report, Serve

from . import formats, load_balancer, prometheus

_APPLICATIONS = "/api/serve/applications/"
_PLACEMENT_GROUPS = (
    "/api/v0/placement_groups?limit=10000&detail=true&filter_keys=state&filter_predicates=%21%3D&filter_values=REMOVED"
)
_APPLY_TIMEOUT = 90  # The first config starts Serve, which waits up to a minute for its proxies.
_AGENT_TIMEOUT = 20
_REQUEST_ID = "x-request-id"
_RELAYS_TRIED = 3
_PODS_QUOTED, _CRASHES_QUOTED = 32, 3

T = TypeVar("T")


class _Placed(NamedTuple):
    """One head's placement groups, and the replicas that it had when they were listed."""

    replicas: object = None
    bundles: Mapping[str, formats.PlacementGroup] | None = None


class RayClient:
    def __init__(self, cluster: KubeClient, timeout: float = 30) -> None:
        self._cluster, self._timeout = cluster, timeout
        self._tokens: dict[tuple[str, str], str] = {}
        self._placed: dict[str, _Placed] = {}

    def serve(self, head: Pod) -> Serve:
        """Also asks for the placement groups, but only when a replica has come, gone or changed its state."""
        response, known = self._dashboard(head, "GET", _APPLICATIONS), self._placed.get(head.name, _Placed())
        serve = _parsed(partial(formats.serve, placed=known.bundles), response)
        replicas = [(item.replica_ids, item.replica_states) for item in serve.deployments if item.replica_ids]
        if not replicas or replicas == known.replicas:
            return serve
        try:
            bundles = _parsed(formats.placement_groups, self._dashboard(head, "GET", _PLACEMENT_GROUPS))
        except ForwardFailed:
            raise
        except PodUnreachable:  # Serve's health does not depend on it. Needs are too low until it answers.
            return serve
        self._placed[head.name] = _Placed(replicas, bundles)
        return _parsed(partial(formats.serve, placed=bundles), response) if bundles else serve

    def nodes(self, head: Pod) -> tuple[RayNode, ...]:
        query = "limit=10000&filter_keys=state&filter_predicates=%3D&filter_values=ALIVE"
        return _parsed(formats.nodes, self._dashboard(head, "GET", f"/api/v0/nodes?{query}"))

    def apply(self, head: Pod, config: Document, term: int) -> None:
        """Gives Serve a config, through the head's agent, which checks the lease's term."""
        self._cluster.api.before_write()
        order = {"action": protocol.DEPLOY, "term": term, "serve": config}
        reply = self._agent(head, order, _APPLY_TIMEOUT + _AGENT_TIMEOUT) or {}
        if "deployed" not in reply:  # An agent of format 1 does not know the order, and answers with its report.
            response = self._dashboard(head, "PUT", _APPLICATIONS, config)
            status, text = response.status_code, response.text
        elif reply["deployed"] is None:
            raise StaleTerm(reply["term"])
        else:
            status, text = reply["deployed"]["status"], reply["deployed"]["text"]
        if status == 400:
            raise ConfigRejected(text)
        _require_success(status)

    def tell(
        self, pods: Sequence[Pod], action: str, details: Document | None = None, term: int | None = None
    ) -> dict[str, Report | None]:
        """Sends an action to the agents of one generation. Returns each running pod's report, or None if none came."""
        running = [pod for pod in pods if pod.running]
        body: Document = {"action": action, **(details or {})}
        if running and term is not None:
            self._cluster.api.before_write()
            body["term"] = term
        replies = self._relayed(running, body) or {}
        return {pod.name: formats.report(replies.get(pod.ip)) for pod in running}

    def logs(self, generation: str, seconds: float) -> Future[list[LogEvent]]:
        """Begins to read what a generation has logged in the last seconds. A thread does it, so that nothing waits."""
        future: Future[list[LogEvent]] = Future()
        reader = RayClient(self._cluster.with_api(self._cluster.api.detached()))

        def read() -> None:
            try:
                future.set_result(reader._read_logs(generation, seconds))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=read, daemon=True).start()
        return future

    def check(self, pod: Pod, check: Check) -> Answer:
        if _REQUEST_ID not in map(str.lower, check.headers):
            request_id = f"{protocol.CHECK_REQUEST_PREFIX}{uuid.uuid4().hex[:16]}"
            check = check.model_copy(update={"headers": {**check.headers, _REQUEST_ID: request_id}})
        if check.path is None:
            return load_balancer.request(check, self._cluster.api.while_waiting)
        call = (check.method, check.path, {**check.headers, protocol.CHECK_HEADER: "1"}, check.json_body, check.timeout)
        try:
            response = self._send(pod, pod.ports[SERVE_PORT_NAME], *call, tls=pod.serves_tls)
        except PodTimeout:
            return Answer(None)
        return Answer(response.status_code, response.text)

    def query(self, pod: Pod, url: str, expression: str, headers: Mapping[str, str]) -> Reading:
        """Has a pod's agent send a query to Prometheus."""
        order = {"action": protocol.QUERY, "url": url, "query": expression, "headers": dict(headers)}
        return prometheus.reading((self._agent(pod, order, _AGENT_TIMEOUT) or {}).get("queried"))

    def tunnel(self, pod: Pod, port: int) -> Tunnel:
        return Tunnel(self._cluster.api, self._cluster.namespace, pod.name, port)

    def dashboard_headers(self, head: Pod) -> dict[str, str]:
        return self._bearer(head.auth_secret) if head.auth_secret else {}

    def _read_logs(self, generation: str, seconds: float) -> list[LogEvent]:
        """Asks the agents, of a sample if there are many. For a container that has crashed, it asks Kubernetes."""
        pods = self._cluster.pods({names.GENERATION_LABEL: generation})
        running = [pod for pod in pods if pod.running]
        running = random.sample(running, min(len(running), _PODS_QUOTED))
        order = {"action": protocol.LOGS, "seconds": seconds, "bytes": MAX_BYTES // max(1, len(running))}
        replies = self._relayed(running, order)
        if running and replies is None:
            raise PodUnreachable("no agent answers")
        listed = {pod.name: ((replies or {}).get(pod.ip) or {}).get("logs", ()) for pod in running}
        events = [LogEvent.of({**event, "pod": pod}) for pod, logged in listed.items() for event in logged]
        for pod in [pod for pod in pods if pod.ip and not pod.running][:_CRASHES_QUOTED]:
            with suppress(ClusterError):  # The deployer need not have the right to read logs.
                events += [event for _, event in read_output(self._cluster, pod.name, tailLines="100")]
        return sorted(events, key=lambda event: event.time)

    def _relayed(self, running: Sequence[Pod], body: Document) -> Any:
        """Has one of the pods pass an order to all. Returns their replies by address, or None if none relays it."""
        for relay in sorted(running, key=lambda pod: (pod.terminating, not pod.is_head))[:_RELAYS_TRIED]:
            with suppress(PodUnreachable):
                return self._agent(relay, {**body, "pods": [pod.ip for pod in running]}, _AGENT_TIMEOUT)
        return None

    def _agent(self, pod: Pod, body: Document, timeout: float) -> Any:
        headers = self._bearer((pod.generation, protocol.CONTROL_TOKEN))
        response = self._send(pod, protocol.AGENT_PORT, "POST", protocol.AGENT_PATH, headers, body, timeout)
        return _parsed(lambda reply: reply, response)

    def _dashboard(self, head: Pod, method: str, path: str, body: Document | None = None) -> httpx.Response:
        timeout = _APPLY_TIMEOUT if body else self._timeout
        port = head.ports[DASHBOARD_PORT_NAME]
        return self._send(head, port, method, path, self.dashboard_headers(head), body, timeout)

    def _bearer(self, source: tuple[str, str]) -> dict[str, str]:
        if source not in self._tokens:
            token = self._cluster.secret(*source)
            if token is None:
                raise PodUnreachable(f"Secret {source[0]} is missing, or has no key {source[1]}")
            self._tokens[source] = token.decode().strip()
        return {"Authorization": f"Bearer {self._tokens[source]}"}

    def _send(
        self,
        pod: Pod,
        port: int,
        method: str,
        path: str,
        headers: dict[str, str],
        body: Any,
        timeout: float,
        tls: bool = False,
    ) -> httpx.Response:
        self._cluster.api.while_waiting()  # Several port-forwards in a row may each take seconds to fail.
        with httpx.Client(transport=TunnelTransport(lambda: self.tunnel(pod, port)), trust_env=False) as client:
            url = f"{'https' if tls else 'http'}://localhost:{port}{path}"
            return client.request(method, url, headers=headers, json=body, timeout=timeout)


def _require_success(status: int) -> None:
    if status != 200:
        raise PodUnreachable(f"it answered HTTP {status}" if status else "it gave no answer")


def _parsed(parse: Callable[[Any], T], response: httpx.Response) -> T:
    _require_success(response.status_code)
    try:
        return parse(response.json())
    except (ValueError, LookupError, TypeError, AttributeError):
        raise PodUnreachable("its answer is not in the expected format") from None
