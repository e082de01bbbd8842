"""Every strategy and each kind of change that is not a blue-green update, chained on two deployments.

Each test starts from what the one before it left, to save starting Ray, and each also runs alone.
"""

import json
import time
from collections import Counter

import pytest

from rayservice.model.merge import overlay
from testbed.load import Client, Door, Load
from tests.stack.configs import AUTOSCALED, BURST, ONE_SLOT, WORKER, application, service
from tests.stack.harness import WORKERS, fetch, releases, wait_for
from tests.stack.watcher import Watcher

long = pytest.mark.long
GPU = "nvidia.com/gpu"


@pytest.fixture(scope="class")
def gpus(class_stack):
    """Returns a function that sets how many the node has. They are only a number."""
    (node,) = class_stack.get("nodes")

    def give(count):
        name, amounts = node["metadata"]["name"], {GPU: count and str(count)}
        patch = json.dumps({"status": {"capacity": amounts, "allocatable": amounts}})
        class_stack.kubectl("patch", "node", name, "--subresource=status", "--type=merge", "--patch", patch)

    yield give
    give(None)


@pytest.fixture(scope="class")
def fleet(class_stack, gpus):
    """Serves `fleet.release` on two of the node's three GPUs."""
    gpus(3)
    class_stack.deploy(on_two_gpus("v1", "blue-green"))
    class_stack.release = "v1"
    return class_stack


def on_two_gpus(release, strategy, rollout=None, **args):
    options = {"num_replicas": 2, "ray_actor_options": {"num_cpus": 0.1, "num_gpus": 1}}
    return service(
        application(release, deployment=options, **args),
        workers={"gpu": {**WORKER, "gpu": 1, "replicas": 2}},
        rollout={"strategy": strategy, "maxSurge": 1, "checks": [{"path": "/?check"}], **(rollout or {})},
    )


def assert_full_size(stack, generation):
    pods = Counter(pod["metadata"]["labels"]["ray.io/cluster"] for pod in stack.pods())
    assert (stack.selected(), pods) == (generation, {generation: 3})
    status = stack.command("rayservice", "status", "shop", "-n", stack.namespace, "--json").finish().output
    assert json.loads(status)["numServeEndpoints"] == 3


class TestTooFewGpusForTwoGenerations:
    @long
    def test_blue_green_says_why_it_cannot_proceed(self, fleet):
        pods = fleet.pod_ids()
        with fleet.load() as load:
            said = fleet.deploy(on_two_gpus("v2", "blue-green", {"readyTimeout": 20}), succeeds=False).output
        print(f"blue-green: {load.summary()}")
        assert f"Insufficient {GPU}" in said
        assert "rollout.strategy: rolling or recreate" in said
        assert (load.lost, releases(load.results), fleet.pod_ids()) == ([], {fleet.release}, pods)

    def test_rolling_loses_nothing_and_asks_for_no_more_than_three(self, fleet):
        with Watcher(fleet.namespace) as watcher, fleet.load() as load:
            for _ in range(3):
                load.once(Client("long", "/?sleep=75", ending="end"), 200)
            up = fleet.deploy(on_two_gpus("v2", "rolling", {"bake": 3}))
        print(f"rolling, in {up.seconds:.0f} s: {load.summary()}")
        fleet.release = "v2"
        assert (load.lost, releases(load.results)) == ([], {"v1", "v2"})
        assert watcher.max_at_once("ray.io/group", "gpu") == 3
        assert min(watcher.ready_endpoints()) >= 2
        assert "at 50% of its size" in up.output
        fleet.assert_settled("v2")
        assert_full_size(fleet, fleet.selected())

    @long
    def test_a_release_that_fails_halfway_is_rolled_back(self, fleet):
        old = fleet.selected()
        with Watcher(fleet.namespace) as watcher, fleet.load() as load:
            up = fleet.deploy(on_two_gpus("bad", "rolling", fault="second"), succeeds=False)
        print(f"rolling, failing halfway, in {up.seconds:.0f} s: {load.summary()}")
        assert "there is only one licence" in up.output, up.output
        assert "failed a step of the rolling update, and its traffic was put back" in up.output
        assert (load.lost, releases(load.results)) == ([], {fleet.release, "bad"})
        assert watcher.max_at_once("ray.io/group", "gpu") == 3
        assert_full_size(fleet, old)

    @long
    def test_a_rolling_update_that_is_killed_halfway_is_reverted(self, fleet):
        old = fleet.selected()
        with Watcher(fleet.namespace) as watcher, fleet.load() as load:
            fleet.configure(on_two_gpus("v3", "rolling"))
            up = fleet.start_up()
            up.wait_for_line(f"{old}: at 50%")
            up.kill()
            assert fleet.record()["phase"] == "rolling"
            fleet.pulumi("cancel", "--yes")
            fleet.deploy(on_two_gpus(fleet.release, "rolling"))
        print(f"rolling, killed halfway and reverted: {load.summary()}")
        assert (load.lost, releases(load.results)) == ([], {fleet.release, "v3"})
        assert watcher.max_at_once("ray.io/group", "gpu") == 3
        fleet.assert_settled(fleet.release)
        assert_full_size(fleet, old)

    @long
    def test_recreate_needs_no_spare_gpu_and_lets_requests_finish(self, fleet, gpus):
        gpus(2)
        fleet.configure(on_two_gpus("v4", "recreate"))
        assert "This update has downtime" in fleet.pulumi("preview").output
        with Watcher(fleet.namespace) as watcher, fleet.load(clients=[]) as load:
            load.once(Client("long", "/?sleep=20", ending="end"), 60)
            up = fleet.up()
        print(f"recreate: down for {up.wait_for_line('has the traffic') - up.wait_for_line('to make room'):.0f} s")
        old, fleet.release = fleet.release, "v4"
        assert (load.lost, releases(load.results)) == ([], {old})
        assert watcher.max_at_once("ray.io/group", "gpu") == 2
        fleet.assert_settled("v4")

    @long
    def test_recreate_restores_the_old_release_if_the_new_one_fails(self, fleet, gpus):
        gpus(2)
        good = fleet.selected()
        with Watcher(fleet.namespace) as watcher:
            up = fleet.deploy(on_two_gpus("bad", "recreate", fault="constructor"), succeeds=False)
        print(f"recreate, bad: down for {up.wait_for_line('traffic again') - up.wait_for_line('to make room'):.0f} s")
        assert "weights are missing" in up.output
        assert watcher.max_at_once("ray.io/group", "gpu") == 2
        assert_full_size(fleet, good)
        assert fetch(fleet.address()).startswith(f"{fleet.release} ")
        fleet.pulumi("destroy", "--yes", "--skip-preview")


def with_worker(release, args="first", fault=None, fail=False):
    """The release's name is in `user_config`, so replicas restart only when `args` or `fault` changes."""
    user_config = {"release": release, **({"fail": True} if fail else {})}
    app = application(args, deployment={"user_config": user_config}, **({"fault": fault} if fault else {}))
    return service(app, workers={"cpu": WORKER})


def in_place(config):
    return overlay(config, {"rollout": {"serveUpdates": "in-place"}})


def autoscaled(release):
    """Each pod holds one replica, and the first is on the head."""
    deployment = overlay(AUTOSCALED, {"autoscaling_config": {"max_replicas": 2, "downscale_delay_s": 5}})
    return service(
        application(release, deployment=deployment),
        head={"runReplicas": True, **ONE_SLOT},
        workers={"cpu": {**WORKER, **ONE_SLOT, "replicas": {"min": 0, "max": 1}}},
        autoscaler={"idleTimeout": 10},
    )


def answer(stack):
    try:
        return fetch(stack.address(), timeout=3)
    except OSError:
        return ""


class Chain:
    """Remembers the config that the stack runs, so that a test's starting point is deployed only if need be."""

    def __init__(self, stack):
        self.stack, self._deployed = stack, None

    def configure(self, config):
        self._deployed = None
        self.stack.configure({**config, "ingress": {"host": self.stack.host}})

    def deploy(self, config, succeeds=True):
        self.configure(config)
        up = self.stack.up(succeeds=succeeds)
        self._deployed = config if succeeds else None
        return up

    def start_from(self, config):
        if config != self._deployed:
            self.deploy(config)
        return self.stack


@pytest.fixture(scope="class")
def chain(class_stack):
    return Chain(class_stack)


class TestOneServiceThroughEachKindOfChange:
    def test_in_place_updates_lose_nothing_and_restart_no_pod(self, chain):
        stack = chain.start_from(in_place(with_worker("v1")))
        pods = stack.pod_ids()
        with stack.load() as load:
            chain.deploy(in_place(with_worker("v2")))
            assert answer(stack).startswith("v2 ")
            chain.deploy(in_place(with_worker("v3", "second")))
            assert answer(stack).startswith("v3 ")
        print(f"in place, with surge: {load.summary()}")
        assert load.lost == []
        assert releases(load.results) == {"v1", "v2", "v3"}

        chain.deploy(with_worker("v3", "second"))
        assert stack.pod_ids() == pods

    @long
    def test_a_bad_in_place_update_is_reverted(self, chain):
        stack = chain.start_from(with_worker("v3", "second"))
        pods = stack.pod_ids()
        with stack.load() as load:
            said = chain.deploy(in_place(with_worker("bad", "second", fault="constructor")), succeeds=False).output
        print(f"in place, with a broken constructor: {load.summary()}")
        assert "weights are missing" in said
        assert (load.lost, releases(load.results)) == ([], {"v3"})

        with stack.load() as load:
            said = chain.deploy(in_place(with_worker("bad", "second", fail=True)), succeeds=False).output
        print(f"in place, with a user_config that breaks the running replica: {load.summary()}")
        assert "price list is upside down" in said
        assert "It has its last good config and sizes back" in said
        assert answer(stack).startswith("v3 ")

        chain.deploy(with_worker("v3", "second"))
        assert stack.pod_ids() == pods

    def test_a_lost_head_comes_back_with_the_last_good_config(self, chain):
        stack = chain.start_from(with_worker("v3", "second"))
        began = time.time()
        stack.lose_head()
        wait_for(lambda: stack.ready_pods(WORKERS) and answer(stack).startswith("v3 "), "the applications to be back")
        print(f"answers were back {time.time() - began:.0f} s after the head was deleted")
        assert stack.planned() == []

    @long
    def test_a_standby_swap_loses_nothing_and_starts_no_pod(self, chain):
        configs = {"v3": with_worker("v3", "second"), "v4": service("v4")}

        def deploy(main, standby):
            both = {**configs[main], "standby": {**configs[standby], "inherit": False}}
            chain.deploy(overlay(both, {"rollout": {"bake": 2}}))

        stack = chain.stack
        deploy("v3", "v4")
        pods = stack.pod_ids()
        preview = f"{stack.get('service', 'shop-standby-svc')['spec']['clusterIP']}:8000"
        assert fetch(preview).startswith("v4 ")

        with stack.load() as load, Load([Door("standby", preview)], [Client("new", "/", None, False, 0.5)]) as previews:
            time.sleep(3)
            assert releases(load.results) == {"v3"}
            for main, standby in (("v4", "v3"), ("v3", "v4")):
                deploy(main, standby)
                since = time.time()
                time.sleep(8)
                assert releases(result for result in load.results if result.began > since) == {main}
                assert fetch(preview).startswith(f"{standby} ")
        print(f"two swaps: {load.summary()}; {previews.summary()}")
        assert load.lost == previews.lost == []
        assert stack.pod_ids() == pods
        assert stack.planned() == []

        chain.deploy(configs["v4"])
        assert stack.pod_ids() < pods
        stack.assert_settled("v4")
        stack.kubectl("get", "service", "shop-standby-svc", succeeds=False)

    def test_without_the_drain_an_update_loses_requests(self, chain):
        """The control for test_update.py: the same load does notice an update that cuts requests."""
        stack = chain.start_from(service("v4"))
        chain.configure(overlay(autoscaled("v5"), {"rollout": {"minDrain": 0, "drainTimeout": 0}}))
        with stack.load(ingress=True) as load:
            up = stack.up_with_held_requests(load, 8)
        print(f"with no drain: {load.summary()}")
        assert {"long", "long-stream"} <= {result.kind for result in load.lost}
        assert "was not quiet within rollout.drainTimeout (0s); cut " in up.output
        assert "GET '/' (" in up.output

    def test_a_worker_comes_with_a_burst_and_goes_after_it_and_nothing_is_lost(self, chain):
        stack = chain.start_from(autoscaled("v5"))
        generation = stack.selected()
        assert stack.pods(WORKERS) == []
        with stack.load() as load:
            with stack.load(clients=BURST) as burst:
                wait_for(lambda: any("-worker-" in result.answer for result in burst.results), "a worker to answer", 90)
                assert len(stack.pods(WORKERS)) == 1
            wait_for(lambda: not stack.pods(WORKERS) or time.sleep(1.5), "the worker to go", 150)
        print(f"autoscaling: {load.summary()}; {burst.summary()}")
        assert load.lost == burst.lost == []
        assert stack.get("deployment", f"{generation}-worker-cpu")["spec"]["replicas"] == 0
        stack.assert_settled("v5")
