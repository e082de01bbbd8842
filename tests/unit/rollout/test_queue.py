"""Time in a queue, in the simulator: a new generation's pods are gated for a while."""

from dataclasses import replace

import pytest

from tests.unit.rollout.configs import READY_TIMEOUT, Config
from tests.unit.rollout.engine import deployed
from tests.unit.rollout.fakes import FakeCluster

V1 = Config()


def up_with_a_wait(monkeypatch, seconds, config):
    stack = deployed(V1)
    (old,), end, listed = (
        {pod.generation for pod in stack.world.pods.values()},
        stack.world.now + seconds,
        FakeCluster.pods,
    )

    def pods(cluster, selector):
        held = {"scheduled": False, "ready": False, "containers": (), "queue": "kueue/ml", "is_queued": True}
        is_waiting = stack.world.now < end
        found = listed(cluster, selector)
        return [replace(pod, **held) if is_waiting and pod.generation != old else pod for pod in found]

    def queue_reasons(_, queued):
        return {pod.name: "no quota" for pod in queued}

    monkeypatch.setattr(FakeCluster, "pods", pods)
    monkeypatch.setattr(FakeCluster, "queue_reasons", queue_reasons, raising=False)
    process = stack.process()
    return stack.up(config, process=process), process.events


def test_it_does_not_count_towards_the_ready_timeout(monkeypatch):
    result, events = up_with_a_wait(monkeypatch, 5 * READY_TIMEOUT, V1.but(price=2))
    assert result.ok
    assert [event for event in events if event in ("Queued", "Admitted")] == ["Queued", "Admitted"]


@pytest.mark.parametrize(
    ("seconds", "flaw", "said"),
    [
        (4000, None, "rollout.queueTimeout (60m):\nthe head waits in Kueue's queue ml: no quota"),
        (30, "size", "never fit"),
    ],
)
def test_it_has_a_timeout_of_its_own_and_excuses_no_fault(monkeypatch, seconds, flaw, said):
    result, _ = up_with_a_wait(monkeypatch, seconds, V1.but(price=2, flaw=flaw))
    assert said in str(result.error)
