"""Giving a generation its pods and its Serve config, and waiting until it can serve."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from rayservice.health import findings
from rayservice.health.findings import Finding
from rayservice.model import serve
from rayservice.model.fields import Document
from rayservice.model.groups import HEAD_GROUP
from rayservice.model.units import format_duration
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.observe import observe
from rayservice.rollout.patience import Patience, account
from rayservice.rollout.run import POLL, QUICK_POLL, Run
from rayservice.state import names
from rayservice.state.errors import ConfigRejected, PodUnreachable
from rayservice.state.observations import Serve, Snapshot

from .sizes import set_pods


class Gate:
    """All of its waits share one deadline. `fresh` says that the generation has had no traffic.

    The groups in `most` may autoscale, from `sizes` up to that.
    """

    def __init__(
        self,
        run: Run,
        generation: str,
        sizes: Mapping[str, int],
        exclude_head: bool,
        timeout: float,
        *,
        fresh: bool,
        most: Mapping[str, int] | None = None,
    ) -> None:
        self._run, self._generation, self._sizes, self._fresh = run, generation, sizes, fresh
        self.selector = names.serve_selector(generation, exclude_head)
        self._timeout, self.deadline = timeout, run.clock.now() + timeout
        self._most, self._serve_started = most or {}, False

    def scale(self) -> None:
        set_pods(self._run, self._generation, self._sizes, self._most)

    def settle(self, config: Document, poll: Callable[[], object] | None = None) -> Snapshot:
        """Applies a Serve config once the declared nodes have joined, so that replicas spread over all of them."""
        run, patience, applied = self._run, Patience(self._run), False
        replicas_seen: dict[str, set[str]] = {}
        while True:
            snapshot = observe(run.cluster, run.ray, self._generation)
            if snapshot.serve and not snapshot.serve.applications:
                applied = False  # The head has restarted.
            waiting_for_nodes = list(findings.of_nodes(snapshot, self._sizes))
            found = [*self._of_pods(snapshot), *waiting_for_nodes]
            if applied and not waiting_for_nodes:
                found += findings.of_applications(snapshot, serve.application_names(config), to_target=self._fresh)
                found += findings.of_failed_starts(snapshot, replicas_seen)
                found += findings.of_proxies(snapshot, self.selector)
                if not found:
                    return snapshot
            patience.bear(found)
            run.progress.show(f"{self._generation}: {_progress(snapshot, self._sizes, found)}")
            if not applied and not waiting_for_nodes:
                try:
                    self._apply(snapshot, config)
                    applied = True
                except PodUnreachable as error:
                    found.append(Finding("config", f"Serve has not taken its config: {error}"))
            elif snapshot.serve and not snapshot.serve.proxies and self._start_serve(snapshot, config):
                continue  # The workers may have joined meanwhile.
            if run.clock.now() >= self.deadline:
                cause = account(run, found) or "Serve has only just taken its config"
                raise ReleaseFailed(
                    f"not ready within rollout.readyTimeout ({format_duration(self._timeout)}):\n{cause}"
                )
            if poll:
                poll()
            if found:
                self._pause(snapshot, found)
            else:
                run.clock.sleep(QUICK_POLL)

    def prove(self, config: Document, replicas: Mapping[str, Mapping[str, int]] | None = None) -> tuple[Snapshot, bool]:
        """Settles with at least one replica of every deployment, and says whether that differs from `config`.

        Serve calls a deployment with no replica healthy without ever having run its code. `replicas` asks
        for more of those whose bounds are in the code; Serve keeps that number when it gets its own bounds back.
        """
        proving = config
        for application, listed in serve.deployments(config):
            if (listed.get("autoscaling_config") or {}).get("min_replicas") == 0:
                proving = serve.with_min_replicas(proving, application, listed["name"], 1)
        while True:
            snapshot = self.settle(proving)
            deployments, before = (snapshot.serve or Serve()).deployments, proving
            for item in deployments:
                wanted = max(1, min(item.most, (replicas or {}).get(item.application, {}).get(item.name, 0)))
                if item.target < wanted:
                    proving = serve.with_min_replicas(proving, item.application, item.name, wanted)
            if proving == before:
                if asleep := [item for item in deployments if not item.target]:
                    raise ReleaseFailed(f"{asleep[0]} runs no replica even when asked for one, so it cannot be proven")
                return snapshot, proving != config

    def _of_pods(self, snapshot: Snapshot) -> list[Finding]:
        return [*(findings.of_memory(snapshot) if self._fresh else ()), *findings.of_pods(snapshot)]

    def _apply(self, snapshot: Snapshot, config: Document) -> None:
        assert snapshot.head
        try:
            self._run.ray.apply(snapshot.head, config)
        except ConfigRejected as error:
            raise ReleaseFailed(Finding("config", "Serve rejects the config", 0, str(error)).in_full()) from None

    def _start_serve(self, snapshot: Snapshot, config: Document) -> bool:
        """Serve takes seconds to start, which can pass while the workers are on their way. True if this started it."""
        if self._serve_started or not self._fresh:
            return False
        with suppress(PodUnreachable):
            self._apply(snapshot, {**config, "applications": []})
            self._serve_started = True
        return self._serve_started

    def _pause(self, snapshot: Snapshot, found: list[Finding]) -> None:
        """Readiness comes last, and the pods tell of it for less than a whole poll costs."""
        run = self._run
        if found != list(findings.of_proxies(snapshot, self.selector)):
            run.clock.sleep(POLL)
            return
        end, ready = run.clock.now() + POLL, {pod.name for pod in snapshot.pods if pod.serving}
        while run.clock.now() < end and ready == {pod.name for pod in run.pods(self._generation) if pod.serving}:
            run.clock.sleep(QUICK_POLL)


def _progress(snapshot: Snapshot, sizes: Mapping[str, int], found: list[Finding]) -> str:
    workers = {group: size for group, size in sizes.items() if group != HEAD_GROUP}
    parts = [f"{sum(pod.scheduled for pod in snapshot.pods)}/{sum(sizes.values())} pods scheduled"]
    if workers:
        parts.append(f"{sum(map(snapshot.joined, workers))}/{sum(workers.values())} workers joined")
    if snapshot.serve is None:
        parts.append("Ray is starting")
    else:
        parts += [f"{name} {application.status}" for name, application in snapshot.serve.applications.items()]
    reason = next((item.text for item in found if item.explains), None)
    return ", ".join(parts) + (f"; {reason}" if reason else "")
