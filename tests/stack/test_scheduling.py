"""`scheduling` with a real Kueue, and the other schedulers' objects against the API server and their CRDs."""

import json
import time

import pytest

from rayservice.config.load import load_service
from rayservice.manifests.generation import generation_objects
from rayservice.manifests.hosts import extras
from rayservice.manifests.metadata import Placement
from testbed import kueue, pod_groups
from tests.stack.events import Events
from tests.stack.harness import releases, wait_for
from tests.stack.hosts import REPLICA, HostWatcher, as_deployer, config, uids

pytestmark = pytest.mark.long

KUEUE = {"scheduler": "kueue", "queue": "ml"}
SLICE = {"cloud.google.com/gke-tpu-accelerator": "tpu7x", "cloud.google.com/gke-tpu-topology": "2x2x2"}


def set_quota(stack, pods):
    """Each pod requests 50m."""
    kueue.set_queue(stack.namespace, "ml", {"cpu": f"{50 * pods}m", "memory": "100Gi"})


def pods_in_use(stack):
    (flavor,) = stack.get("localqueue", "ml")["status"]["flavorsUsage"]
    (cpu,) = [item["total"] for item in flavor["resources"] if item["name"] == "cpu"]
    return int(cpu.removesuffix("m")) // 50


def gated(stack):
    return sorted(pod["metadata"]["name"] for pod in stack.pods() if pod["spec"].get("schedulingGates"))


@pytest.fixture
def queued(stack):
    as_deployer(stack)
    with kueue.running(stack.namespace):
        yield stack
        print(stack.kubectl("get", "pods,workloads"))


def test_an_update_waits_for_kueues_quota_and_no_half_of_a_gang_runs(queued):
    stack = queued
    set_quota(stack, 5)  # Two heads and three hosts.
    stack.deploy(config("v1", scheduling=KUEUE))
    old = stack.selected()
    assert stack.planned() == []

    stack.configure(config("v2", scheduling=KUEUE, rollout={"queueTimeout": "15s"}))
    preview = " ".join(stack.pulumi("preview").output.split())
    assert "Quota: 0.3 CPU, 14Gi memory in Kueue's queue ml at the peak, which is 0.15 CPU, 7Gi memory more" in preview

    with HostWatcher(stack.namespace) as watcher, stack.load() as load:
        said = stack.up(succeeds=False).output
        assert "not admitted within rollout.queueTimeout (15s)" in said
        assert "insufficient unused quota for cpu" in said
        set_quota(stack, 6)
        time.sleep(5)
        assert pods_in_use(stack) == 3, "the failed generation holds quota"
        set_quota(stack, 5)

        stack.configure(config("v2", scheduling=KUEUE))
        with Events(stack) as events:
            up = stack.start_up()
            up.wait_for_line("2 pods of group pair wait in Kueue's queue ml", "insufficient unused quota for cpu")
            events.wait_for("Queued")
            (new,) = stack.generations("pods") - {old}
            wait_for(lambda: pods_in_use(stack) == 4, "the new head to be admitted", 30)
            status = stack.command("rayservice", "status", "shop", "--namespace", stack.namespace).finish(None).output
            assert "Queued: True" in status
            assert "insufficient unused quota for cpu" in status
            time.sleep(10)
            assert gated(stack) == [f"{new}-pair-0-0", f"{new}-pair-0-1"]

            before = int(
                json.loads(stack.kubectl("get", "--raw", "/api/v1/pods?limit=1"))["metadata"]["resourceVersion"]
            )
            set_quota(stack, 6)
            up.finish()
    print(f"waited {events.between('Queued', 'Admitted'):.0f} s after the Event; both updates: {load.summary()}")
    assert (load.lost, releases(load.results), watcher.started_in_part()) == ([], {"v1", "v2"}, [])
    assert watcher.first_placed(new) > before
    assert watcher.placed_generations() == {old, new}
    stack.assert_settled("v2")
    wait_for(lambda: pods_in_use(stack) == 3, "the old generation's quota to be free", 30)


def test_under_kueue_a_gang_is_rebuilt_and_gives_its_quota_back(queued):
    stack = queued
    set_quota(stack, 3)
    stack.deploy(config("v1", scheduling=KUEUE))
    before = uids(stack)
    stack.kubectl("delete", "pod", max(before), "--wait=false")

    def is_rebuilt():
        ready = {pod["metadata"]["uid"] for pod in stack.ready_pods(REPLICA)}
        return len(ready) == 2 and ready.isdisjoint(before.values())

    wait_for(is_rebuilt, "the replica to be rebuilt")

    # A second replica that never had quota must not take any once it is no longer wanted.
    said = stack.deploy(config("v1", 2, scheduling=KUEUE, rollout={"queueTimeout": "10s"}), succeeds=False).output
    assert "not admitted within rollout.queueTimeout" in said
    wait_for(lambda: len(uids(stack)) == 2, "the queued pods to be gone", 30)
    set_quota(stack, 5)
    time.sleep(10)
    assert pods_in_use(stack) == 3

    stack.deploy(config("v1", 2, scheduling=KUEUE))
    assert (len(stack.ready_pods(REPLICA)), pods_in_use(stack)) == (4, 5)
    stack.deploy(config("v1", scheduling=KUEUE))
    wait_for(lambda: pods_in_use(stack) == 3, "the stopped replica's quota to be free", 30)


@pytest.mark.parametrize("scheduler", ["kueue", "volcano", "yunikorn", "kai", "coscheduling"])
def test_the_api_server_takes_each_schedulers_objects_and_a_tpu_slices(stack, scheduler):
    """All are dry runs. KAI's CRD is in no module that can be fetched, so its PodGroup is left to a unit test."""
    raw = config(
        "v1", 2, scheduling={"scheduler": scheduler, "queue": "ml", "priorityClass": "system-cluster-critical"}
    )
    raw["workers"]["pair"] |= {"tpu": 4, "template": {"spec": {"nodeSelector": SLICE}}}
    place = Placement(load_service("shop", raw, stack.folder), stack.namespace, "test")
    objects = [
        *generation_objects(place, "shop-1", b"").values(),
        *extras(place, "shop-1", (), lambda _: None).values(),
    ]
    objects = [item for item in objects if not item["apiVersion"].startswith("scheduling.run.ai/")]
    templates = [item["spec"]["template"] for item in objects if item["kind"] == "StatefulSet"]
    objects += [{"apiVersion": "v1", "kind": "Pod", **item} for item in json.loads(json.dumps(templates[:1]))]
    objects[-1]["metadata"]["name"] = "host"
    command = ("create", "--dry-run=server", "--validate=strict", "--filename=-")
    with pod_groups.crds():
        said = stack.kubectl(*command, stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        gangs = [item for item in objects if item["kind"] == "PodGroup"]
        assert said.count("podgroup.") == len(gangs) == (2 if scheduler in ("volcano", "coscheduling") else 0)
        for gang in gangs[:1]:
            misspelt = json.dumps({**gang, "spec": {"minMembers": 2}})
            assert "unknown field" in stack.kubectl(*command, stdin=misspelt, succeeds=False)


def test_pod_groups_come_and_go_with_their_generation(stack):
    """Volcano's CRD is there and its scheduler is not, so the template hands the pods to Kubernetes' own."""
    as_deployer(stack)
    volcano = {"scheduler": "volcano", "queue": "ml"}
    said = stack.deploy(config("v1", scheduling=volcano), succeeds=False).output
    assert "has no PodGroup of scheduling.volcano.sh/v1beta1" in said
    assert stack.generations() == set()

    def gangs():
        return {item["metadata"]["name"]: item["spec"] for item in stack.get("podgroups.scheduling.volcano.sh")}

    with pod_groups.crds():
        said = stack.deploy(config("v1", scheduling=volcano, rollout={"readyTimeout": "10s"}), succeeds=False).output
        assert "Does the cluster run volcano?" in said

        stack.deploy(config("v1", scheduling=volcano, template={"spec": {"schedulerName": "default-scheduler"}}))
        name = f"{stack.selected()}-pair-0"
        assert gangs() == {name: {"minMember": 2, "queue": "ml"}}
        assert {pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"] for pod in stack.pods(REPLICA)} == {name}
        assert stack.planned() == []
        stack.pulumi("destroy", "--yes", "--skip-preview")
        assert gangs() == {}
