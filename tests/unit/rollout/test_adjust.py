from dataclasses import replace

import pytest

from rayservice.state.observations import Application
from tests.unit.rollout.configs import Config
from tests.unit.rollout.engine import deployed
from tests.unit.rollout.fakes import FakeRay
from tests.unit.rollout.process import Faults
from tests.unit.rollout.rest import assert_converges, assert_serves
from tests.unit.rollout.world import target_in

IN_PLACE = Config(in_place=True)


def test_no_change_writes_nothing():
    assert deployed(Config()).up(Config()).process.writes == []


@pytest.mark.parametrize("config", [IN_PLACE.but(price=2), Config(workers=2, replicas=5), Config(overlap=9, bake=9)])
def test_a_change_in_place_keeps_every_pod(config):
    stack = deployed(Config())
    pods = set(stack.world.pods)
    assert_converges(stack, config)
    assert pods <= set(stack.world.pods)


@pytest.mark.parametrize("flaw", ["import", "constructor", "size", "answer", "errors", "unhealthy"])
def test_a_bad_change_in_place_is_undone(flaw):
    stack = deployed(IN_PLACE)
    (generation,) = stack.world.serving()
    assert "It has its last good config and sizes back" in stack.up(IN_PLACE.but(flaw=flaw, workers=2)).error
    assert_serves(stack.world, generation, IN_PLACE)


def test_an_application_that_is_removed_in_place_may_go_during_the_bake(monkeypatch):
    stack, serve = deployed(IN_PLACE), FakeRay.serve
    process = stack.process()

    def with_a_removed_application(self, head):
        seen = serve(self, head)
        removed = {} if "baking" in process.shown else {"old": Application("old", "DELETING")}
        return replace(seen, applications={**seen.applications, **removed})

    monkeypatch.setattr(FakeRay, "serve", with_a_removed_application)
    assert stack.up(IN_PLACE.but(price=2), process=process).error is None


def test_replicas_leave_before_workers_do_though_port_forwards_drop():
    start = deployed(Config(workers=2, replicas=5), request_seconds=8)
    (generation,) = start.world.serving()

    def check(process):
        world = process.world
        head = world.head(generation)
        if target_in(head.live) == 5 or world.now < head.stopping_until:
            assert len(world.nodes(generation)) == 3

    for seed in range(10):
        stack = start.copy()
        process = stack.process(Faults(drops=0.15, seed=seed), on_sleep=check)
        assert stack.up(Config(workers=1, replicas=1), process=process).ok


@pytest.mark.parametrize("config", [Config(workers=0), Config(replicas=0)])
def test_the_head_joins_the_service_before_the_last_worker_leaves_it(config):
    assert_converges(deployed(Config(exclude_head=True)), config)
