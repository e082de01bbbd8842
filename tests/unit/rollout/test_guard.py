import pytest

from rayservice.rollout.errors import RolloutError
from rayservice.rollout.guard import finalize
from rayservice.state.errors import ClusterError
from tests.unit.rollout import drift
from tests.unit.rollout.configs import Config
from tests.unit.rollout.engine import deployed
from tests.unit.rollout.process import Killed

OLD, NEW = Config(), Config(price=2)


def assert_refuses(stack, generation, text):
    process = stack.process()
    with pytest.raises(RolloutError, match=text):
        finalize(process.new_run(), generation)
    assert process.writes == []


@pytest.mark.parametrize("change", [None, drift.empty_record, drift.delete_record, drift.edit_selector])
def test_it_refuses_for_the_generation_that_serves(change):
    stack = deployed(OLD)
    (old,) = stack.world.serving()
    if change:
        change(stack.world, lambda choices: choices[0])
    assert_refuses(stack, old, "has the Service's traffic")


def test_it_refuses_for_both_sides_of_an_overlap_with_no_record():
    stack = deployed(OLD)
    stack.kill_before("select shop-serve-svc", NEW.but(overlap=5), nth=1)
    drift.empty_record(stack.world, None)
    first, second = stack.world.serving()
    assert_refuses(stack, first, "has the Service's traffic")
    assert_refuses(stack, second, "has the Service's traffic")


def test_it_refuses_for_what_a_bake_falls_back_to():
    stack = deployed(OLD)
    (old,) = stack.world.serving()
    stack.kill_before("close", NEW)
    assert_refuses(stack, old, "falls back to until its bake ends")


def test_it_fails_closed_when_the_api_is_out_of_reach():
    stack = deployed(OLD)
    process = stack.process()
    process.failing_calls = 1
    with pytest.raises(ClusterError):
        finalize(process.new_run(), *stack.world.serving())
    assert process.writes == []


def test_it_finishes_a_drain_that_was_cut_short():
    stack = deployed(OLD, request_seconds=30)
    (old,) = stack.world.serving()

    def kill_in_the_drain(process):
        if "Draining" in process.events:
            raise Killed

    assert stack.up(NEW, process=stack.process(on_sleep=kill_in_the_drain)).killed
    assert all(map(stack.world.has_clients, stack.world.pods_of(old)))
    finalize(stack.process().new_run(), old)
    assert not stack.world.pods_of(old)
    assert old not in stack.world.record().generations
