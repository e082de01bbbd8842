import random
from fractions import Fraction

import pytest

from rayservice.model.units import surge_of
from rayservice.state.sizes import next_fraction, part_of
from tests.unit.rollout.configs import Config
from tests.unit.rollout.engine import deployed
from tests.unit.rollout.process import Faults
from tests.unit.rollout.rest import assert_at_rest, assert_serves
from tests.unit.rollout.world import target_in

ROLLING = Config(strategy="rolling", workers=4, replicas=8)
RECREATE = Config(strategy="recreate", workers=2)
SCALED = Config(workers=0, max_workers=4, replicas=0, max_replicas=8)


def watched(stack, config):
    """Runs `pulumi up`. Also returns, for each wait, every generation's workers and the generations that serve."""
    seen = []

    def note(process):
        workers = [pod.generation for pod in stack.world.pods.values() if pod.group == "cpu"]
        seen.append(({name: workers.count(name) for name in workers}, stack.world.serving()))

    process = stack.process(suspending=config.strategy == "recreate", on_sleep=note)
    return stack.up(config, process=process), seen


def peak(seen):
    return max(sum(workers.values()) for workers, _ in seen)


def test_steps_end_and_keep_within_the_surge():
    dice = random.Random(1)
    for _ in range(500):
        old, new = ({group: dice.randint(0, 12) for group in "abc"} for _ in range(2))
        surge, fraction = dice.choice(("1", "2", "10%", "25%", "100%")), Fraction(0)
        while fraction < 1:
            left = part_of(old, 1 - fraction)
            before, fraction = fraction, next_fraction(new, fraction, old, left, surge)
            assert fraction > before
            for group, size in part_of(new, fraction).items():
                usual = max(old[group], new[group])
                assert size + left[group] <= usual + surge_of(surge, usual)


@pytest.mark.parametrize(("surge", "max_workers"), [(1, 5), (2, 6), ("25%", 5), ("60%", 7), ("100%", 8)])
def test_rolling_never_has_more_workers_than_the_surge_allows(surge, max_workers):
    stack, new = deployed(ROLLING, request_seconds=3), ROLLING.but(price=2, max_surge=surge)
    outcome, seen = watched(stack, new)
    assert outcome.ok
    assert peak(seen) == max_workers
    assert any(len(serving) == 2 for _, serving in seen) == (max_workers < 8)
    assert_at_rest(stack, new)


def test_while_rolling_the_endpoints_are_workers_and_the_capacity_is_never_short():
    stack = deployed(ROLLING)
    world, capacities = stack.world, []

    def note(process):
        behind = world.behind(world.serve_services()[0])
        if world.record().phase == "rolling" and len(world.serving()) == 2:
            assert {pod.group for pod in behind} == {"cpu"}
        capacities.append(sum(target_in(world.head(name).live) for name in world.serving()))

    assert stack.up(ROLLING.but(price=2), process=stack.process(on_sleep=note)).ok
    assert min(capacities) == 8


@pytest.mark.parametrize(("flaw", "in_steps"), [("second", True), ("errors", False), ("unhealthy", False)])
def test_a_failed_step_is_undone(flaw, in_steps):
    stack = deployed(ROLLING)
    (old,) = stack.world.serving()
    outcome, seen = watched(stack, ROLLING.but(flaw=flaw, keep_failed=True))
    assert "failed a step of the rolling update, and its traffic was put back" in outcome.error
    assert peak(seen) == 5
    assert ("Rolling" in outcome.process.events[outcome.process.events.index("StepFailed") :]) == in_steps
    assert_serves(stack.world, old, ROLLING)


def test_rolling_refuses_a_first_step_that_cannot_hold_the_replicas():
    outcome = deployed(ROLLING).up(ROLLING.but(price=2, flaw="size"))
    assert "got no traffic" in outcome.error
    assert "Raise rollout.maxSurge" in outcome.error


@pytest.mark.parametrize("flaw", [None, "constructor", "unschedulable", "errors"])
def test_recreate_never_runs_two_generations(flaw):
    stack = deployed(RECREATE, request_seconds=3)
    (old,), new = stack.world.serving(), RECREATE.but(price=2, flaw=flaw, keep_failed=True)
    assert stack.preview(new).has_downtime
    assert not stack.preview(RECREATE.but(workers=3)).has_downtime
    outcome, seen = watched(stack, new)
    assert peak(seen) == 2
    assert outcome.ok == (flaw is None)
    assert_at_rest(stack, new) if outcome.ok else assert_serves(stack.world, old, RECREATE)


def at_its_peak(config):
    stack = deployed(config)
    (generation,) = stack.world.serving()
    stack.world.objects["Deployment", f"{generation}-worker-cpu"].replicas = 3
    stack.world.head(generation).demand = 6
    stack.world.reconcile()
    for _ in range(3):
        stack.world.advance(1)
    return stack


def test_what_the_scaler_did_is_no_drift_and_new_bounds_keep_it():
    stack = at_its_peak(SCALED)
    assert stack.preview(SCALED).drift == ()
    pods = list(stack.world.pods)
    assert stack.up(SCALED.but(workers=1, max_workers=5)).ok
    assert list(stack.world.pods) == pods
    assert [item.bounds for item in stack.world.deployments()] == [None, (1, 5)]


@pytest.mark.parametrize("strategy", ["blue-green", "rolling", "recreate"])
@pytest.mark.parametrize(("max_workers", "max_replicas", "size"), [(4, 8, (3, 6)), (2, 4, (2, 4))])
def test_an_update_starts_at_the_live_size_and_then_gets_its_bounds(strategy, max_workers, max_replicas, size):
    stack = at_its_peak(SCALED)
    new = SCALED.but(price=2, strategy=strategy, max_workers=max_workers, max_replicas=max_replicas)
    assert size_in_the_bake(stack, new) == {size}
    (generation,) = stack.world.serving()
    assert stack.world.objects["Deployment", f"{generation}-worker-cpu"].bounds == (0, max_workers)
    assert_at_rest(stack, new)


@pytest.mark.parametrize(("workers", "replicas"), [(6, 12), (4, 6), (2, 4)])
def test_a_rolling_update_that_is_resumed_at_another_size_ends_at_that_size(workers, replicas):
    stack, new = deployed(ROLLING), ROLLING.but(price=2)
    stack.kill_before("select shop-serve-svc", new)
    assert stack.up(new.but(workers=workers, replicas=replicas)).ok
    assert_at_rest(stack, new.but(workers=workers, replicas=replicas))


def size_in_the_bake(stack, config, meanwhile=lambda: None):
    generation, sizes = stack.preview(config).plan.generation, set()

    def note(process):
        meanwhile()
        if stack.world.record().phase == "baking":
            sizes.add((len(stack.world.nodes(generation)) - 1, target_in(stack.world.head(generation).live)))

    assert stack.up(config, process=stack.process(suspending=config.strategy == "recreate", on_sleep=note)).ok
    return sizes


@pytest.mark.parametrize("strategy", ["blue-green", "rolling"])
def test_growth_during_the_gate_is_followed(strategy):
    stack = at_its_peak(SCALED)
    (old,) = stack.world.serving()

    def grow():
        if stack.world.head(old) and stack.world.head(old).demand == 6:
            stack.world.objects["Deployment", f"{old}-worker-cpu"].replicas, stack.world.head(old).demand = 4, 8
            stack.world.reconcile()

    assert size_in_the_bake(stack, SCALED.but(price=2, strategy=strategy), grow) == {(4, 8)}


def test_a_deployment_that_begins_to_autoscale_starts_at_its_fixed_size():
    fixed = Config(workers=3, replicas=6)
    assert size_in_the_bake(deployed(fixed), fixed.but(replicas=0, max_replicas=8)) == {(3, 6)}


def test_an_interrupted_recreation_says_that_the_service_is_down():
    stack, new = deployed(RECREATE), RECREATE.but(price=2)
    at = stack.copy().up(new).process.writes.index("apply")
    assert "The service is down" in stack.up(new, Faults(outage_at=at)).error
