"""Stops a drained generation: first Serve's replicas, so that `__del__` and lifespan handlers run, then its pods."""

from collections.abc import Iterable
from contextlib import suppress

from rayservice.model.fields import Document
from rayservice.model.units import format_duration
from rayservice.rollout.run import QUICK_POLL, Run
from rayservice.rollout.runtime import read_runtime
from rayservice.state.errors import ConfigRejected, PodUnreachable
from rayservice.state.observations import Deployment, Pod, Serve

_TRIES = 3
_KILL_MARGIN = 0.5  # Serve's clock starts a little before ours.
_PODS_GONE_TIMEOUT = 60
_SIDECAR_GRACE = 20


def stop(run: Run, generation: str) -> None:
    groups = [group for group in run.cluster.groups() if group.generation == generation]
    if running := [group.name for group in groups if group.replicas or group.bounds]:
        run.writer.finish(generation)
        _shut_down_serve(run, generation)
        for group in running:
            run.writer.scale(generation, group, 0)
        run.announce("Stopped", f"{generation}: stopped")


def wait_until_gone(run: Run, generation: str) -> None:
    end, lingering = run.now() + _PODS_GONE_TIMEOUT, LingeringPods(run)
    while pods := run.pods(generation):
        if run.now() >= end:
            stuck = ", ".join(pod.name for pod in pods)
            run.progress.warn(f"Pods of {generation} are still stopping; is their node down? {stuck}")
            return
        lingering.remove(pods)
        run.progress.show(f"{generation}: waiting for its pods to stop")
        run.sleep(QUICK_POLL)


class LingeringPods:
    """Removes terminating pods whose sidecar ignores SIGTERM for the grace period that was meant for the drain.

    The kubelet takes no notice of a grace period that is shortened later, so the pod's object is deleted. That frees
    its requests at once. The kubelet still kills the sidecar when its time is up.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._since: dict[str, float] = {}

    def remove(self, done: Iterable[Pod]) -> None:
        """Takes, at each poll, the pods in which Ray has no work left."""
        now = self._run.now()
        for pod in done:
            may_linger = pod.terminating and len(pod.containers) > 1
            if may_linger and now - self._since.setdefault(pod.name, now) >= _SIDECAR_GRACE:
                self._run.writer.remove_pod(pod)


def _shut_down_serve(run: Run, generation: str) -> None:
    """Only warns if that fails, since the pods must stop all the same. One that never passed the gate is left out."""
    runtime = read_runtime(run, generation)
    head = next((pod for pod in run.pods(generation) if pod.is_head and pod.running and not pod.terminating), None)
    if not (head and runtime.serve and runtime.stop_timeout):
        return
    run.announce("ShuttingDown", f"{generation}: shutting its applications down")
    end = run.now() + runtime.stop_timeout
    deployments = _empty_serve(run, head, runtime.serve, end)
    if deployments is None:
        _warn(run, generation, "Serve does not answer, so its applications are killed without a shutdown")
    elif left := _wait_for_replicas(run, head, deployments, end):
        limit = f"rollout.stopTimeout ({format_duration(runtime.stop_timeout)})"
        for name in sorted({item.application for item in left}):
            _warn(run, generation, f"application {name} did not stop within {limit}, and is killed")


def _empty_serve(run: Run, head: Pod, config: Document, end: float) -> list[Deployment] | None:
    """Returns the deployments that Serve had, or None if it cannot be told."""
    for _ in range(_TRIES):
        with suppress(PodUnreachable, ConfigRejected):
            deployments = run.ray.serve(head).deployments
            run.writer.empty_serve(head, config)
            return deployments
        if run.now() >= end:
            break
        run.sleep(QUICK_POLL)
    return None


def _wait_for_replicas(run: Run, head: Pod, left: list[Deployment], end: float) -> list[Deployment]:
    """Returns those that have not stopped by `end`."""
    began = run.now()
    while True:
        with suppress(PodUnreachable):
            serve = run.ray.serve(head)
            _warn_if_killed(run, head, [item for item in left if _has_stopped(item, serve)], run.now() - began)
            left = [item for item in left if not _has_stopped(item, serve)]
        if not left or run.now() >= end:
            return left
        run.sleep(QUICK_POLL)


def _has_stopped(item: Deployment, serve: Serve) -> bool:
    """Serve lists an application as DELETING, with no deployments, until its last replica has gone.

    It may be back by the next poll with other replicas, since the watchdog of format 1 restores an empty Serve.
    """
    application = serve.applications.get(item.application)
    if application is None:
        return True
    return application.status != "DELETING" and not any(item.replica_ids & now.replica_ids for now in serve.deployments)


def _warn_if_killed(run: Run, head: Pod, stopped: list[Deployment], seconds: float) -> None:
    """Serve kills a replica at its own timeout, and its API does not say so."""
    item = max(stopped, key=lambda item: item.shutdown_timeout, default=None)
    if item and seconds >= item.shutdown_timeout - _KILL_MARGIN > 0:
        limit = f"graceful_shutdown_timeout_s ({format_duration(item.shutdown_timeout)})"
        _warn(
            run, head.generation, f"application {item.application} did not stop within {limit}, at which Serve kills it"
        )


def _warn(run: Run, generation: str, text: str) -> None:
    run.progress.warn(f"{generation}: {text}.")
    run.announce("ShutdownFailed", f"{generation}: an application was killed before it had shut down", warning=True)
