import json

import pytest

from rayservice.pod import protocol
from rayservice.pod.autoscaler.kube import ApiError, Kubernetes, Pod, Replica, Size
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


def test_a_gang_that_is_given_up_leaves_kueues_queue_unless_it_has_quota(server, tmp_path):
    def workload(name, owner, **status):
        return {
            "metadata": {"name": name, "ownerReferences": [{"kind": "StatefulSet", "name": owner}]},
            "status": status,
        }

    items = [workload("waits", "r-0"), workload("runs", "r-0", admission={"a": 1}), workload("other", "r-1")]
    server.answer = 200, {"preferredVersion": {"version": "v1beta2"}, "items": items}
    Kubernetes({**SETTINGS, "hasKueue": True}, tmp_path).scale_replica(Replica("r-0", 2, version="7"), 0)
    assert [request.path for request in server.requests if request.method == "PATCH"] == [
        "/apis/apps/v1/namespaces/ml/statefulsets/r-0/scale",
        "/apis/kueue.x-k8s.io/v1beta2/namespaces/ml/workloads/waits",
    ]


def test_replicas_whose_bounds_differ_are_not_the_scalers_to_change(server, tmp_path):
    def size(*bounds):
        items = [
            {
                "metadata": {
                    "name": f"r-{index}",
                    "resourceVersion": "1",
                    "annotations": {protocol.BOUNDS_ANNOTATION: text},
                },
                "spec": {"replicas": 2 * index},
            }
            for index, text in enumerate(bounds)
        ]
        server.answer = 200, {"items": items}
        return Kubernetes({**SETTINGS, "workers": {"w": {"hosts": 2}}}, tmp_path).size("w")[:2]

    assert (size("0-2", "0-2"), size("0-2", "")) == ((1, (0, 2)), (1, None))
