"""Behind load balancers that add a pod 30 s late, and remove one at once or 20 s late."""

import time
from collections import Counter
from contextlib import contextmanager

import pytest

from rayservice.model.merge import overlay
from testbed.load import Client, Load
from tests.stack.balancer import Balancer
from tests.stack.configs import WORKER, application, service
from tests.stack.events import Events
from tests.stack.harness import CLIENTS, WORKERS, fetch, names, releases, wait_for

pytestmark = pytest.mark.long
KEY = "load-balancer-key"


def balanced(app, rollout, **overrides):
    """With the `overlap` and `minDrain` that a LoadBalancer gets by default, unless `rollout` has others."""
    config = service(app, **overlay({"service": {"type": "LoadBalancer"}}, overrides))
    return {**config, "rollout": {"readyTimeout": "3m", "drainTimeout": 100, **rollout}}


@contextmanager
def balancers(stack):
    with Balancer(stack.namespace, 30, 0) as prompt, Balancer(stack.namespace, 30, 20) as late:
        yield prompt, late


@contextmanager
def load_through(doors, what, clients=CLIENTS):
    with Load([balancer.door for balancer in doors], clients) as load:
        yield load
    print(f"{what}: {load.summary()}; {dict(Counter((result.door, result.error) for result in load.lost))}")


def test_an_update_and_a_rollback_lose_nothing_and_without_the_waits_an_update_does(stack):
    stack.deploy(balanced("v1", {}))
    first = stack.selected()
    with balancers(stack) as doors:
        prompt, late = doors
        outside = {"url": f"http://{prompt.door.address}/?check", "headers": {"x-key": stack.encrypted(KEY)}}
        with load_through(doors, "update") as load:
            update = stack.deploy(balanced("v2", {"bake": 5, "checks": [outside]}))
        second, switched = stack.selected(), update.wait_for_line("has the traffic")
        assert load.lost == []
        assert releases(load.results) == {"v1", "v2"}
        assert max(item.when for item in late.passed if item.pod.startswith(first)) > switched + 10
        assert max(when for when, pod in prompt.probed if pod.startswith(first)) > switched + 25
        assert "was not quiet" not in update.output
        checks = [item for item in prompt.passed if item.path == "/?check"]
        assert {item.headers["x-key"] for item in checks} == {KEY}
        assert any(item.when > switched and item.pod.startswith(second) for item in checks)
        assert KEY not in update.output

        with load_through(doors, "rollback") as load:
            stack.configure(balanced("v3", {"bake": 90, "checks": [{"path": "/?check"}]}))
            rollback = stack.start_up()
            rollback.wait_for_line("has the traffic")
            wait_for(lambda: not any(pod.startswith(second) for pod, _ in late.targets()), "v2 to be dropped", 40)
            fetch(stack.address(), "/?turn_sour")
            rollback.finish(succeeds=False)
        assert "its traffic was put back" in rollback.output
        assert "was not quiet" not in rollback.output
        assert load.lost == []
        assert releases(load.results) == {"v2", "v3"}
        assert stack.selected() == second

        with load_through(doors, "update with no overlap and no minDrain") as load:
            up = stack.deploy(balanced("v4", {"bake": 0, "overlap": 0, "minDrain": 0}))
            time.sleep(max(0, up.wait_for_line("has the traffic") + 30 - time.time()))
        assert {result.door for result in load.lost} == {prompt.door.name, late.door.name}


def test_bad_answers_end_with_the_verdict_while_the_balancers_still_lead_to_the_failed_release(stack):
    waits = {"overlap": 36, "minDrain": 24}
    stack.deploy(balanced("good", waits))
    good, clients = stack.selected(), (*CLIENTS, Client("quick", "/", pause=0.1, ending="end"))
    with Events(stack) as events, balancers(stack) as doors, load_through(doors, "rollback", clients) as load:
        stack.configure(balanced("bad", {**waits, "bake": 90}))
        up = stack.start_up()
        up.wait_for_line("has the traffic")
        failed, late = stack.selected(), doors[1]
        wait_for(lambda: not any(pod.startswith(good) for pod, _ in late.targets()), "the old pod to be dropped", 40)
        fetch(stack.address(), "/?turn_bad")
        up.finish(succeeds=False)
    verdict = events.when("BakeFailed")
    last_bad = max(result.ended for result in load.lost)
    print(f"the last bad answer came {last_bad - verdict:.2f} s after the verdict")

    assert "its traffic was put back" in up.output
    assert {(result.error, result.answer.partition(" ")[0]) for result in load.lost} == {("HTTP 500", "bad")}
    assert last_bad < verdict + 2
    assert releases(result for result in load.results if result.began > verdict + 2) == {"good"}
    for balancer in doors:
        assert max(item.when for item in balancer.passed if item.pod.startswith(failed)) > verdict + 25
    assert "was not quiet" not in up.output
    assert stack.selected() == good


def test_an_eviction_and_a_scale_in_lose_nothing(stack):
    def config(replicas, workers):
        app = application("v1", deployment={"num_replicas": replicas, "max_replicas_per_node": 1})
        return balanced(app, {}, workers={"cpu": {**WORKER, "replicas": workers}})

    # Serve alone would retire a proxy after a second, long before the late balancer removes it.
    hasty = {"env": {"RAY_SERVE_PROXY_MIN_DRAINING_PERIOD_S": "1"}}
    stack.deploy(overlay(config(replicas=2, workers=2), hasty))
    with balancers(stack) as doors:
        late = doors[1]

        def last_passed_to(pod):
            return max(item.when for item in late.passed if item.pod == pod)

        with load_through(doors, "scale-in") as load:
            before = names(stack.ready_pods(WORKERS))
            stack.configure(overlay(config(replicas=1, workers=1), hasty))
            up = stack.start_up()
            (leaver,) = wait_for(lambda: before - names(stack.ready_pods(WORKERS)), "a worker to leave the Service", 90)
            left = time.time()
            up.finish()
        assert load.lost == []
        assert last_passed_to(leaver) > left + 10
        (worker,) = names(stack.pods(WORKERS))

        with load_through(doors, "eviction") as load:
            load.once(Client("long", "/?sleep=12", ending="end"), 60)
            stack.evict(worker)
            evicted = time.time()
            wait_for(
                lambda: worker not in names(stack.pods()) and stack.ready_pods(WORKERS), "the replica to move", 130
            )
        assert load.lost == []
        assert last_passed_to(worker) > evicted + 10
