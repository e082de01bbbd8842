"""A run that finds what another has left, or is still doing."""

import pytest

from rayservice.state.record import Phase
from tests.unit.rollout import drift
from tests.unit.rollout.configs import Config
from tests.unit.rollout.engine import deployed
from tests.unit.rollout.rest import assert_converges, assert_serves

OLD, NEW = Config(), Config(price=2)


def lose_pods(world, generation):
    for deployment in world.deployments(generation):
        deployment.replicas = 0
    drift.take_effect(world)


@pytest.mark.parametrize("event", ["Starting", "Switched", "Draining"])
def test_a_run_that_has_been_taken_over_moves_no_traffic_and_stops_no_pod(event):
    stack, taken_at = deployed(OLD, request_seconds=10), []

    def take_over(process):
        if event in process.events and not taken_at:
            stack.process().new_run().writer.acquire()
            taken_at.append(len(process.writes))

    outcome = stack.up(NEW, process=stack.process(on_sleep=take_over))
    assert "Another `pulumi up` has taken over this service" in outcome.error
    assert not [write for write in outcome.process.writes[taken_at[0] :] if write.startswith(("sel", "sca", "rec"))]
    assert_converges(stack, NEW)


def test_a_revert_in_the_bake_goes_back_to_the_same_pods():
    stack = deployed(OLD)
    pods = list(stack.world.pods)
    stack.kill_before("close", NEW)
    assert_converges(stack, OLD)
    assert list(stack.world.pods) == pods


def test_a_switch_is_not_finished_towards_a_generation_that_has_lost_its_pods():
    stack = deployed(OLD)
    stack.kill_before("select", NEW)
    lose_pods(stack.world, stack.world.record().active)
    assert_converges(stack, NEW)


def test_a_return_is_not_finished_towards_a_generation_that_has_lost_its_pods():
    stack = deployed(OLD)
    stack.kill_before("select shop-serve-svc", OLD.but(flaw="errors"), nth=1)
    assert stack.world.record().phase == Phase.RETURNING
    lose_pods(stack.world, stack.world.record().active)
    assert_converges(stack, NEW)


def test_a_suspend_that_has_begun_finishes_before_a_resume():
    stack = deployed(OLD)
    (old,) = stack.world.serving()
    stack.kill_before("select", OLD.but(suspend=True))
    events = stack.up(OLD).process.events
    assert events.index("Suspended") < events.index("Starting") < events.index("GatePassed")
    assert stack.world.serving() not in (set(), {old})


def test_a_record_lost_in_an_overlap_costs_no_request():
    stack = deployed(OLD)
    stack.kill_before("select shop-serve-svc", NEW.but(overlap=5), nth=1)
    drift.empty_record(stack.world, None)
    assert_converges(stack, NEW)


def test_a_record_lost_before_a_change_of_the_services_name_costs_no_request():
    stack = deployed(OLD)
    drift.empty_record(stack.world, None)
    assert_converges(stack, OLD.but(service_name="shop-front"))


def test_a_change_in_place_that_was_cut_short_is_undone_before_a_new_generation_is_tried():
    stack = deployed(OLD)
    (old,) = stack.world.serving()
    stack.kill_before("apply", OLD.but(in_place=True, flaw="answer"), nth=-1)
    stack.world.apply(stack.world.head(old), OLD.but(flaw="answer").serve)
    assert "failed the gate" in stack.up(OLD.but(flaw="image")).error
    assert_serves(stack.world, old, OLD)


def test_a_generation_that_was_stopped_or_deleted_is_never_started_again():
    stack = deployed(OLD)
    (old,) = stack.world.serving()
    stopped = stack.copy()
    stopped.kill_before("finish", NEW)
    assert_converges(stack, NEW)
    assert old not in (stopped.preview(OLD).plan.generation, stack.preview(OLD).plan.generation)
