"""A group with `hosts: 2`: each replica is made, updated, scaled, rebuilt and removed as one."""

import json
import time

import pytest

from testbed.load import Client, Door, Load
from tests.stack.configs import AUTOSCALED
from tests.stack.harness import fetch, releases, wait_for
from tests.stack.hosts import REPLICA, HostWatcher, as_deployer, config, sizes, uids

pytestmark = pytest.mark.long

SCALER = "pulumi-rayservice/scaler"
RESOLVE = "import os, socket; print(*map(socket.gethostbyname, os.environ['RAYSERVICE_HOSTS'].split(',')))"

PLACED = """
import json, ray
ray.init(address="auto", log_to_driver=False)
replica = {node["NodeID"]: node["NodeManagerHostname"].rpartition("-")[0] for node in ray.nodes()}
groups = [group for group in ray.util.placement_group_table().values() if group["state"] == "CREATED"]
print(json.dumps(sorted([replica[node] for node in group["bundles_to_node_id"].values()] for group in groups)))
"""


@pytest.fixture
def stack(stack):
    as_deployer(stack)
    yield stack
    print(stack.kubectl("get", "pods"), stack.kubectl("logs", "--selector", SCALER, "--tail=40"))


def until(condition, what, timeout=300):
    wait_for(lambda: condition() or time.sleep(1), what, timeout)


def placed(stack):
    """For each of Serve's replicas, the multi-host replica of each of its bundles."""
    said = stack.kubectl("exec", stack.head()["metadata"]["name"], "--", "python", "-c", PLACED)
    return json.loads(said.splitlines()[-1])


def ready_hosts(stack):
    return {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in stack.ready_pods(REPLICA)}


def test_deployed_updated_blue_green_and_destroyed(stack):
    stack.deploy(config("v1"))
    old = stack.selected()
    assert sorted(uids(stack)) == [f"{old}-pair-0-0", f"{old}-pair-0-1"]
    pods = stack.pods(REPLICA)
    for index, pod in enumerate(pods):
        name = pod["metadata"]["name"]
        assert pod["metadata"]["labels"]["ray.io/replica-host-index"] == str(index)
        assert stack.kubectl("exec", name, "--", "printenv", "RAYSERVICE_HOST_INDEX").strip() == str(index)
        resolved = stack.kubectl("exec", name, "--", "python", "-c", RESOLVE).split()
        assert resolved == [item["status"]["podIP"] for item in pods]
    assert stack.planned() == []
    status = stack.command("rayservice", "status", "shop", "--namespace", stack.namespace).finish().output
    assert "pair: 1/1 running, each of 2 hosts" in status
    assert "drift" not in status

    with HostWatcher(stack.namespace) as watcher, stack.load() as load:
        stack.deploy(config("v2"))
    print(f"blue-green: {load.summary()}")
    assert (load.lost, releases(load.results), watcher.started_in_part()) == ([], {"v1", "v2"}, [])
    stack.assert_settled("v2")

    stack.pulumi("destroy", "--yes", "--skip-preview")
    stack.assert_nothing_left()


def test_resized_in_place_and_updated_rolling(stack):
    rolling = {"strategy": "rolling", "maxSurge": 1}
    stack.deploy(config("v1"))
    old, before = stack.selected(), uids(stack)
    with stack.load() as load:
        stack.deploy(config("v1", replicas=2))
    print(f"1 to 2 replicas in place: {load.summary()}")
    assert (load.lost, stack.selected(), sizes(stack)) == ([], old, [2, 2])
    assert before.items() < uids(stack).items()

    with HostWatcher(stack.namespace) as watcher, stack.load() as load:
        up = stack.deploy(config("v2", replicas=2, rollout=rolling))
    print(f"rolling: {load.summary()}")
    assert (load.lost, releases(load.results), watcher.started_in_part()) == ([], {"v1", "v2"}, [])
    assert f"{old}: at 50% of its size" in up.output
    assert watcher.max_at_once("ray.io/group", "pair") == 6
    stack.assert_settled("v2")

    with stack.load() as load:
        stack.deploy(config("v2"))
    print(f"2 to 1 replica in place: {load.summary()}")
    assert (load.lost, sorted(sizes(stack))) == ([], [0, 2])
    assert stack.planned() == []


def test_rebuilt_whole_when_a_pod_is_deleted_or_crashes(stack):
    stack.deploy(config("v1", replicas=2))
    before, replicas = uids(stack), {f"{stack.selected()}-pair-{index}" for index in (0, 1)}
    assert placed(stack) == [[name, name] for name in sorted(replicas)]
    first, second = sorted(before)[:2], sorted(before)[2:]

    with HostWatcher(stack.namespace) as watcher, stack.load() as load:
        began = time.time()
        stack.kubectl("delete", "pod", first[1], "--wait=false")
        until(lambda: all(ready_hosts(stack).get(name, before[name]) != before[name] for name in first), "new hosts")
        print(f"rebuilt and Ready in {time.time() - began:.0f} s")
    print(f"one pod deleted: {load.summary()}")
    assert (load.lost, watcher.started_in_part()) == ([], [])
    assert [uids(stack)[name] for name in second] == [before[name] for name in second]

    # The crashed container restarts in its pod, which keeps its log.
    kill = "for p in /proc/[0-9]*; do grep -qa '^[^ ]*/raylet.--' $p/cmdline && kill -9 ${p#/proc/}; done; true"
    stack.kubectl("exec", second[0], "--", "sh", "-c", kill)
    until(lambda: uids(stack).get(second[1]) not in (None, before[second[1]]), "the sibling to be replaced")
    until(lambda: len(ready_hosts(stack)) == 4, "both replicas to serve")
    assert (second[0], 1) in stack.pod_ids()
    assert fetch(stack.address()).startswith("v1 ")
    assert stack.planned() == []


def test_the_autoscaler_goes_from_0_to_2_to_0_in_whole_replicas(stack):
    scaling = {**AUTOSCALED["autoscaling_config"], "min_replicas": 0, "max_replicas": 2, "target_ongoing_requests": 2}
    deployment = {"autoscaling_config": {**scaling, "downscale_delay_s": 5}}
    stack.deploy(config("v1", {"min": 0, "max": 2}, deployment, autoscaler={"idleTimeout": 10}))
    until(lambda: not uids(stack), "no host to be left")
    assert sizes(stack) == [0, 0]

    clients = [Client("busy", "/?sleep=2", keep_alive=False, ending="end", patience=150)] * 8
    seen = set()

    def has(wanted):
        seen.update(now := sizes(stack))
        return now == wanted

    with HostWatcher(stack.namespace) as watcher:
        with Load([Door("service", stack.address())], clients) as load:
            until(lambda: has([2, 2]) and len(ready_hosts(stack)) == 4, "two replicas to serve")
            hosts = ready_hosts(stack)
            until(lambda: len({result.answer for result in load.results}) > 1, "both replicas to answer")
        until(lambda: has([0, 0]) and not uids(stack), "no host to be left")
    print(f"0 to 2 to 0: {load.summary()}")
    assert (load.lost, seen, len(hosts), watcher.started_in_part()) == ([], {0, 2}, 4, [])
    assert stack.planned() == []

    account = f"--as=system:serviceaccount:{stack.namespace}:{stack.selected()}-scaler"
    stack.kubectl("auth", "can-i", "delete", f"pod/{min(hosts)}", account)
    stack.kubectl("auth", "can-i", "delete", f"pod/{stack.head()['metadata']['name']}", account, succeeds=False)
    stack.kubectl("auth", "can-i", "patch", "statefulsets", account, succeeds=False)


def test_a_recreate_a_suspend_and_a_release_that_crashes(stack):
    stack.deploy(config("v1"))
    old, before = stack.selected(), uids(stack)
    broken = config("v2")
    broken["workers"]["pair"]["rayStartParams"]["object-store-memory"] = "1"
    with stack.load() as load:
        said = stack.deploy(broken, succeeds=False).output
    print(f"hosts that crash: {load.summary()}")
    assert "keeps crashing" in said
    assert (load.lost, uids(stack), stack.generations("pods")) == ([], before, {old})

    with HostWatcher(stack.namespace) as watcher:
        stack.deploy(config("v3", rollout={"strategy": "recreate"}))
    assert watcher.max_at_once("ray.io/group", "pair") == 2
    stack.assert_settled("v3")

    stack.deploy(config("v3", suspend=True))
    until(lambda: not stack.get("pods"), "every pod to be gone", 60)
