"""Gives a generation a Serve config, and waits until it serves that config."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from rayservice.health import findings, waiting
from rayservice.health.findings import Finding
from rayservice.model import serve
from rayservice.model.fields import Document
from rayservice.model.groups import HEAD_GROUP
from rayservice.model.rollout import Check
from rayservice.model.units import format_duration
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.run import POLL, QUICK_POLL, Run
from rayservice.rollout.stopwatch import Stopwatch, describe, look
from rayservice.state import names
from rayservice.state.errors import ConfigRejected, ForwardFailed, PodUnreachable
from rayservice.state.observations import Eviction, Snapshot
from rayservice.state.reasons import Reason

from .checks import sample, try_checks
from .proof import Proof, Replicas
from .queue import QueueTime


class Readiness:
    """All of its waits share one timeout. `is_new` says that the generation has never served this release."""

    def __init__(
        self,
        run: Run,
        generation: str,
        sizes: Mapping[str, int],
        exclude_head: bool,
        timeout: float,
        *,
        is_new: bool = False,
    ) -> None:
        self._run, self._generation, self._sizes, self._is_new = run, generation, sizes, is_new
        self._selector = names.serve_selector(generation, exclude_head)
        self._timeout, self._stopwatch = timeout, Stopwatch(run)
        self._queue_time = QueueTime(run, generation)
        self._has_started_serve = False
        self.config: Document | None = None
        """What Serve has taken last, unless something has replaced it since."""
        self._head_id: object = None
        self._earlier_evictions: tuple[Eviction, ...] | None = None
        self._deployed_at: list[float | None] | None = None

    def settle(self, config: Document, poll: Callable[[], object] | None = None, *, is_undo: bool = False) -> Snapshot:
        """Applies the config once the declared nodes have joined, so that replicas spread over all of them.

        With `is_undo` it does not wait for Serve to give up on replicas that found no room. A new config must, since
        until then Serve's status does not tell whether the replicas that run have it.
        """
        run, self.config = self._run, None
        replicas_seen: dict[str, set[str]] = {}
        while True:
            snapshot = run.observe(self._generation)
            if snapshot.serve and self._is_replaced(snapshot):
                self.config = None
            no_nodes = list(findings.of_nodes(snapshot, self._sizes))
            found = [*(findings.of_memory(snapshot) if self._is_new else ()), *findings.of_pods(snapshot), *no_nodes]
            if self.config and not no_nodes:
                found += findings.of_applications(snapshot, serve.application_names(config), to_target=self._is_new)
                if is_undo and findings.waits_only_for_unplaced(snapshot):
                    found = [item for item in found if item.reason != Reason.DEPLOYING]
                found += findings.of_failed_starts(snapshot, replicas_seen)
                found += findings.of_proxies(snapshot, self._selector)
                if self._is_new:
                    found += findings.of_haproxies(snapshot)
                    found += findings.of_unseen_traffic(snapshot)
                    found = found or list(findings.of_missing_reports(snapshot, self._selector))
            elif not no_nodes:
                found += self._apply(snapshot, config)  # Before any verdict, since the config may be the cure.
            if found:  # An eviction that the generation has got over does not hold it back.
                found[:0] = self._of_evictions(snapshot)
            queued = list(waiting.of_queues(snapshot)) if found and self._sizes else []
            found = found and [*queued, *found, *waiting.of_silent_helpers(snapshot)]
            self._stopwatch.judge(found)
            self._queue_time.count(queued, self._stopwatch.elapsed)
            if not found and self._deployed_at:
                return snapshot
            run.progress.show(f"{self._generation}: {_progress(snapshot, self._sizes, found)}")
            if no_nodes and self._start_serve(snapshot, config):
                continue  # The workers may have joined meanwhile.
            self._require_time_left(found)
            if poll:
                poll()
            self._pause(snapshot, found)

    def prove(self, config: Document, replicas: Replicas | None = None, own: Document | None = None) -> Snapshot:
        """Runs at least one replica of every deployment, which may leave Serve with another config.

        `replicas` asks for more of those whose bounds are in the code; Serve keeps that number when it gets its own
        bounds back. `own` is the config before its minimums were raised, if they were.
        """
        return Proof(self.settle, config, own or config, replicas or {}).run()

    def pass_checks(self, checks: Sequence[Check]) -> None:
        """Makes the checks that have a path, and then makes sure that it was this config that answered them."""
        run, count = self._run, sum(check.url is None for check in checks)
        while count:
            run.progress.show(f"running {count} check{'s' * (count > 1)}")
            serving = [pod for pod in run.cluster.pods(self._selector) if pod.serving]
            unsent = try_checks(run, checks, sample(serving))
            self._stopwatch.judge(unsent)
            if not unsent:
                return self.require_same_config()
            self._require_time_left(unsent)
            run.sleep(POLL)
        return None

    def require_same_config(self) -> None:
        """Fails if Serve no longer runs what was settled. After a restart it runs the last good config."""
        if self._is_replaced(look(self._run, self._generation, self._timeout)):
            text = "the head restarted, or Serve was given another config, while this one was being tested"
            raise ReleaseFailed(Reason.CONFIG_REPLACED, text)

    def _of_evictions(self, snapshot: Snapshot) -> list[Finding]:
        """A generation that has served for months may have Failed pods that explain nothing now."""
        if self._earlier_evictions is None:
            self._earlier_evictions = () if self._is_new else snapshot.evictions
        return list(findings.of_evictions([item for item in snapshot.evictions if item not in self._earlier_evictions]))

    def _is_replaced(self, snapshot: Snapshot) -> bool:
        """Compares with the first poll after the config was applied."""
        if not (self.config and snapshot.serve and snapshot.serve.applications) or snapshot.head_id != self._head_id:
            return True
        deployed_at = snapshot.deployed_at(serve.application_names(self.config))
        self._deployed_at = self._deployed_at or deployed_at
        return deployed_at != self._deployed_at

    def _apply(self, snapshot: Snapshot, config: Document) -> list[Finding]:
        assert snapshot.head
        assert snapshot.serve
        self._head_id, self._deployed_at = snapshot.head_id, None
        try:
            self._run.writer.orders.apply(snapshot.head, config)
        except ConfigRejected as error:
            return [Finding(Reason.CONFIG_REJECTED, "config", "Serve rejects the config", 0, str(error))]
        except PodUnreachable as error:
            reason = Reason.UNOBSERVABLE if isinstance(error, ForwardFailed) else Reason.CONFIG_NOT_APPLIED
            return [Finding(reason, "config", f"Serve has not taken its config: {error}")]
        # A head that has just restarted may be restoring its last good config, so this one is then applied again.
        if snapshot.serve.applications or not self._run.record.generations[self._generation].serve_digest:
            self.config = config
        return []

    def _start_serve(self, snapshot: Snapshot, config: Document) -> bool:
        """Starts Serve while the workers are on their way, since that takes seconds. Returns whether it did so now."""
        is_first = self._is_new and not self._has_started_serve
        if not (is_first and snapshot.head and snapshot.serve and not snapshot.serve.proxies):
            return False
        with suppress(PodUnreachable, ConfigRejected):  # The whole config follows, and then these are reported.
            self._run.writer.orders.apply(snapshot.head, {**config, "applications": []})
            self._has_started_serve = True
        return self._has_started_serve

    def _require_time_left(self, found: list[Finding]) -> None:
        if self._stopwatch.elapsed - self._queue_time.seconds >= self._timeout:
            reasons = sorted((item.reason for item in found), key=lambda reason: reason != Reason.NO_ROOM)
            cause = describe(self._run, found) or "Serve has only just taken its config"
            text = f"not ready within rollout.readyTimeout ({format_duration(self._timeout)}):\n{cause}"
            raise ReleaseFailed(next(iter(reasons), Reason.DEPLOYING), text)

    def _pause(self, snapshot: Snapshot, found: list[Finding]) -> None:
        """Waits for the next poll. Readiness comes last, and listing the pods shows it at less cost."""
        run = self._run
        if not found or found != list(findings.of_proxies(snapshot, self._selector)):
            run.sleep(POLL if found else QUICK_POLL)
            return
        end, ready = run.now() + POLL, {pod.name for pod in snapshot.pods if pod.serving}
        while run.now() < end and ready == {pod.name for pod in run.pods(self._generation) if pod.serving}:
            run.sleep(QUICK_POLL)


def _progress(snapshot: Snapshot, sizes: Mapping[str, int], found: list[Finding]) -> str:
    workers = {group: size for group, size in sizes.items() if group != HEAD_GROUP}
    parts = [f"{sum(pod.scheduled for pod in snapshot.pods)}/{snapshot.pods_for(sizes)} pods scheduled"]
    if workers:
        joined = {group: snapshot.joined(group) for group in workers}
        parts.append(f"{snapshot.pods_for(joined)}/{snapshot.pods_for(workers)} workers joined")
    if snapshot.serve:
        parts += [f"{name} {application.status}" for name, application in snapshot.serve.applications.items()]
    elif not snapshot.forward_error:
        parts.append("Ray is starting")
    reason = next((item.text for item in found if item.explains), None)
    return ", ".join(parts) + (f"; {reason}" if reason else "")
