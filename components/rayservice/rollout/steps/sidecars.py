"""Stopped pods that only a sidecar keeps, by ignoring SIGTERM for a grace period that was meant for the drain."""

from collections.abc import Iterable

from rayservice.rollout.run import Run
from rayservice.state.observations import Pod

_GRACE = 20


class Lingering:
    """The kubelet takes no notice of a grace period that is shortened later, so such a pod's object is removed.

    That frees its room at once. The kubelet still kills the sidecar when its time is up.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._since: dict[str, float] = {}

    def remove(self, done: Iterable[Pod]) -> None:
        """Takes, at each poll, the pods in which Ray has no work left."""
        now = self._run.now()
        for pod in done:
            if pod.terminating and len(pod.containers) > 1 and now - self._since.setdefault(pod.name, now) >= _GRACE:
                self._run.writer.remove_pod(pod)
