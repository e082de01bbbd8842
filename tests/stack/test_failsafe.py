"""The deployer dies, freezes or is cancelled, and its failsafe ends the update. Each test leaves a release serving."""

import json
import os
import signal
import time
from contextlib import contextmanager

import pytest

from rayservice.state.names import FAILSAFE_LABEL
from testbed.cluster import restart_api_server
from testbed.load import Client
from tests.stack.canaries import STEADY, last_attempt, rayservice
from tests.stack.configs import QUICK, WORKER, application, service
from tests.stack.harness import CLIENTS, ROOT, fetch, wait_for

pytestmark = pytest.mark.long

LOAD = (*CLIENTS, STEADY[0])
FAILSAFE_KINDS = "deployments,pods,secrets,serviceaccounts,roles,rolebindings"


def guarded(release, rollout=None, **overrides):
    return service(release, rollout={**QUICK, "failsafe": True, **(rollout or {})}, **overrides)


@pytest.fixture(scope="module")
def shop(shared_stack):
    """It is deployed with no more rights than the example Role gives."""
    shared_stack.kubectl("apply", "--filename", ROOT / "examples/deployer-role.yaml")
    user = {"token": shared_stack.token_for("deployer", "rayservice-deployer")}
    shared_stack.env["KUBECONFIG"] = str(shared_stack.kubeconfig(shared_stack.folder / "kubeconfig", user))
    shared_stack.deploy(guarded("v1"))
    return shared_stack


def serving(stack):
    return fetch(stack.address(), "/?check").split()[0]


def failsafes(stack, kinds=FAILSAFE_KINDS):
    return stack.get(kinds, "--selector", FAILSAFE_LABEL)


def start_until(stack, config, line):
    stack.configure(config)
    up = stack.start_up()
    up.wait_for_line(line)
    return up


def wait_for_takeover(stack, since):
    wait_for(lambda: stack.record()["isTakenOver"], "the failsafe to take over", 60)
    print(f"taken over {time.time() - since:.0f}s later, in the phase {stack.record()['phase']}")
    assert time.time() - since <= 30


def assert_ends_with(stack, release):
    """With no further command."""
    wait_for(lambda: not failsafes(stack), "the failsafe to finish and go", 400)
    wait_for(lambda: stack.generations("pods") == {stack.selected()}, "one generation to run", 60)
    assert (serving(stack), stack.record()["phase"]) == (release, "settled")


def assert_tidied(stack, config, report):
    stack.pulumi("cancel", "--yes", succeeds=None)
    pods, said = stack.pod_ids(), stack.deploy(config).output
    assert report in said
    assert (stack.planned(), stack.pod_ids(), failsafes(stack)) == ([], pods, [])


@contextmanager
def losing_nothing(stack):
    with stack.load(clients=LOAD) as load:
        yield load
    print(load.summary())
    assert load.lost == []


@pytest.mark.parametrize(
    ("phase", "line", "rollout"),
    [
        ("gating", "Ray is starting", {}),
        ("canary", "has 20% of the requests", {"canary": [{"weight": "20%", "for": 8}]}),
        ("baking", "baking,", {"bake": 8}),
        ("draining", "draining,", {"minDrain": 6}),
    ],
)
def test_a_good_release_ends_up_serving_alone(shop, phase, line, rollout):
    config = guarded(phase, rollout)
    with losing_nothing(shop):
        start_until(shop, config, line).kill()
        wait_for_takeover(shop, time.time())
        assert_ends_with(shop, phase)
    assert_tidied(shop, config, f"in the phase {phase}, and finished it")


def test_a_release_that_turns_bad_in_the_bake_is_gone_and_in_the_history_with_its_evidence(shop):
    old = serving(shop)
    with shop.load(clients=LOAD) as load:
        start_until(shop, guarded("bad", {"bake": "2m"}), "baking,").kill()
        wait_for_takeover(shop, time.time())
        fetch(shop.address(), "/?turn_bad")
        assert_ends_with(shop, old)
    print(load.summary())
    assert {item.answer.split()[0] for item in load.lost} == {"bad"}
    attempt = last_attempt(shop)
    assert (attempt["failure"], attempt["takenOverIn"]) == ({"phase": "baking", "reason": "ErrorRate"}, "baking")
    assert "answered 5xx" in rayservice(shop, "logs", "--failed")
    assert_tidied(shop, guarded(old), "and went back: ErrorRate")


def test_it_works_when_the_new_image_is_the_broken_part_and_may_touch_only_its_own(shop):
    old = serving(shop)
    with losing_nothing(shop):
        start_until(shop, guarded("v9", image="localhost/missing:2.61.0"), ": starting\n").kill()
        killed, (pod,) = time.time(), failsafes(shop, "pods")
        account = f"--as=system:serviceaccount:{shop.namespace}:{pod['spec']['serviceAccountName']}"
        for refused in ("list secrets", "get secret/other", "create deployments", "delete service/shop-serve-svc"):
            shop.kubectl("auth", "can-i", *refused.split(), account, succeeds=False)
        assert "probe" not in json.dumps(pod["spec"]).replace("startupProbe", "")
        wait_for_takeover(shop, killed)
        assert_ends_with(shop, old)
    assert_tidied(shop, guarded(old), "and went back: ImagePullFailed")


def test_ctrl_c_has_it_go_back(shop):
    old = serving(shop)
    with losing_nothing(shop):
        up = start_until(shop, guarded("cancelled", {"bake": "5m"}), "baking,")
        up.process.send_signal(signal.SIGINT)
        assert "The failsafe now goes back" in up.finish(succeeds=False).output
        assert_ends_with(shop, old)
    assert_tidied(shop, guarded(old), "and went back: Cancelled")


def test_a_frozen_deployer_the_failsafes_pod_deleted_and_the_api_server_restarted(shop):
    """All in one bake, which each leader begins anew."""
    config = guarded("frozen", {"bake": 20})
    with losing_nothing(shop):
        up = start_until(shop, config, "baking,")
        processes = [up.process.pid, *up.descendants()]
        for pid in processes:
            os.kill(pid, signal.SIGSTOP)
        wait_for_takeover(shop, time.time())
        leader = shop.record()
        for pid in processes:
            os.kill(pid, signal.SIGCONT)
        assert "its failsafe has taken over" in up.finish(succeeds=False).output
        assert (shop.record(), len(failsafes(shop, "pods"))) == (leader, 1)

        shop.kubectl("delete", "pods", "--selector", FAILSAFE_LABEL)
        wait_for(lambda: shop.record()["runner"] != leader["runner"], "its next pod to take over", 90)
        restart_api_server(down_for=5)
        assert_ends_with(shop, "frozen")
    assert_tidied(shop, config, "in the phase baking, and finished it")


def test_a_new_run_takes_the_lease_back_and_destroy_leaves_nothing(shop):
    with losing_nothing(shop):
        start_until(shop, guarded("long", {"bake": "10m"}), "baking,").kill()
        wait_for_takeover(shop, time.time())
        shop.pulumi("cancel", "--yes")
        assert "This run goes on from there" in shop.deploy(guarded("long", {"bake": 3})).output
        assert_ends_with(shop, "long")
    assert shop.planned() == []

    start_until(shop, guarded("last"), "Ray is starting").kill()
    wait_for_takeover(shop, time.time())
    shop.pulumi("cancel", "--yes")
    shop.pulumi("destroy", "--yes", "--skip-preview")
    wait_for(lambda: not failsafes(shop), "the failsafe to go", 30)
    shop.assert_nothing_left()


def test_a_rolling_update_is_finished(stack):
    def config(release):
        app = application(release, deployment={"num_replicas": 2, "max_replicas_per_node": 1})
        rollout = {"strategy": "rolling", "maxSurge": 1, "bake": 3}
        return guarded(app, rollout, workers={"cpu": {**WORKER, "replicas": 2}})

    stack.deploy(config("v1"))
    with losing_nothing(stack):
        start_until(stack, config("v2"), "at 50% of its size").kill()
        wait_for_takeover(stack, time.time())
        assert_ends_with(stack, "v2")
    assert_tidied(stack, config("v2"), "in the phase rolling, and finished it")


def test_a_service_that_is_being_recreated_comes_back(stack):
    config = guarded("v2", {"strategy": "recreate"})
    stack.deploy(guarded("v1"))
    with stack.load(clients=(*CLIENTS, Client("often", "/", keep_alive=False, pause=0.1, ending="end"))) as load:
        up = start_until(stack, config, "stopping to make room")
        down = time.time() - 1
        up.wait_for_line(": stopped")
        up.kill()
        wait_for_takeover(stack, time.time())
        assert_ends_with(stack, "v2")
    back = min(item.began for item in load.results if item.answer.startswith("v2"))
    print(f"down for {back - down:.0f}s; {load.summary()}")
    assert [item for item in load.lost if not down <= item.began <= back + 1] == []
    assert_tidied(stack, config, "and finished it")
