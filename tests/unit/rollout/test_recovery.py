from types import SimpleNamespace

import pytest

from rayservice.model.rollout import Recovery
from rayservice.planner.recovery import next_allowed, overdue_for_recovery
from rayservice.state.observations import Container, Pod, Report
from rayservice.state.record import Record, Recoveries
from tests.unit.rollout.configs import Config
from tests.unit.rollout.engine import deployed

HEALING = Config(unhealthy_after=100)


def make_unhealthy(stack, seconds):
    (generation,) = stack.world.serving()
    stack.world.head(generation).unhealthy_for = {"applications": seconds}
    return generation


@pytest.mark.parametrize(("config", "seconds"), [(HEALING, 99), (Config(), 10**6)], ids=["too soon", "not asked for"])
def test_an_unhealthy_generation_is_left_alone(config, seconds):
    stack = deployed(config)
    make_unhealthy(stack, seconds)
    assert stack.up(config).process.writes == []


def test_at_the_threshold_it_is_replaced_through_the_gate_once():
    stack = deployed(HEALING)
    old = make_unhealthy(stack, 100)
    assert stack.preview(HEALING).drift[0].text == f"{old} has been unhealthy for over 1m40s (applications)"
    outcome = stack.up(HEALING)
    assert outcome.process.events[:4] == ["Recovering", "Starting", "GatePassed", "Switched"]
    assert old not in stack.world.generations()
    assert stack.up(HEALING).process.writes == []


def test_the_wait_doubles_while_the_replacements_are_unhealthy_too():
    stack = deployed(HEALING)
    make_unhealthy(stack, 100)
    for wait in (200, 400, 800):
        began = stack.world.now
        assert "Recovering" in stack.up(HEALING).process.events
        make_unhealthy(stack, 100)
        stack.world.advance(began + wait - 1 - stack.world.now)
        assert not stack.preview(HEALING).recovery
        stack.world.advance(1)
        assert stack.preview(HEALING).recovery


def test_a_quiet_day_ends_the_back_off():
    stack = deployed(HEALING)
    for _ in range(2):
        make_unhealthy(stack, 100)
        assert "Recovering" in stack.up(HEALING).process.events
        stack.world.advance(25 * 3600)
    assert stack.world.record().recoveries.count == 1


def test_the_wait_has_a_minimum_and_a_maximum():
    assert next_allowed(Recoveries(count=1, last=0), threshold=1) == 120
    assert next_allowed(Recoveries(count=5000, last=0), threshold=900) == 6 * 3600


@pytest.mark.parametrize(
    ("container", "ready", "report", "due"),
    [
        pytest.param(Container("ray", waiting_reason="CrashLoopBackOff"), False, None, True, id="crash loop"),
        pytest.param(Container("ray", running=True), False, None, True, id="frozen"),
        pytest.param(Container("ray", running=True), True, None, False, id="dropped port-forward"),
        pytest.param(Container("ray", running=True), False, Report(), False, id="starting"),
        pytest.param(Container("ray", waiting_reason="ContainerCreating"), False, None, False, id="pulling"),
    ],
)
def test_the_kubelet_times_a_head_that_cannot_report(container, ready, report, due):
    head = Pod("head", {}, ip="10.0.0.1", ready=ready, ready_changed=1000, containers=(container,))
    cluster, ray = SimpleNamespace(pods=lambda _: [head]), SimpleNamespace(tell=lambda *_: {"head": report})
    found = overdue_for_recovery(cluster, ray, Record(stable="shop-1"), Recovery(unhealthy_after=100), now=1100)
    assert (found is not None) == due
