import json

import pytest

from rayservice.pod import protocol
from rayservice.pod.autoscaler.kube import ApiError, Kubernetes, Pod, Size
from tests.unit.clients.conftest import tls  # noqa: F401
from tests.unit.local_server import serving

SETTINGS = {"namespace": "ml", "selector": "a=b", "groupLabel": "group", "workers": {"w": {"deployment": "shop-w"}}}


@pytest.fixture
def server(tls, tmp_path, monkeypatch):  # noqa: F811
    """Answers with its `answer`, and has a client of itself as `api`."""
    (tmp_path / "ca.crt").write_bytes(tls.certificate)
    (tmp_path / "token").write_text("first")
    with serving(lambda _: made.answer, tls.context) as made:
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(made.port))
        made.api = Kubernetes(SETTINGS, tmp_path)
        yield made


@pytest.mark.parametrize(
    ("written", "bounds"), [("1-4", (1, 4)), ("2-2", None), ("4-1", None), ("x", None), ("", None)]
)
def test_only_a_range_is_bounds(server, written, bounds):
    annotations = {"annotations": {protocol.BOUNDS_ANNOTATION: written}} if written else {}
    server.answer = 200, {"metadata": {"resourceVersion": "7", **annotations}, "spec": {"replicas": 2}}
    assert server.api.size("w") == Size(2, bounds, "7")


def test_a_write_names_the_version_that_was_seen_and_has_the_newest_token(server, tmp_path):
    (tmp_path / "token").write_text("second")
    server.answer = 409, {"message": "the object has been modified"}
    with pytest.raises(ApiError, match="409: the object has been modified"):
        server.api.scale("w", Size(2, (0, 4), "7"), 3)
    (request,) = server.requests
    assert request.path == "/apis/apps/v1/namespaces/ml/deployments/shop-w/scale"
    assert request.headers["Authorization"] == "Bearer second"
    assert json.loads(request.body) == {"metadata": {"resourceVersion": "7"}, "spec": {"replicas": 3}}


def test_pods_that_stop_or_have_ended_are_left_out(server):
    def pod(name, phase, **metadata):
        return {
            "metadata": {"name": name, "labels": {"group": "w"}, **metadata},
            "spec": {},
            "status": {"phase": phase},
        }

    server.answer = (
        200,
        {"items": [pod("a", "Pending"), pod("b", "Failed"), pod("c", "Running", deletionTimestamp="1")]},
    )
    assert server.api.pods() == [Pod("a", "w")]


def test_a_dropped_connection_is_an_api_error(server):
    server.answer = None
    with pytest.raises(ApiError, match="does not answer"):
        server.api.pods()
