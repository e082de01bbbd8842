import pytest

from rayservice.model.errors import Cancelled
from rayservice.rollout.lease import LAPSE
from rayservice.state.errors import PodUnreachable
from rayservice.state.observations import Answer
from rayservice.state.reasons import Reason
from tests.unit.rollout.configs import Config
from tests.unit.rollout.engine import deployed
from tests.unit.rollout.failsafes import run_failsafes
from tests.unit.rollout.histories import told
from tests.unit.rollout.process import Faults, Killed
from tests.unit.rollout.rest import assert_converges, assert_serves

OLD = Config(failsafe=True)
ROLLING = OLD.but(strategy="rolling", workers=2, replicas=4)
RECREATE = OLD.but(strategy="recreate")
UPDATES = {
    "blue-green": (OLD, OLD.but(price=2, overlap=1)),
    "bad in the gate": (OLD, OLD.but(flaw="image")),
    "bad in the bake": (OLD, OLD.but(flaw="errors")),
    "canary": (OLD, OLD.but(price=2, canary=("20%", "50%"))),
    "bad in the canary": (OLD, OLD.but(flaw="errors", canary=("20%",))),
    "rolling": (ROLLING, ROLLING.but(price=2)),
    "rolling, bad halfway": (ROLLING, ROLLING.but(flaw="second")),
    "recreate": (RECREATE, RECREATE.but(price=2)),
    "recreate, bad in the gate": (RECREATE, RECREATE.but(flaw="constructor")),
    "in place": (OLD.but(in_place=True), OLD.but(in_place=True, price=2)),
}


def last_attempt(stack):
    return stack.world.archive.history().attempts[-1]


def assert_alone(stack, config):
    world = stack.world
    world.advance(5)
    (generation,) = {pod.generation for pod in world.pods.values()}
    assert_serves(world, generation, config)
    assert (world.record().phase, world.record().runner, world.failsafes) == ("settled", "", {})


def ending_in(stack, config, phase, error=Killed):
    def end(process):
        if process.world.record().phase == phase:
            raise error("Cancelled.")

    return stack.up(config, process=stack.process(suspending=config.strategy == "recreate", on_sleep=end))


@pytest.mark.parametrize(("old", "new"), UPDATES.values(), ids=UPDATES)
def test_after_a_kill_at_any_write_of_the_update_a_good_release_serves_alone_and_a_bad_one_is_gone(old, new):
    start = deployed(old, request_seconds=2)
    writes = start.copy().up(new).process.writes
    begun = [at for at, what in enumerate(writes) if what.startswith("record ") and what != "record settled"]
    for at in range(begun[0] + 1, begun[-1] + 2, 1 if len(writes) < 100 else 3):
        stack = start.copy()
        assert stack.up(new, Faults(kill_at=at)).killed
        with told([f"a kill before write {at}, {writes[at]}"]):
            run_failsafes(stack)
            assert_alone(stack, old if new.flaw else new)
            assert bool(last_attempt(stack).failure) == bool(new.flaw)
            if not at % 10:
                assert_converges(stack, old if new.flaw else new)


def test_it_runs_the_serving_image_only_for_an_update_and_only_waits_while_the_deployer_lives():
    stack, images, gaps, last = deployed(OLD), set(), [], {}

    def look(process):
        world = process.world
        images.update(world.failsafes.values())
        version = world.objects["ConfigMap", "shop-rayservice"].version
        gaps.append(world.now - last.setdefault(version, world.now))

    assert stack.up(OLD.but(build=2, bake=90), process=stack.process(on_sleep=look)).ok
    assert (images, stack.world.failsafes) == ({OLD.image}, {})
    assert max(gaps) < LAPSE / 2
    images.clear()
    assert stack.up(OLD.but(build=2, bake=91), process=stack.process(on_write=look)).ok
    assert not images


def test_it_takes_over_within_30_seconds_and_the_next_run_says_what_it_did():
    stack, new = deployed(OLD), OLD.but(flaw="errors")
    assert ending_in(stack, new, "baking").killed
    killed, process = stack.world.now, run_failsafes(stack)
    assert last_attempt(stack).spans[-3].began - killed <= 30
    assert "FailsafeTookOver" in process.events
    assert stack.world.archive.evidence(last_attempt(stack).number)
    (warning,) = stack.up(OLD).process.warnings
    assert "in the phase baking, and went back: ErrorRate" in warning
    assert_converges(stack, OLD)


@pytest.mark.parametrize(
    ("old", "phase", "goes_back"),
    [
        *((OLD.but(canary=("50%",)), phase, True) for phase in ("gating", "canary", "baking")),
        (ROLLING, "rolling", True),
        (RECREATE, "gating", True),
        (OLD.but(in_place=True), "adjusting", True),
        (OLD, "draining", False),
    ],
)
def test_after_ctrl_c_it_goes_back_at_once_unless_the_bake_has_passed(old, phase, goes_back):
    stack, new = deployed(old, request_seconds=2), old.but(price=2)
    assert ("The failsafe now goes back" in ending_in(stack, new, phase, Cancelled).error) == goes_back
    cancelled = stack.world.now
    run_failsafes(stack, Faults(kill_at=1))  # Its next pod must not forget that the update was cancelled.
    assert stack.world.now == cancelled
    run_failsafes(stack)
    assert_alone(stack, old if goes_back else new)
    assert (last_attempt(stack).failure.reason == Reason.CANCELLED) if goes_back else last_attempt(stack).has_passed


def cancelled_at(stack, config, words):
    def cancel(process):
        if words in process.shown:
            raise Cancelled("Cancelled.")

    return stack.up(config, process=stack.process(on_sleep=cancel)).error


def test_ctrl_c_before_a_new_run_has_the_lease_reaches_the_failsafe_that_leads_and_leaves_no_other():
    stack, new = deployed(OLD), OLD.but(price=2)
    ending_in(stack, new, "gating")
    run_failsafes(stack, Faults(kill_at=25))
    assert "The failsafe now goes back" in cancelled_at(stack, new, "starting the failsafe")
    assert len(stack.world.failsafes) == 1
    run_failsafes(stack)
    assert_alone(stack, OLD)


def test_ctrl_c_undoes_no_change_in_place_that_has_passed_its_bake():
    old = OLD.but(in_place=True, workers=2, replicas=5)
    stack, new = deployed(old, request_seconds=5), old.but(price=2, workers=1, replicas=1, bake=0)
    assert "past undoing" in cancelled_at(stack, new, "draining")
    run_failsafes(stack)
    assert_alone(stack, new)


def test_ctrl_c_keeps_a_standby_that_has_not_taken_over():
    old = OLD.but(standby=OLD.but(price=2))
    stack = deployed(old)
    pods = list(stack.world.pods)
    ending_in(stack, OLD.but(price=2, standby=OLD, canary=("50%",)), "canary", Cancelled)
    run_failsafes(stack)
    assert_converges(stack, old)
    assert list(stack.world.pods) == pods


def test_ctrl_c_while_images_are_pulled_leaves_no_pod_that_pulls():
    stack = deployed(RECREATE)
    ending_in(stack, RECREATE.but(build=2), "pulling", Cancelled)
    run_failsafes(stack)
    assert not [name for _, name in stack.world.objects if "-pull-" in name]


def test_a_deployer_that_was_frozen_changes_nothing_more_and_leaves_the_failsafe_be():
    stack, new, frozen = deployed(OLD), OLD.but(price=2), []

    def freeze(process):
        if process.world.record().phase == "baking" and not frozen:
            frozen.append(run_failsafes(stack, Faults(kill_at=30)))

    assert "its failsafe has taken over" in stack.up(new, process=stack.process(on_sleep=freeze)).error
    run_failsafes(stack)
    assert_alone(stack, new)


@pytest.mark.parametrize("failsafe", [True, False])
def test_a_new_run_takes_the_lease_back_and_removes_the_failsafe(failsafe):
    stack, new = deployed(OLD), OLD.but(price=2)
    ending_in(stack, new, "gating")
    run_failsafes(stack, Faults(kill_at=25))
    assert "This run goes on from there" in stack.up(new.but(failsafe=failsafe)).process.warnings[0]
    assert_alone(stack, new)


def test_a_check_that_it_cannot_make_is_no_pass():
    def out_of_reach(_):
        raise PodUnreachable("no route to host")

    stack, new = deployed(OLD), OLD.but(price=2, url="https://shop.example.com/")
    stack.world.load_balancer = lambda _: Answer(200, "price")
    assert ending_in(stack, new, "baking").killed
    stack.world.load_balancer = out_of_reach
    run_failsafes(stack)
    assert_alone(stack, OLD)
    assert last_attempt(stack).failure.reason == Reason.CHECK_UNANSWERED
