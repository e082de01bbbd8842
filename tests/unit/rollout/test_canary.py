from fractions import Fraction

import pytest

from rayservice.planner.review import review
from rayservice.planner.summary import summary
from rayservice.rollout.steps.forwarding import LAPSE
from rayservice.state.canary import fraction_for
from rayservice.state.observations import Reading, Window
from rayservice.state.sizes import Size
from tests.unit.rollout import fakes, splits
from tests.unit.rollout.configs import MIN_DRAIN, Config, service_of
from tests.unit.rollout.engine import deployed
from tests.unit.rollout.process import Faults, Killed
from tests.unit.rollout.rest import assert_at_rest, assert_converges, assert_serves
from tests.unit.rollout.world import target_in

OLD = Config(canary=("10%", "50%"), workers=4, replicas=8, analysis=True)
NEW = OLD.but(price=2)


def watched(stack, config):
    """Returns the outcome, and each weight that was in force with the sizes of the new and the old side then."""
    (old,), seen = stack.world.serving(), []

    def look(process):
        world = process.world
        for kind, weight, pods in splits.in_force(world, world.head(old)) if world.head(old) else ():
            heads = [world.head(name) for name in (pods[0].generation, old)]
            sizes = [(len(world.nodes(head.generation)) - 1, target_in(head.live, head.demand)) for head in heads]
            if kind == "step" and weight not in [item[0] for item in seen]:
                seen.append((weight, *sizes))

    return stack.up(config, process=stack.process(on_sleep=look)), seen


def last_attempt(stack):
    return stack.world.archive.history().attempts[-1]


def previewed(stack, config):
    found = stack.preview(config)
    return summary(service_of(config), found, review(None, service_of(config), found, None), False, True)


def test_each_step_has_its_weight_and_the_size_for_it_and_the_old_side_keeps_its_own():
    stack = deployed(OLD, request_seconds=2)
    assert "Canary:   10% for 3s, then 50% for 3s" in previewed(stack, NEW)
    outcome, seen = watched(stack, NEW)
    assert (outcome.error, outcome.process.warnings) == (None, [])
    assert seen == [(0.1, (1, 1), (4, 8)), (0.5, (2, 4), (4, 8))]
    assert_at_rest(stack, NEW)
    compared = last_attempt(stack).comparisons
    assert [(item.phase, item.weight) for item in compared] == [("canary", "10%"), ("canary", "50%"), ("baking", None)]
    assert all(item.new.requests >= 20 and item.old.requests and item.new.latency for item in compared)


def test_a_rolling_update_has_only_the_surge_for_its_steps():
    old = OLD.but(strategy="rolling")
    stack = deployed(old)
    outcome, seen = watched(stack, old.but(price=2))
    assert seen == [(0.1, (1, 2), (4, 8)), (0.25, (1, 2), (4, 8))]
    assert "has room for 25% of the requests" in outcome.process.warnings[0]
    assert_at_rest(stack, old.but(price=2))


def test_an_old_side_that_autoscales_is_kept_from_shrinking_until_the_update_has_failed():
    old = OLD.but(replicas=0, max_replicas=8, workers=1, max_workers=4)
    stack = deployed(old)
    (name,) = stack.world.serving()
    head = stack.world.head(name)
    head.demand, stack.world.deployments(name)[1].replicas = 4, 3
    stack.world.reconcile()
    stack.world.advance(2)
    held = []

    def fall(process):
        if splits.targets(process.world):
            head.demand = 1
            held.append((target_in(head.live, head.demand), process.world.deployments(name)[1].bounds))

    assert "failed the canary" in stack.up(old.but(flaw="slow"), process=stack.process(on_sleep=fall)).error
    assert set(held) == {(4, (3, 4))}
    assert (head.live, stack.world.deployments(name)[1].bounds) == (old.serve, (1, 4))


@pytest.mark.parametrize("strategy", ["blue-green", "rolling"])
@pytest.mark.parametrize(
    ("flaw", "cause"), [("errors", "requests failed"), ("slow", "too slow"), ("unhealthy", "the database is gone")]
)
def test_a_bad_release_stops_at_the_first_step_and_the_weight_is_0_before_anything_else(flaw, cause, strategy):
    old = OLD.but(strategy=strategy)
    stack = deployed(old, request_seconds=2)
    (name,), pods = stack.world.serving(), list(stack.world.pods)
    outcome, seen = watched(stack, old.but(flaw=flaw))
    assert "failed the canary" in outcome.error
    assert cause in outcome.error
    assert [weight for weight, *_ in seen] == [0.1]
    writes = outcome.process.writes
    assert (
        writes[next(at for at, what in enumerate(writes) if what.startswith(("record ret", "record roll"))) - 1]
        == "split"
    )
    assert list(stack.world.pods) == pods
    assert_serves(stack.world, name, old)


@pytest.mark.parametrize("changes", [{"canary": ()}, {"canary": (), "strategy": "rolling"}, {"in_place": True}])
def test_the_analysis_runs_in_every_phase_that_has_traffic(changes):
    stack = deployed(OLD.but(**changes))
    assert "too slow for rollout.analysis.latency" in stack.up(OLD.but(**changes, flaw="slow")).error


def test_too_little_traffic_is_said_and_fails_but_not_without_a_canary_or_an_analysis():
    stack, shown = deployed(OLD), set()
    stack.world.requests_per_tick = 0
    process = stack.process(on_sleep=lambda process: shown.add(process.shown))
    assert "within rollout.readyTimeout (12s): only 0 of 20 requests" in stack.up(NEW, process=process).error
    assert any("waiting, since only 0 of 20 requests have come" in text for text in shown)
    assert "failed the bake" in stack.up(NEW.but(canary=())).error
    assert stack.up(NEW.but(canary=(), analysis=False)).ok


@pytest.mark.parametrize(
    ("readings", "error"),
    [
        ([Reading((0.0, 0.5))], None),
        ([Reading((2.0,)), Reading((2.0,)), Reading((0.0,))], None),
        ([Reading(trouble="its result is empty"), Reading((0.0,))], None),
        ([Reading((0.0, 2.0))], "query refusals is 2; its max is 1"),
        ([Reading(trouble="its result is empty")], "query refusals has no answer: its result is empty"),
        ([Reading(trouble="parse error", is_invalid=True)], "Prometheus rejects query refusals: parse error"),
    ],
)
def test_queries(readings, error):
    stack = deployed(OLD)
    stack.world.readings = readings
    outcome = stack.up(NEW.but(query="refused{cluster='{{generation}}'}"))
    assert outcome.ok if error is None else error in outcome.error
    assert set(stack.world.queries) == {f"refused{{cluster='{last_attempt(stack).generation}'}}"}


@pytest.mark.parametrize(("can_split", "why"), [(None, "an earlier release"), (False, "HAProxy")])
def test_a_generation_that_cannot_split_is_named_and_the_update_goes_on_without_steps(can_split, why):
    stack = deployed(OLD)
    stack.world.can_split = can_split
    assert why in previewed(stack, NEW)
    assert "takes the traffic at once" in previewed(stack, NEW)
    assert "gets no traffic" in previewed(stack, OLD.but(standby=NEW, traffic="10%"))
    outcome, seen = watched(stack, NEW)
    assert (seen, "CanarySkipped" in outcome.process.events) == ([], True)
    assert why in outcome.process.warnings[0]
    assert_at_rest(stack, NEW)
    assert why in stack.up(NEW.but(standby=OLD, traffic="10%")).process.warnings[0]


def test_proxies_that_do_not_reach_the_canary_fail_the_update():
    stack = deployed(OLD)
    stack.world.can_forward = False
    assert "forwards requests to it" in stack.up(NEW).error


def test_a_killed_deployer_leaves_a_weight_that_lapses_and_the_next_run_goes_on_from_that_step():
    stack = deployed(OLD)

    def kill(process):
        if "(step 2 of 2)" in process.shown:
            raise Killed

    assert stack.up(NEW, process=stack.process(on_sleep=kill)).killed
    assert (stack.world.record().update.canary_weight, len(splits.targets(stack.world))) == ("50%", 1)
    stack.world.advance(LAPSE)
    assert not splits.targets(stack.world)
    assert [weight for weight, *_ in watched(stack.copy(), NEW.but(canary=("5%",)))[1]] == [0.05]
    _, seen = watched(stack, NEW)
    assert [weight for weight, *_ in seen] == [0.5]
    assert_at_rest(stack, NEW)


def test_a_replacement_of_the_same_release_waits_for_no_step_and_no_traffic():
    stack = deployed(OLD)
    stack.world.requests_per_tick = 0
    stack.world.deployments()[1].image = "edited"
    outcome, seen = watched(stack, OLD)
    assert (outcome.error, seen) == (None, [])


def test_the_standbys_traffic_starts_no_pod_outlasts_an_update_and_ends_with_it():
    held = Config(standby=Config(price=2), traffic="10%")
    stack = deployed(held)
    standby, pods, gaps = stack.world.record().standby, list(stack.world.pods), []
    assert_converges(stack, held.but(traffic="20%"))
    assert list(stack.world.pods) == pods
    process = stack.process(on_sleep=lambda process: gaps.append(standby not in splits.targets(process.world)))
    assert stack.up(held.but(price=3), process=process).ok
    assert not any(gaps)
    assert_converges(stack, held.but(price=3, traffic=None))
    assert not splits.targets(stack.world)


def test_a_promotion_goes_on_from_the_standbys_weight_and_a_swap_back_takes_no_step():
    stack = deployed(OLD.but(standby=NEW, traffic="25%"))
    assert [item[:2] for item in watched(stack, NEW.but(standby=OLD))[1]] == [(0.5, (4, 8))]
    stack.world.requests_per_tick = 0
    assert watched(stack, OLD.but(standby=NEW))[1] == []
    assert_at_rest(stack, OLD.but(standby=NEW))


def test_after_a_swap_the_split_begins_only_once_the_standbys_service_has_had_time_to_move():
    stack, first_seen = deployed(OLD.but(standby=NEW, traffic="25%")), {}
    (old,), promoted = stack.world.serving(), stack.world.record().standby

    def look(process):
        world = process.world
        if any(pod.generation == old for pod in world.behind(world.objects["Service", "shop-standby-svc"])):
            first_seen.setdefault("moved", world.now)
        if world.runtime(promoted).get("split"):
            first_seen.setdefault("split", world.now)

    assert stack.up(NEW.but(standby=OLD, traffic="25%"), process=stack.process(on_write=look)).ok
    assert first_seen["split"] >= first_seen["moved"] + MIN_DRAIN


def test_a_standby_with_more_than_the_last_step_still_takes_that_step():
    stack = deployed(OLD.but(standby=NEW, traffic="60%"))
    assert "Canary:   60% for 3s" in previewed(stack, NEW)
    assert [weight for weight, *_ in watched(stack, NEW)[1]] == [0.6]


def test_port_forwards_that_fail_for_a_while_fail_no_step():
    stack, began = deployed(OLD), []

    def cut(process):
        began.extend([process.world.now] * ("(step 1 of 2)" in process.shown))
        process.faults = Faults(drops=bool(began) and process.world.now < began[0] + 75)

    assert stack.up(NEW, process=stack.process(on_sleep=cut)).error is None


def test_a_rate_of_failures_above_the_limit_does_not_pass_for_being_uncertain(monkeypatch):
    monkeypatch.setattr(fakes, "_RECENT", Window(60, {"all routes": {"requests": 6}}, {}))
    stack = deployed(OLD)
    stack.world.requests_per_tick = 1
    stack.world.errors_per_answer = 0.25
    assert "rollout.maxErrorRate" in stack.up(NEW.but(canary=(), flaw="errors")).error


@pytest.mark.parametrize("count", [1, 2, 3, 10, 37])
@pytest.mark.parametrize("weight", [1, 5, 14, 34, 50, 99, 100])
def test_every_deployment_gets_the_replicas_that_its_weight_needs_and_no_more(count, weight):
    fraction = fraction_for(f"{weight}%", Size(pods={}, replicas={"app": {"Model": count}}), {"applications": []})
    assert max(1, int(count * fraction + Fraction(1, 2))) == -(-count * weight // 100)
