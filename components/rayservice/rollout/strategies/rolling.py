"""ROLLING moves capacity to the candidate in steps, with both generations serving. ROLLING_BACK undoes that."""

from contextlib import suppress
from fractions import Fraction

from rayservice.health.capacity import shortfalls
from rayservice.model import serve
from rayservice.model.fields import Document
from rayservice.model.units import format_duration
from rayservice.pod import protocol
from rayservice.rollout.errors import ReleaseFailed, RolloutError
from rayservice.rollout.run import POLL, Run
from rayservice.rollout.runtime import read_runtime
from rayservice.rollout.steps import selectors
from rayservice.rollout.steps.bake import Bake
from rayservice.rollout.steps.readiness import Readiness
from rayservice.rollout.steps.scale_in import shutdown_options, wait_for_scale_in
from rayservice.rollout.steps.sizes import set_pods
from rayservice.rollout.stopwatch import look
from rayservice.state.errors import ConfigRejected, PodUnreachable
from rayservice.state.generation import Generation
from rayservice.state.hosts import pods_kept_at
from rayservice.state.observations import Pod, Serve, Snapshot
from rayservice.state.plan import Plan
from rayservice.state.reasons import Reason
from rayservice.state.sizes import FULL, in_whole_replicas, next_fraction, part_of

_STEP_BAKE = 10
_OLD_TIMEOUT = 30
_HARMFUL = (
    Reason.ERROR_RATE,
    Reason.LATENCY,
    Reason.QUERY_FAILED,
    Reason.CHECK_FAILED,
    Reason.CHECK_UNANSWERED,
    Reason.TRAFFIC_UNSEEN,
    Reason.NO_READY_POD,
    Reason.SELECTED_BY_HAND,
)


def roll_forward(run: Run, plan: Plan) -> None:
    """Has nothing to do if the surge allowed the candidate its full size from the start."""
    stable = run.record.stable
    if stable and _are_pinned(run, stable, plan.generation):
        RollingUpdate(run, plan, plan.generation, stable, Bake(run, plan)).complete()


def roll_back(run: Run, plan: Plan) -> None:
    """Leaves a candidate that answers wrongly, or not at all, to the next phase, which takes it out in one step."""
    record = run.record
    stable, candidate = record.stable, record.candidate
    if not (stable and candidate and _are_pinned(run, stable, candidate)) or (
        record.failure and record.failure.reason in _HARMFUL
    ):
        return
    if selectors.has_traffic(run, candidate) and run.can_serve(record.selector(stable)) and _answers(run, candidate):
        update = RollingUpdate(run, plan, stable, candidate, None)
        update.complete()
        update.watch()


def _are_pinned(run: Run, *generations: str) -> bool:
    return all(run.record.generations[name].pinned for name in generations)


def _answers(run: Run, generation: str) -> bool:
    try:
        deployments = (look(run, generation, 0).serve or Serve()).deployments
    except ReleaseFailed as failure:
        if failure.reason == Reason.UNOBSERVABLE:  # The stable generation could not be given its replicas back either.
            raise RolloutError(f"{generation} cannot be rolled back, since {failure}") from None
        return False
    return bool(deployments) and all(
        item.status != "UNHEALTHY" and (item.running or not item.target) for item in deployments
    )


class RollingUpdate:
    """Grows `new` and shrinks `old`. Each one's entry stores its step before it is taken. `bake` watches `new`."""

    def __init__(self, run: Run, plan: Plan, new: str, old: str, bake: Bake | None) -> None:
        self._run, self._plan, self._new, self._old, self._bake = run, plan, new, old, bake
        self._both = selectors.selector_of_both(run.record.selector(new), run.record.selector(old))

    def complete(self) -> None:
        """Ends with the new generation at its full size, and the old one at its last step, which is never 0."""
        full, other = self._entry(self._new).full_size.pods, self._entry(self._old).full_size.pods
        if self._entry(self._old).fraction == FULL:
            with suppress(ReleaseFailed):  # The update may be the cure for what is wrong with it.
                self._settle(self._old, FULL, {}, _OLD_TIMEOUT)
        fraction = self._entry(self._new).fraction
        while True:
            if fraction:
                self._grow(fraction)
                if fraction == FULL:
                    return
                self.watch()
                self._shrink(in_whole_replicas(self._entry(self._old).full_size, FULL - fraction))
            step = next_fraction(full, fraction, other, self._run.sizes(self._old), self._plan.settings.max_surge)
            fraction = in_whole_replicas(self._entry(self._new).full_size, step, above=fraction)

    def watch(self) -> None:
        """Bakes a step, and gives a load balancer `overlap` to find the new workers before old ones go."""
        run, settings, bake = self._run, self._plan.settings, self._bake
        end = run.now() + settings.overlap
        baked = bake.elapsed + min(settings.bake, _STEP_BAKE) if bake else 0
        while not self._poll() or run.now() < end or (bake and not (bake.elapsed >= baked and bake.concludes())):
            if bake:
                bake.show("rolling", f"{format_duration(max(0, end - run.now(), baked - bake.elapsed))} left")
            run.sleep(POLL)

    def _grow(self, fraction: Fraction) -> None:
        """New workers join the Service only at the end: a proxy is ready long before the replica beside it is."""
        run, new, live = self._run, self._new, self._run.sizes(self._new)
        run.update_generation(new, step=str(fraction))
        pods = part_of(self._entry(new).full_size.pods, fraction)
        kept = {group: max(size, live.get(group, 0)) for group, size in pods.items()}
        set_pods(run, new, kept, self._entry(new).max_sizes)
        readiness = self._settle(new, fraction, pods, self._plan.settings.ready_timeout)
        if self._bake:
            readiness.pass_checks(self._plan.settings.checks)
        inside = {generation: self._label(generation) for generation in (self._old, new)}
        selectors.set_serve_selector(run, self._plan, self._both)
        for generation, members in inside.items():
            selectors.enable_keep_alive(run, members)
            names = {pod.name for pod in members}
            run.writer.orders.send([pod for pod in run.pods(generation) if pod.name not in names], protocol.CLOSE)
        run.history.split({generation: sum(pod.serving for pod in members) for generation, members in inside.items()})
        run.announce("Rolling", f"{new}: at {float(fraction):.0%} of its size")

    def _shrink(self, fraction: Fraction) -> None:
        """Replicas leave before workers do."""
        run, plan, old = self._run, self._plan, self._old
        fraction, live = min(fraction, self._entry(old).fraction or FULL), run.sizes(old)
        run.update_generation(old, step=str(fraction))
        step = part_of(self._entry(old).full_size.pods, fraction)
        pods = {group: min(size, live.get(group, 0)) for group, size in step.items()}
        was_told = self._lower(fraction)
        if was_told:
            self._require_room(wait_for_scale_in(run, plan, old, self._poll), pods)
        set_pods(run, old, pods, {})
        wait_for_scale_in(run, plan, old, self._poll, pods_only=not was_told)
        run.announce("Rolling", f"{old}: at {float(fraction):.0%} of its size")

    def _require_room(self, snapshot: Snapshot, pods: dict[str, int]) -> None:
        """Serve keeps one replica of each deployment at any capacity, and the last one must not lose its worker."""
        left = {pod.ip for group, size in pods.items() for pod in pods_kept_at(snapshot, group, size)}
        nodes = [node for node in snapshot.nodes or () if node.ip in left]
        if len(nodes) == len(left) and any(shortfalls((snapshot.serve or Serve()).deployments, nodes)):
            text = f"the replicas of {self._old} do not fit fewer workers. Raise rollout.maxSurge"
            raise ReleaseFailed(Reason.REPLICAS_DO_NOT_FIT, text)

    def _poll(self) -> bool:
        self._label(self._old)
        return self._bake.poll() if self._bake else True

    def _label(self, generation: str) -> list[Pod]:
        """Traffic follows the number of endpoints, so a head, which adds no capacity, is left out if it can be."""
        pods = self._run.cluster.pods(self._run.record.selector(generation))
        has_workers = any(pod.serving and not pod.is_head for pod in pods)
        members = [pod for pod in pods if not (pod.is_head and has_workers) or pod.matches(self._both)]
        selectors.label(self._run, members, self._both)
        return members

    def _settle(self, generation: str, fraction: Fraction, pods: dict[str, int], timeout: float) -> Readiness:
        config = self._config(generation, fraction, look(self._run, generation, timeout))
        readiness = Readiness(self._run, generation, pods, self._entry(generation).exclude_head, timeout)
        readiness.settle(config, self._poll if pods else None)
        return readiness

    def _lower(self, fraction: Fraction) -> bool:
        """Lowers the old generation's replicas, which need not be healthy. Returns False if Serve cannot be told."""
        run, waited = self._run, 0.0
        while waited < _OLD_TIMEOUT:
            began, snapshot = run.now(), run.observe(self._old)
            if snapshot.head and snapshot.serve:
                with suppress(PodUnreachable, ConfigRejected):
                    run.writer.orders.apply(snapshot.head, self._config(self._old, fraction, snapshot))
                    return True
            is_new_seen = self._poll()
            run.sleep(POLL)
            # While neither side can be reached, the old one's silence says nothing about it.
            waited += run.now() - began if is_new_seen or not snapshot.forward_error else 0
        run.progress.warn(f"Serve in {self._old} does not answer, so its workers leave with their replicas on them.")
        return False

    def _config(self, generation: str, fraction: Fraction, snapshot: Snapshot) -> Document:
        last_good = read_runtime(self._run, generation).serve
        if last_good is None:
            raise ReleaseFailed(Reason.CONFIG_NOT_APPLIED, f"the Secret of {generation} has lost its Serve config")
        pinned = serve.pinned(last_good, self._entry(generation).full_size.replicas, exactly=True)
        options = shutdown_options(snapshot, self._plan.settings.drain_timeout)
        return serve.at_capacity(serve.with_all_options(pinned, options), fraction)

    def _entry(self, generation: str) -> Generation:
        return self._run.record.generations[generation]
