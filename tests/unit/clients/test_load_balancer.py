import socket
import threading
import time
from contextlib import suppress

import pytest

from rayservice.clients.ray import load_balancer
from rayservice.model.rollout import Check
from rayservice.state.errors import PodUnreachable
from rayservice.state.observations import Answer
from tests.unit.local_server import serving


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_it_sends_the_headers_and_the_body():
    with serving(lambda request: (201, b"made")) as server:
        check = Check(url=f"{server.url}/a?b", method="PUT", json=[1], headers={"Authorization": " Bearer x "})
        assert load_balancer.request(check) == Answer(201, "made")
    (request,) = server.requests
    assert (request.path, request.headers["Authorization"], request.body) == ("/a?b", "Bearer x", b"[1]")


def test_a_wait_for_a_load_balancer_that_hangs_can_be_ended():
    def give_up():
        raise InterruptedError

    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(InterruptedError):
        load_balancer.request(Check(url=f"http://127.0.0.1:{silent.getsockname()[1]}/", timeout=5), give_up)


def test_an_answer_that_never_ends_is_no_answer():
    def trickle(listener):
        with listener.accept()[0] as connection, suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while True:
                connection.sendall(b".")
                time.sleep(0.02)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, args=(listener,), daemon=True).start()
        assert load_balancer.request(Check(url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=0.2)) == Answer(
            None
        )


@pytest.mark.parametrize(("variables", "headers"), [({"SSL_CERT_FILE": "/missing"}, {}), ({}, {"Content-Length": "9"})])
def test_a_request_that_cannot_be_sent_is_a_plain_failure(monkeypatch, variables, headers):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with serving(lambda request: None) as server, pytest.raises(PodUnreachable):
        load_balancer.request(Check(url=server.url, headers=headers, timeout=2))
