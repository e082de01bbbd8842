"""Who is blamed when a request through a port-forward gets no answer."""

import json
import time

import httpx
import pytest

from rayservice.clients.kube.api import Api
from rayservice.clients.kube.credentials import Connection
from rayservice.clients.kube.tunnel import Tunnel, TunnelTransport
from rayservice.state.errors import ForwardFailed, PodTimeout
from tests.unit.clients.kubeconfigs import kubeconfig
from tests.unit.local_server import serving, upgrade

GREETING, PONG = b"\x82\x03\0\x50\0", b"\x8a\0"
ANSWER = b"\0HTTP/1.1 204 \r\n\r\n"


def ask(after_a_second, while_waiting=lambda: None):
    """The request's timeout ends before the node sends those bytes and closes the port-forward."""

    def forward(request):
        request.reply.write(upgrade(request) + GREETING)
        time.sleep(1.2)
        request.reply.write(after_a_second)
        time.sleep(0.8)

    with serving(forward) as server:
        api = Api(Connection(kubeconfig=json.dumps(kubeconfig(server))))
        api.while_waiting = while_waiting
        with httpx.Client(transport=TunnelTransport(lambda: Tunnel(api, "ml", "head", 80))) as client:
            return client.get("http://localhost/", timeout=0.7)


def test_the_pod_is_blamed_if_the_port_forward_answers_a_ping():
    with pytest.raises(PodTimeout):
        ask(PONG)


def test_a_stalled_port_forward_is_not_blamed_on_the_pod():
    with pytest.raises(ForwardFailed, match="stalled"):
        ask(b"")


def test_time_spent_waiting_for_the_api_server_is_not_the_pods():
    assert ask(bytes([0x82, len(ANSWER)]) + ANSWER, lambda: time.sleep(1)).status_code == 204
