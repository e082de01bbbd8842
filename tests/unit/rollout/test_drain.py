import pytest

from tests.unit.rollout.configs import MIN_DRAIN, Config
from tests.unit.rollout.engine import deployed
from tests.unit.rollout.process import Faults
from tests.unit.rollout.rest import assert_at_rest

OLD = Config(bake=0)
NEW = OLD.but(price=2)


@pytest.mark.parametrize("request_seconds", [0, 90])
def test_it_ends_when_the_last_request_does(request_seconds):
    stack = deployed(OLD, request_seconds=request_seconds)
    pod = next(iter(stack.world.pods.values()))
    outcome = stack.up(NEW)
    assert outcome.ok
    assert outcome.process.warnings == []
    assert 0 <= stack.world.now - pod.last_listed - max(request_seconds, MIN_DRAIN) <= 2


def test_a_timeout_says_what_was_cut_and_the_update_goes_on():
    stack = deployed(OLD, request_seconds=500)
    (old,), pods = stack.world.serving(), list(stack.world.pods)
    process = stack.process()
    process.promise.cuts_allowed = True
    assert stack.up(NEW.but(drain_timeout=60), process=process).ok
    assert [warning.splitlines() for warning in process.warnings] == [
        [
            f"{old} was not quiet within rollout.drainTimeout (1m); cut 2 requests",
            *(f"  POST '/chat' in pod {pod}" for pod in pods),
        ]
    ]
    assert "DrainTimedOut" in process.events
    assert_at_rest(stack, NEW)


def test_a_pod_that_gives_no_count_is_not_taken_for_quiet():
    def lose_port_forwards(process):
        if "Draining" in process.events:
            process.faults = Faults(drops=1)

    stack = deployed(OLD)
    process = stack.process(on_sleep=lose_port_forwards)
    process.promise.cuts_allowed = True
    assert stack.up(NEW.but(drain_timeout=30), process=process).ok
    assert "gave no count" in process.warnings[0]


def test_min_drain_counts_from_the_last_time_that_a_generation_left():
    stack, bad = deployed(OLD, endpoints_lag=False), Config(flaw="errors")
    stack.kill_before("select shop-serve-svc", bad, nth=1)
    outcome = stack.up(bad)
    assert outcome.process.events.count("RolledBack") == 2
    assert "failed the bake" in outcome.error


def test_the_selector_waits_for_an_endpoints_controller_that_is_behind():
    stack = deployed(OLD)
    pod = next(iter(stack.world.pods.values()))
    stack.world.behind_until = stack.world.now + 100
    assert stack.up(NEW).ok
    assert pod.last_listed >= stack.world.behind_until
