import base64
import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from rayservice.clients.kube.api import Api
from rayservice.clients.kube.credentials import Connection
from rayservice.state.errors import ClusterError, NoCredentials
from tests.unit.clients.kubeconfigs import kubeconfig
from tests.unit.local_server import serving

PLUGIN = """
import json, pathlib, sys
runs = pathlib.Path(sys.argv[1])
runs.write_text(runs.read_text() + "x")
status = {"token": f"token-{len(runs.read_text())}"}
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""


def echo_token(request):
    return 200, request.headers["Authorization"]


@pytest.fixture
def server():
    with serving(echo_token) as server:
        yield server


def written(path, document):
    path.write_text(yaml.safe_dump(document))
    return str(path)


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_an_inline_kubeconfig_with_its_certificate(tls, dump):
    with serving(echo_token, tls.context) as server:
        document = kubeconfig(server, **{"certificate-authority-data": base64.b64encode(tls.certificate).decode()})
        api = Api(Connection(kubeconfig=dump(document)))
        assert (api.get("/"), api.default_namespace) == ("Bearer main-token", "default")


def test_services_that_log_in_at_once_all_get_a_whole_certificate(tls, monkeypatch):
    def slow_open(*arguments):
        threading.Event().wait(0.1)
        return open(*arguments)

    monkeypatch.setattr("kubernetes.config.kube_config._temp_files", {})
    monkeypatch.setattr("kubernetes.config.kube_config.open", slow_open, raising=False)
    with serving(echo_token, tls.context) as server, ThreadPoolExecutor(4) as threads:
        document = kubeconfig(server, **{"certificate-authority-data": base64.b64encode(tls.certificate).decode()})
        answers = threads.map(lambda given: Api(given).get("/"), [Connection(kubeconfig=json.dumps(document))] * 4)
        assert list(answers) == ["Bearer main-token"] * 4


def test_a_certificate_file_is_found_beside_the_kubeconfig(tls, tmp_path):
    (tmp_path / "ca.pem").write_bytes(tls.certificate)
    with serving(echo_token, tls.context) as server:
        path = written(tmp_path / "config", kubeconfig(server, **{"certificate-authority": "ca.pem"}))
        assert Api(Connection(kubeconfig=path)).get("/") == "Bearer main-token"


def test_an_untrusted_server_gets_no_token_and_no_retry(tls, clock):
    with serving(echo_token, tls.context) as server, pytest.raises(ClusterError, match="is not trusted"):
        Api(Connection(kubeconfig=json.dumps(kubeconfig(server)))).get("/")
    assert (server.requests, clock.now) == ([], 0)


def test_a_context_or_a_cluster_is_chosen_from_the_files_in_kubeconfig(server, tmp_path, monkeypatch):
    with serving(echo_token) as other:
        first = written(tmp_path / "first", kubeconfig(server))
        second = written(tmp_path / "second", kubeconfig(other, name="other", namespace="ml"))
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join([first, second]))

        def reached(**settings):
            api = Api(Connection(**settings))
            return api.server, api.get("/"), api.default_namespace

        assert reached(context="other") == (other.url, "Bearer other-token", "ml")
        assert reached(context="main", cluster="other") == (other.url, "Bearer main-token", "default")
        assert reached() == (server.url, "Bearer main-token", "default")


@pytest.mark.parametrize("inline", [True, False])
def test_a_401_runs_the_exec_plugin_again(tls, tmp_path, inline):
    runs = tmp_path / "runs"
    runs.touch()
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable}
    user = {"exec": {**plugin, "args": ["-I", "-S", "-c", PLUGIN, str(runs)]}}
    revoked = set()

    def answer(request):
        return (401, {}) if request.headers["Authorization"] in revoked else echo_token(request)

    with serving(answer, tls.context) as server:
        document = kubeconfig(server, user, **{"certificate-authority": str(tmp_path / "ca.pem")})
        (tmp_path / "ca.pem").write_bytes(tls.certificate)
        api = Api(Connection(kubeconfig=json.dumps(document) if inline else written(tmp_path / "config", document)))
        assert [api.get("/"), api.get("/")] == ["Bearer token-1"] * 2
        revoked.add("Bearer token-1")
        assert api.get("/") == "Bearer token-2"


def test_no_kubeconfig_is_an_error_of_its_own(tmp_path):
    with pytest.raises(NoCredentials, match=f"There is no kubeconfig at {tmp_path}"):
        Api(Connection())


def test_an_unknown_context_is_named(server):
    with pytest.raises(ClusterError, match="absent"):
        Api(Connection(kubeconfig=json.dumps(kubeconfig(server)), context="absent"))


def test_a_broken_kubeconfig_is_not_quoted():
    with pytest.raises(ClusterError, match="cannot be read") as caught:
        Api(Connection(kubeconfig="users:\n- {token: hunter2"))
    assert "hunter2" not in str(caught.value)


def test_an_entry_that_lacks_a_key_is_not_quoted(server, tmp_path):
    document = {**kubeconfig(server), "users": [{"name": "main", "token": "hunter2"}]}
    with pytest.raises(ClusterError, match="Expected key user") as caught:
        Api(Connection(kubeconfig=written(tmp_path / "config", document)))
    assert "hunter2" not in str(caught.value)


def test_a_token_file_may_end_its_line_but_not_have_two(server, tmp_path):
    connection = Connection(kubeconfig=written(tmp_path / "config", kubeconfig(server, {"tokenFile": "token"})))
    (tmp_path / "token").write_text("hunter2\n")
    assert Api(connection).get("/") == "Bearer hunter2"
    (tmp_path / "token").write_text("hunter2\nhunter3\n")
    with pytest.raises(ClusterError, match="the token of main is not one line"):
        Api(connection).get("/")


def test_a_client_key_that_does_not_fit_is_no_outage(tls):
    pair = {"client-certificate-data": tls.certificate, "client-key-data": b"not a key"}
    user = {key: base64.b64encode(value).decode() for key, value in pair.items()}
    with serving(echo_token, tls.context) as server, pytest.raises(ClusterError, match="its key does not fit"):
        Api(Connection(kubeconfig=json.dumps(kubeconfig(server, user))))


def test_the_user_to_act_as_is_passed_on(server):
    user = {"token": "admin", "as": "ci", "as-groups": ["a", "b"]}
    Api(Connection(kubeconfig=json.dumps(kubeconfig(server, user)))).get("/")
    headers = server.requests[0].headers
    assert (headers["Impersonate-User"], headers.get_all("Impersonate-Group")) == ("ci", ["a", "b"])


@pytest.mark.parametrize(
    ("user", "why"),
    [
        ({"token": "a." + base64.b64encode(b'{"exp": 86400}').decode() + ".c"}, "main expired at 1970-01-02 00:00:00"),
        ({"token": "opaque"}, "the token of main has expired, has been revoked"),
        ({"name": "main"}, "has no token, client certificate or exec plugin"),
    ],
)
def test_a_refused_login_says_why(user, why):
    with serving(lambda request: (401, {})) as server, pytest.raises(ClusterError, match=why):
        Api(Connection(kubeconfig=json.dumps(kubeconfig(server, user)))).get("/")
