from types import SimpleNamespace

from rayservice.rollout.steps.shutdown import LingeringPods
from rayservice.state.observations import Container, Pod

RAY, LOGS = Container("ray"), Container("logs")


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
