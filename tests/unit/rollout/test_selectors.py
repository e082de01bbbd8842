"""No two Services share a selector. The promise checks that after every write; these cases come closest."""

import pytest

from rayservice.health.drift import DriftReason
from rayservice.rollout.steps.selectors import set_serve_selector
from rayservice.state import names
from rayservice.state.observations import Endpoint, Pod
from tests.unit.released.test_phases import CASES, stack_of
from tests.unit.rollout.configs import Config
from tests.unit.rollout.engine import deployed
from tests.unit.rollout.promise import shared_selectors
from tests.unit.rollout.rest import assert_converges

SERVE = ("Service", "shop-serve-svc")


def test_the_promise_refuses_an_equal_selector_and_allows_a_longer_one():
    stack = deployed(Config())
    serve, head, process = stack.world.objects[SERVE], stack.world.objects["Service", "shop-head-svc"], stack.process()
    process.write("longer", lambda: vars(head).update(selector={**serve.selector, "tier": "web"}))
    with pytest.raises(AssertionError, match="have the same selector"):
        process.write("equal", lambda: vars(head).update(selector=dict(serve.selector)))


@pytest.mark.parametrize("overlap", [0, 3])
@pytest.mark.parametrize("exclude_head", [False, True])
def test_a_swap_that_also_renames_the_service(overlap, exclude_head):
    blue = Config(overlap=overlap, exclude_head=exclude_head)
    green = blue.but(build=2)
    stack = deployed(blue.but(standby=green))
    pods = set(stack.world.pods)
    assert_converges(stack, green.but(standby=blue, service_name="shop-front"))
    assert_converges(stack, blue.but(standby=green))
    assert set(stack.world.pods) == pods


def test_a_label_that_a_group_with_no_pods_lacks_is_not_selected_by():
    old = Config(workers=0)
    stack = deployed(old)
    for item in stack.world.deployments():
        if not item.replicas:
            item.labels["app.kubernetes.io/name"] = "mine"
    for name in ("shop-front", "shop-back"):
        stack.kill_before("delete", old.but(service_name=name))
    selectors = [item.selector for item in stack.world.serve_services()]
    assert len(selectors) == 3
    assert all(selector.items() <= item.labels.items() for selector in selectors for item in stack.world.deployments())


@pytest.mark.parametrize("more", [{}, {"pod-template-hash": "1"}])
def test_an_adopted_service_gets_its_own_selector_back_after_the_trial(more, monkeypatch):
    stack, adopted = deployed(Config()), {"app": "old"}
    plan, run = stack.preview(Config()).plan, stack.process(suspending=True).new_run()
    run.writer.acquire()
    foreign, ours = Pod(name="old", labels=adopted | more, ready=True), run.cluster.pods
    monkeypatch.setattr(
        run.cluster, "pods", lambda selector: [foreign] if foreign.matches(selector) else ours(selector)
    )
    monkeypatch.setattr(run.cluster, "endpoints", lambda name: [Endpoint("old", True)])
    set_serve_selector(run, plan, adopted)
    assert stack.world.objects[SERVE].selector == adopted
    assert not shared_selectors(stack.world)


def test_a_label_of_another_service_is_drift():
    stack = deployed(Config())
    stack.world.objects[SERVE].selector[names.SERVICE_LABEL] = "other"
    assert DriftReason.ROUTING in [item.reason for item in stack.preview(Config()).drift]
    assert_converges(stack, Config())


def test_what_063d03c_left_stays_until_the_next_generation():
    stack, config = stack_of(CASES["settled"]), Config(**CASES["settled"]["new"])
    left = shared_selectors(stack.world)
    assert left
    assert not [write for write in stack.up(config).process.writes if write.startswith("select")]
    assert shared_selectors(stack.world) == left
    assert_converges(stack, config.but(build=9))
    assert not shared_selectors(stack.world)


@pytest.mark.parametrize("strategy", ["blue-green", "rolling", "recreate"])
@pytest.mark.parametrize("overlap", [0, 3])
def test_a_failed_update_goes_back_to_a_generation_of_063d03c(strategy, overlap):
    stack, config = stack_of(CASES["settled"]), Config(**CASES["settled"]["new"])
    before, left = stack.world.serving(), shared_selectors(stack.world)
    assert not stack.up(config.but(build=9, flaw="errors", overlap=overlap, strategy=strategy)).ok
    assert stack.world.serving() == before
    assert shared_selectors(stack.world) <= left
