"""A real GPT-2 whose replicas each span two pods. A custom resource stands in for a GPU."""

import shutil
import time

import pytest

from rayservice.model.merge import overlay
from testbed import language_model
from testbed.load import Client
from tests.stack.configs import ONE_SLOT, WORKER, service
from tests.stack.harness import ROOT, WORKERS, fetch, names, pod_address, wait_for
from tests.stack.hub import Hub

pytestmark = pytest.mark.long

TEXT = " a former president of the United States. He was the first"
"""What transformers' own GPT-2 makes of the application's prompt, with greedy decoding."""
STREAMS = (
    Client("new", "/?tokens=2", keep_alive=False, pause=1, ending="end"),
    Client("stream", "/?tokens=12&gap=0.3", ending="end"),
    Client("stream", "/?tokens=12&gap=0.7", ending="end"),
    Client("idle", "/?tokens=1", pause=7, ending="end"),
)
_PACKAGES = {
    "containers": [{"name": "ray", "volumeMounts": [{"name": "packages", "mountPath": "/packages", "readOnly": True}]}],
    "volumes": [{"name": "packages", "hostPath": {"path": str(language_model.FOLDER / "packages")}}],
}


@pytest.fixture
def hub(stack):
    assert language_model.FOLDER.is_dir(), "the model has not been fetched; run this with `./dev test --all`"
    shutil.copytree(ROOT / "tests/apps/split", stack.folder / "split")
    with Hub(language_model.FOLDER / "model") as running:
        yield running


def split_model(hub, release, replicas, workers, **overrides):
    bundles = [{"CPU": 0.1, "slot": 1}, {"slot": 1}]
    application = {
        "name": "gpt",
        "import_path": "split:build",
        "args": {"release": release, "model": language_model.MODEL},
        "deployments": [{"name": "Model", "num_replicas": replicas, "placement_group_bundles": bundles}],
    }
    config = service(
        application,
        code="split",
        env={"PYTHONPATH": "/packages", "HF_ENDPOINT": hub.url, "OMP_NUM_THREADS": "1"},
        template={"spec": _PACKAGES},
        workers={"gpu": {**WORKER, **ONE_SLOT, "replicas": workers}},
    )
    return overlay(config, overrides)


def replica_of(answer):
    """Returns the release, the first pod and the second."""
    return tuple(answer.rpartition("|")[2].split()[:3])


def replicas_in(load, since=0):
    return {replica_of(result.answer) for result in load.results if not result.error and result.began > since}


def assert_whole(load):
    print(load.summary())
    assert load.lost == []
    assert {result.answer.rpartition("|")[0] for result in load.results if result.kind == "stream"} == {TEXT}


def test_an_update_and_the_eviction_of_the_second_pod_lose_nothing(stack, hub):
    stack.deploy(split_model(hub, "v1", replicas=1, workers=2))

    with stack.load(clients=STREAMS) as load:
        stack.deploy(split_model(hub, "v2", replicas=1, workers=3))
    assert_whole(load)
    assert {release for release, *_ in replicas_in(load)} == {"v1", "v2"}

    _, first, second = replica_of(fetch(stack.address()))
    assert first != second
    assert names(stack.ready_pods(WORKERS)) == {first, second}
    status = stack.outputs()["services"]["shop"]["status"]["activeServiceStatus"]
    assert status["rayClusterStatus"]["readyWorkerReplicas"] == 2
    assert status["applicationStatuses"]["gpt"]["serveDeploymentStatuses"]["Model"]["podsPerReplica"] == 2

    with stack.load(clients=STREAMS) as load:
        began = time.time()
        stack.evict(second)
        wait_for(lambda: second not in names(stack.pods()), "the pod to leave, long before its drainTimeout of 10m")
        left = time.time()
        wait_for(lambda: replicas_in(load, since=left), "an answer after that")
    print(f"the pod left after {left - began:.0f} s")
    assert_whole(load)
    assert ("v2", first, second) in replicas_in(load)
    assert not {first, second} & {pod for _, *pods in replicas_in(load, since=left) for pod in pods}


def test_the_budget_keeps_one_of_two_replicas_and_a_rolling_update_moves_whole_ones(stack, hub):
    def config(release):
        return split_model(hub, release, replicas=2, workers=4, rollout={"strategy": "rolling", "drainTimeout": 50})

    def may_be_evicted(pods):
        is_allowed = stack.get("pdb", stack.selected())["status"]["disruptionsAllowed"]
        return is_allowed or pods - names(stack.ready_pods(WORKERS))  # The budget protects only Ready pods.

    stack.deploy(config("v1"))

    with stack.load(clients=STREAMS) as load:
        _, first, second = replica_of(fetch(stack.address()))
        others = names(stack.pods(WORKERS)) - {first, second}
        assert len(others) == 2
        stack.evict(second)  # There is no room for a replacement until this replica has been drained.
        evicted = time.time()
        for pod in others:
            assert "disruption budget" in stack.evict(pod, succeeds=False)
        wait_for(lambda: may_be_evicted(others), "the budget to allow the next eviction", pause=1)
        print(f"allowed after {time.time() - evicted:.0f} s; the evicted pod is there: {second in names(stack.pods())}")
        answering = {replica_of(fetch(pod_address(pod), "/?tokens=1")) for pod in stack.ready_pods(WORKERS)}
        assert any({second, *others}.isdisjoint(pods) for _, *pods in answering), "the replica has not started again"
        wait_for(lambda: second not in names(stack.pods()), "the pod to leave")
    assert_whole(load)

    with stack.load(clients=STREAMS) as load:
        up = stack.deploy(config("v2"))
    assert_whole(load)
    assert {release for release, *_ in replicas_in(load)} == {"v1", "v2"}
    assert "at 50% of its size" in up.output
    assert "at 25% of its size" not in up.output


def test_the_only_replica_is_drained_when_there_is_no_room_for_another_and_requests_wait(stack, hub):
    stack.deploy(split_model(hub, "v1", replicas=1, workers=2, rollout={"drainTimeout": 40}))
    _, _, second = replica_of(fetch(stack.address()))

    with stack.load(clients=[client._replace(patience=120) for client in STREAMS]) as load:
        stack.evict(second)
        wait_for(lambda: second not in names(stack.pods()), "the pod to leave")
        left = time.time()
        wait_for(lambda: replicas_in(load, since=left), "an answer after that")
    print(f"the slowest request took {max(result.ended - result.began for result in load.results):.0f} s")
    assert_whole(load)


def test_a_scale_in_spares_the_pods_of_the_replica_that_stays_though_all_are_ready(stack, hub):
    def config(replicas):
        made = split_model(hub, "v1", replicas, workers=2 * replicas)
        small = {"name": "small", "route_prefix": "/small", "import_path": "split:small"}
        made["serve"]["applications"].append({**small, "deployments": [{"name": "Small", "num_replicas": 4}]})
        return made

    stack.deploy(config(2))
    with stack.load(clients=STREAMS) as load:
        before = {replica_of(fetch(pod_address(pod))) for pod in stack.pods(WORKERS)}
        stack.deploy(config(1))
    assert_whole(load)
    stayed = replica_of(fetch(stack.address()))
    assert stayed in before
    assert names(stack.pods(WORKERS)) == set(stayed[1:])


@pytest.fixture
def storage_class(stack, tmp_path_factory):
    """One with a single volume, which many pods may write to."""
    folder = tmp_path_factory.mktemp("volume")
    folder.chmod(0o777)
    named = {"metadata": {"name": stack.name}}
    kind = {"provisioner": "kubernetes.io/no-provisioner", "allowVolumeExpansion": True}
    stack.create({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", **named, **kind})
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteMany"], "hostPath": {"path": str(folder)}}
    stack.create(
        {"apiVersion": "v1", "kind": "PersistentVolume", **named, "spec": {**spec, "storageClassName": stack.name}}
    )
    yield stack.name
    stack.kubectl("delete", "persistentvolume,storageclass", stack.name, "--wait=false")
    shutil.rmtree(folder)


def test_with_a_cache_later_generations_download_nothing(stack, hub, storage_class):
    def deploy(release, succeeds=True, **cache):
        config = split_model(hub, release, 1, 0, cache=cache, head={"rayStartParams": {"resources": '{"slot": 2}'}})
        del config["workers"]
        up = stack.deploy(config, succeeds=succeeds)
        assert not succeeds or fetch(stack.address(), "/?tokens=12").startswith(f"{TEXT}|{release} ")
        return up.output

    deploy("v1", size="1Gi", storageClass=storage_class)
    assert hub.downloads == dict.fromkeys(language_model.FILES, 1), "both halves load the same files at once"
    claim = stack.get("persistentvolumeclaim", "shop-cache")["metadata"]["uid"]

    deploy("v2", size="2Gi", storageClass=storage_class)
    assert set(hub.downloads.values()) == {1}
    assert stack.planned() == []
    assert "has 1Gi and cannot shrink" in deploy("v2", succeeds=False, size="500Mi")

    deploy("v3", hostPath=str(stack.folder / "made-by-the-kubelet"))
    assert set(hub.downloads.values()) == {2}

    deploy("v4", size="2Gi", storageClass=storage_class)
    assert set(hub.downloads.values()) == {2}
    assert stack.get("persistentvolumeclaim", "shop-cache")["metadata"]["uid"] == claim

    stack.pulumi("destroy", "--yes", "--skip-preview")
    stack.assert_nothing_left()
    shutil.rmtree(stack.folder / "made-by-the-kubelet")
