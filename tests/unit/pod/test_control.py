import json
import socket
import threading

import httpx
import pytest

from rayservice.clients.ray import formats
from rayservice.pod import protocol
from rayservice.pod.agent.control import Control

FIRST, SECOND, DEAD = "127.0.0.1", "127.0.0.2", "127.0.0.3"


@pytest.fixture
def agents(new_files):
    """Two agents on one port, as pods have them, and that port held with no listener at a third address."""
    with socket.socket() as dead:
        dead.bind((DEAD, 0))
        port, files = dead.getsockname()[1], {FIRST: new_files(), SECOND: new_files()}
        servers = [Control(files[address], dict, port).listen(address) for address in files]

        def post(body, token="token", path=protocol.AGENT_PATH):
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            return httpx.post(f"http://{FIRST}:{port}{path}", json=body, headers=headers, trust_env=False, verify=False)

        yield post, files
        for server in servers:
            server.shutdown()
            server.server_close()


def test_one_call_reaches_every_pod_and_tells_which_gave_no_report(agents):
    post, files = agents
    replies = post({"action": protocol.CLOSE, "pods": [FIRST, SECOND, DEAD]}).json()
    assert files[FIRST].closing.exists()
    assert files[SECOND].closing.exists()
    reports = {address: formats.report(reply) for address, reply in replies.items()}
    assert reports[FIRST].in_flight == reports[SECOND].in_flight == 0
    assert reports[DEAD] is None


def test_it_obeys_only_its_own_token_and_protocol(agents):
    post, files = agents
    order = {"action": protocol.CLOSE}
    assert post(order, token=None).status_code == post(order, token="wrong").status_code == 401
    assert post(order, path="/v2").status_code == 404
    assert post({"action": "of-a-later-release"}).json()["closing"] is False
    assert not files[FIRST].closing.exists()


@pytest.mark.parametrize("stopping", [False, True])
def test_open_undoes_a_drain_unless_the_pod_is_stopping(new_files, stopping):
    files = new_files()
    control = Control(files, dict)
    control.act(protocol.CLOSE)
    control.act(protocol.FINISH)
    control.stopping = stopping
    control.act(protocol.OPEN)
    assert files.closing.exists() == files.finished.exists() == stopping


def test_a_pod_with_no_proxy_is_quiet_and_one_whose_proxy_does_not_answer_is_not(new_files):
    files = new_files()
    control = Control(files, dict)
    assert control.act(protocol.REPORT)["quietFor"] > 3600
    with socket.socket(socket.AF_UNIX) as proxy:
        proxy.bind(str(files.proxy_socket))
        proxy.listen()
        threading.Thread(target=lambda: proxy.accept()[0].close()).start()
        assert control.act(protocol.REPORT) is None


@pytest.mark.parametrize(("sent", "used"), [(1, "mounted"), (3, "sent")])
def test_the_newer_of_the_mounted_and_the_sent_runtime_counts(new_files, sent, used):
    files = new_files(json.dumps({"version": 2, "serve": "mounted"}))
    Control(files, dict).act(protocol.CONFIGURE, {"version": sent, "serve": "sent"})
    assert files.runtime()["serve"] == used
