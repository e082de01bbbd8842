import json
import sys
from datetime import UTC, datetime, timedelta

import pytest

from rayservice.clients.kube import exec_plugin
from rayservice.clients.kube.api import Api
from rayservice.clients.kube.credentials import Connection, log_in
from rayservice.state.errors import ClusterError
from tests.unit.clients.kubeconfigs import kubeconfig
from tests.unit.local_server import serving

VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture
def server():
    with serving(lambda request: (200, request.headers["Authorization"])) as server:
        yield server


def connection(server, script="", *args, **plugin):
    base = {"apiVersion": VERSION, "command": sys.executable, "args": ["-I", "-S", "-c", script, *args]}
    return Connection(kubeconfig=json.dumps(kubeconfig(server, {"exec": {**base, **plugin}})))


def printing(status):
    return f"import json, os; print(json.dumps({{'kind': 'ExecCredential', 'status': {status}}}))"


@pytest.mark.parametrize(("seconds", "tokens"), [(3600, 1), (1, 2)])
def test_a_token_is_renewed_when_it_is_about_to_expire(server, seconds, tokens):
    expires = f"{datetime.now(UTC) + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"
    api = Api(connection(server, printing(f"dict(token=os.urandom(8).hex(), expirationTimestamp={expires!r})")))
    assert len({api.get("/"), api.get("/")}) == tokens


def test_it_gets_its_variables_and_the_cluster(server):
    script = printing("dict(token=os.environ['A'] + os.environ['KUBERNETES_EXEC_INFO'])")
    api = Api(connection(server, script, env=[{"name": "A", "value": "a"}], provideClusterInfo=True))
    request = json.loads(api.get("/").removeprefix("Bearer a"))
    assert (request["apiVersion"], request["spec"]["cluster"]["server"]) == (VERSION, server.url)


def test_a_relative_command_starts_at_the_kubeconfig(server, tmp_path):
    (tmp_path / "login").write_text("""#!/bin/sh\necho '{"status": {"token": "beside"}}'""")
    (tmp_path / "login").chmod(0o700)
    (tmp_path / "config").write_text(connection(server, command="./login").kubeconfig)
    assert Api(Connection(kubeconfig=str(tmp_path / "config"))).get("/") == "Bearer beside"


def test_it_may_give_a_certificate(tls):
    status = {"clientCertificateData": tls.certificate.decode(), "clientKeyData": tls.key.decode()}
    with serving(lambda request: (200, {}), tls.context) as server:
        login = log_in(connection(server, printing(status)))
    with open(login.configuration.cert_file, "rb") as file:
        assert (file.read(), login.headers()) == (tls.certificate, [])


@pytest.mark.parametrize(
    ("script", "plugin", "text"),
    [
        ("raise SystemExit('SSO session expired')", {}, "failed with exit code 1. It said: SSO session expired"),
        ("import os, sys; sys.exit(f'{sys.argv} {os.environ[\"A_TOKEN\"]}')", {}, "'--client-secret=[secret]'"),
        ("", {"command": "absent-plugin", "installHint": "Ask IT."}, "`absent-plugin` is not installed. Ask IT."),
        ("print('hunter2')", {}, "printed no ExecCredential"),
        (printing({}), {}, "printed no ExecCredential"),
    ],
)
def test_a_failure_is_named_before_any_call(server, script, plugin, text):
    env = [{"name": "A_TOKEN", "value": "hunter2-env"}]
    with pytest.raises(ClusterError) as caught:
        Api(connection(server, script, "--client-secret=hunter2-a", "--password", "hunter2-b", env=env, **plugin))
    assert text in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_one_that_waits_for_a_person_is_ended(server, monkeypatch):
    monkeypatch.setattr(exec_plugin, "_TIMEOUT", 0.2)
    with pytest.raises(ClusterError, match="gave no answer"):
        Api(connection(server, "import time; time.sleep(60)"))
