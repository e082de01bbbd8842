from collections import Counter
from dataclasses import replace

import pytest

from rayservice.rollout.observe import observe
from rayservice.rollout.steps.checks import sample
from rayservice.state import names
from rayservice.state.observations import Eviction, Pod
from tests.unit.rollout.configs import READY_TIMEOUT, Config
from tests.unit.rollout.engine import deployed
from tests.unit.rollout.fakes import FakeCluster
from tests.unit.rollout.process import Faults
from tests.unit.rollout.rest import assert_converges, assert_serves

OLD = Config()
CAUSES = {
    "image": "cannot pull its image: manifest unknown",
    "crash": "keeps crashing, last with exit code 1 (Error)\n    ImportError: no module named torch",
    "memory": "ran out of memory",
    "import": "application fruit is DEPLOY_FAILED\n    ModuleNotFoundError",
    "constructor": "deployment Stand of application fruit is DEPLOY_FAILED\n    Traceback:\n    ValueError: no model",
    "size": "can never fit: it wants 50 replicas of 1 CPU; there is room for 4",
    "answer": "expected the answer to contain 'price'. The answer was 'out of stock'",
}


@pytest.mark.parametrize("flaw", CAUSES)
def test_a_bad_release_fails_early_with_its_cause_and_gives_back_its_pods(flaw):
    stack = deployed(OLD)
    (old,), began = stack.world.serving(), stack.world.now
    outcome = stack.up(OLD.but(price=2, flaw=flaw))
    assert CAUSES[flaw] in outcome.error
    assert f"The old generation, {old}, still serves" in outcome.error
    assert stack.world.now - began < READY_TIMEOUT
    assert not any(write.startswith("select") for write in outcome.process.writes)
    assert {pod.generation for pod in stack.world.pods.values()} == {old}
    assert_serves(stack.world, old, OLD)


def test_what_may_still_resolve_waits_to_the_timeout():
    stack = deployed(OLD)
    began = stack.world.now
    error = stack.up(OLD.but(flaw="unschedulable")).error
    assert "not ready within rollout.readyTimeout (12s)" in error
    assert "3 Insufficient nvidia.com/gpu" in error
    assert stack.world.now - began >= READY_TIMEOUT


def evicting(monkeypatch, message):
    evictions = [Eviction("shop-worker-1", "cpu", "Evicted", message)]
    monkeypatch.setattr(FakeCluster, "pods_and_evictions", lambda self, selector: (self.pods(selector), evictions))


def test_an_eviction_for_a_full_node_is_named_at_the_timeout_and_holds_back_no_good_release(monkeypatch):
    stack = deployed(OLD)
    evicting(monkeypatch, "The node was low on resource: ephemeral-storage.")
    error = stack.up(OLD.but(flaw="unschedulable")).error
    assert "(12s):\nthe kubelet ended pod shop-worker-1 (Evicted): The node was low on resource" in error
    assert stack.up(OLD.but(price=2)).error is None


def test_an_eviction_for_the_pods_own_limit_fails_a_new_generation_but_not_a_later_resize(monkeypatch):
    stack = deployed(OLD)
    evicting(monkeypatch, "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi.")
    assert stack.up(OLD.but(workers=2)).error is None
    error = stack.up(OLD.but(price=2)).error
    assert "exceeds the total limit" in error
    assert "readyTimeout" not in error


def test_a_deployment_that_scales_to_zero_proves_itself_and_gets_its_bounds_back():
    stack = deployed(OLD)
    assert "ValueError: no model" in stack.up(OLD.but(replicas=0, flaw="constructor")).error
    assert_converges(stack, OLD.but(replicas=0))


def test_running_again_retries_with_a_new_generation():
    stack = deployed(OLD)
    for _ in range(2):
        assert "failed the gate" in stack.up(OLD.but(flaw="import")).error
    assert len(stack.world.generations()) == 3
    assert_converges(stack, OLD)


def test_keep_failed_leaves_the_pods_until_the_next_run():
    stack = deployed(OLD)
    error = stack.up(OLD.but(flaw="import", keep_failed=True)).error
    (failed,) = stack.world.generations() - stack.world.serving()
    assert f"kubectl -n ml get pods -l ray.io/cluster={failed}" in error
    assert len(stack.world.nodes(failed)) == 2
    assert_converges(stack, OLD)


def test_the_secrets_that_its_pods_read_are_hidden_before_a_generation_is_quoted(monkeypatch):
    stack, hidden, pods = deployed(OLD), [], FakeCluster.pods
    refs = frozenset({("hub", "token")})
    monkeypatch.setattr(FakeCluster, "pods", lambda *call: [replace(pod, secret_refs=refs) for pod in pods(*call)])
    monkeypatch.setattr(FakeCluster, "referenced_secrets", lambda _, asked: [f"the {key}" for _, key in asked], False)
    process = stack.process()
    process.hide = hidden.extend
    assert "no model" in stack.up(OLD.but(flaw="constructor"), process=process).error
    assert hidden == ["the token"]


def test_time_in_which_port_forwards_fail_does_not_count_towards_the_timeout():
    def drop_for_a_minute(process):
        process.faults = Faults(drops=int("Starting" in process.events and process.now() < began + 60))

    stack = deployed(OLD)
    began = stack.world.now
    assert stack.up(OLD.but(price=2), process=stack.process(on_sleep=drop_for_a_minute)).error is None
    assert stack.world.now - began > 60 > READY_TIMEOUT


def test_the_calls_of_a_poll_do_not_grow_with_the_cluster():
    def calls(config):
        stack = deployed(config)
        process = stack.process()
        run = process.new_run()
        assert len(observe(run.cluster, run.ray, *stack.world.serving()).reports) == config.workers + 1
        return process.calls

    assert calls(Config(workers=40, replicas=40)) == calls(Config(workers=1)) == 5


@pytest.mark.parametrize("strategy", ["blue-green", "rolling"])
def test_the_checks_reach_the_last_worker_before_any_client_does(strategy):
    def spoil(_):
        new = [pod for pod in stack.world.pods.values() if pod.name not in before and pod.group != "headgroup"]
        stack.world.wrong_pods = [pod.name for pod in new[2:]]
        assert not any(pod.listed_in for pod in new[2:])

    config = Config(workers=3, replicas=6, checks=True, strategy=strategy)
    stack = deployed(config)
    before = set(stack.world.pods)
    error = stack.up(config.but(price=2), process=stack.process(on_sleep=spoil)).error
    assert "'out of stock', in pod shop-" in error
    assert " of group " in error


def test_many_pods_are_sampled_by_group():
    pods = [Pod(str(n), {names.GROUP_LABEL: group}) for n, group in enumerate(["a"] * 50 + ["b"])]
    assert Counter(pod.group for pod in sample(pods)) == {"a": 4, "b": 1}
    assert sample(pods[:12]) == pods[:12]


def test_the_switch_waits_for_haproxy_to_learn_of_the_replicas():
    stack = deployed(Config())
    old, reloads_at = stack.world.serving(), stack.world.now + READY_TIMEOUT - 1
    stack.world.haproxy_reloads_at = reloads_at

    def look(process):
        assert process.world.serving() == old or process.world.now >= reloads_at

    assert stack.up(Config(price=2), process=stack.process(on_write=look)).ok
    assert stack.world.serving() != old


def test_a_haproxy_that_never_learns_of_the_replicas_fails_the_gate():
    stack = deployed(Config())
    stack.world.haproxy_reloads_at = float("inf")
    error = stack.up(Config(price=2)).error
    assert "failed the gate, and got no traffic" in error
    assert "has no replica of application fruit yet" in error


def test_a_release_whose_traffic_cannot_be_seen_gets_none():
    stack = deployed(Config())
    stack.world.unseen_ports = (8000,)
    error = stack.up(Config(price=2)).error
    assert "failed the gate, and got no traffic" in error
    assert "the requests on port 8000 of pod" in error
