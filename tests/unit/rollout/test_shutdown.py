from types import SimpleNamespace

import pytest

from rayservice.rollout.steps.shutdown import LingeringPods
from rayservice.state.observations import Container, Pod
from tests.unit.rollout.configs import Config
from tests.unit.rollout.engine import deployed
from tests.unit.rollout.rest import assert_at_rest

OLD = Config(bake=0)
NEW = OLD.but(price=2)
RAY, LOGS = Container("ray"), Container("logs")


@pytest.mark.parametrize(
    ("seconds", "waited", "warning"),
    [
        (0, 0, None),
        (7, 7, None),
        (20, 20, "did not stop within graceful_shutdown_timeout_s (20s)"),
        (99, 30, "application fruit did not stop within rollout.stopTimeout (30s)"),
    ],
)
def test_the_pods_stay_until_the_replicas_have_stopped_or_their_time_is_up(seconds, waited, warning):
    stack = deployed(OLD)
    stack.world.shutdown_seconds = seconds
    head = stack.world.head(*stack.world.serving())
    outcome = stack.up(NEW)
    assert [event for event in outcome.process.events if event in ("Draining", "ShuttingDown", "Stopped")] == [
        "Draining",
        "ShuttingDown",
        "Stopped",
    ]
    assert 0 <= stack.world.now - (head.shutting_down[1] - seconds) - waited <= 1
    assert [warning in text for text in outcome.process.warnings] == [True] * bool(warning)
    assert_at_rest(stack, NEW)


def test_a_stop_timeout_of_zero_asks_nothing():
    stack = deployed(OLD)
    assert "ShuttingDown" not in stack.up(NEW.but(stop_timeout=0)).process.events


def test_a_silent_serve_is_killed_with_a_warning():
    def silence(process):
        head.dashboard_is_silent = "Draining" in process.events

    stack = deployed(OLD)
    head = stack.world.head(*stack.world.serving())
    outcome = stack.up(NEW, process=stack.process(on_sleep=silence))
    assert "killed without a shutdown" in outcome.process.warnings[0]
    assert_at_rest(stack, NEW)


def test_only_a_stopped_pod_with_a_sidecar_is_removed_and_only_after_a_while():
    pods = [
        Pod("lingers", {}, terminating=True, containers=(RAY, LOGS)),
        Pod("alone", {}, terminating=True, containers=(RAY,)),
        Pod("starting", {}, containers=(RAY, LOGS)),
    ]
    removed, times = [], iter([100, 119, 120])
    run = SimpleNamespace(now=times.__next__, writer=SimpleNamespace(remove_pod=removed.append))
    lingering = LingeringPods(run)
    lingering.remove(pods)
    lingering.remove(pods)
    assert removed == []
    lingering.remove(pods)
    assert removed == pods[:1]
