"""Ray's dashboard, Serve's proxy and the pods' agents, each through a port-forward."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import httpx

from rayservice.clients.kube.client import KubeClient
from rayservice.clients.kube.tunnel import Tunnel, TunnelTransport
from rayservice.model.fields import Document
from rayservice.model.ports import DASHBOARD_PORT_NAME, SERVE_PORT_NAME
from rayservice.model.spec import Check
from rayservice.pod import protocol
from rayservice.state.errors import ConfigRejected, PodTimeout, PodUnreachable
from rayservice.state.observations import Answer, Pod, RayNode, Report, Serve

from . import formats, load_balancer

_APPLICATIONS = "/api/serve/applications/"
_APPLY_TIMEOUT = 90  # The first config starts Serve, which waits up to a minute for its proxies.
_AGENT_TIMEOUT = 20
_RELAYS_TRIED = 3


class RayClient:
    def __init__(self, cluster: KubeClient, timeout: float = 30) -> None:
        self._cluster, self._timeout = cluster, timeout
        self._tokens: dict[tuple[str, str], str] = {}

    def serve(self, head: Pod) -> Serve:
        return formats.serve(_json(self._dashboard(head, "GET", _APPLICATIONS)))

    def nodes(self, head: Pod) -> tuple[RayNode, ...]:
        query = "limit=10000&filter_keys=state&filter_predicates=%3D&filter_values=ALIVE"
        return formats.nodes(_json(self._dashboard(head, "GET", f"/api/v0/nodes?{query}")))

    def apply(self, head: Pod, config: Document) -> None:
        self._cluster.api.before_write()
        response = self._dashboard(head, "PUT", _APPLICATIONS, config)
        if response.status_code == 400:
            raise ConfigRejected(response.text)
        _require_success(response)

    def tell(self, pods: Sequence[Pod], action: str, runtime: Document | None = None) -> dict[str, Report | None]:
        """Has the agents of one generation act. By pod, for those that run; None for one that gave no report."""
        running = [pod for pod in pods if pod.running]
        if running and action != protocol.REPORT:
            self._cluster.api.before_write()
        body = {"action": action, "pods": [pod.ip for pod in running], "runtime": runtime}
        replies: Document = {}
        for relay in sorted(running, key=lambda pod: (pod.terminating, not pod.is_head))[:_RELAYS_TRIED]:
            with suppress(PodUnreachable):
                headers = self._bearer((relay.generation, protocol.CONTROL_TOKEN))
                call = ("POST", protocol.AGENT_PATH, headers, body, _AGENT_TIMEOUT)
                replies = _json(self._send(relay, protocol.AGENT_PORT, *call))
                break
        return {pod.name: formats.report(replies.get(pod.ip)) for pod in running}

    def check(self, pod: Pod, check: Check) -> Answer:
        if check.path is None:
            return load_balancer.request(check)
        call = (check.method, check.path, {**check.headers, protocol.CHECK_HEADER: "1"}, check.json_body, check.timeout)
        try:
            response = self._send(pod, pod.ports[SERVE_PORT_NAME], *call, tls=pod.serves_tls)
        except PodTimeout:
            return Answer(None)
        return Answer(response.status_code, response.text)

    def tunnel(self, pod: Pod, port: int) -> Tunnel:
        return Tunnel(self._cluster.api, self._cluster.namespace, pod.name, port)

    def dashboard_headers(self, head: Pod) -> dict[str, str]:
        return self._bearer(head.auth_secret) if head.auth_secret else {}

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
        with httpx.Client(transport=TunnelTransport(lambda: self.tunnel(pod, port)), trust_env=False) as client:
            url = f"{'https' if tls else 'http'}://localhost:{port}{path}"
            return client.request(method, url, headers=headers, json=body, timeout=timeout)


def _require_success(response: httpx.Response) -> None:
    if response.status_code != 200:
        raise PodUnreachable(f"it answered HTTP {response.status_code}")


def _json(response: httpx.Response) -> Any:
    _require_success(response)
    try:
        return response.json()
    except ValueError:
        raise PodUnreachable("its answer is not JSON") from None
