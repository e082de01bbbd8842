"""Moving capacity from one generation to another in steps, with both behind the Service.

Each step is worked out from the live sizes, so the same code goes forward, resumes and goes back.
"""

from contextlib import suppress
from fractions import Fraction

from rayservice.health.capacity import shortfalls
from rayservice.model import serve
from rayservice.model.fields import Document
from rayservice.pod import protocol
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.observe import look, observe
from rayservice.rollout.run import POLL, Run
from rayservice.rollout.runtime import read_runtime
from rayservice.rollout.shares import FULL, fraction_of, next_fraction, part_of
from rayservice.rollout.steps import switch as traffic
from rayservice.rollout.steps.bake import Bake
from rayservice.rollout.steps.gate import Gate
from rayservice.rollout.steps.scale_in import patient_options, wait_for_leavers
from rayservice.rollout.steps.sizes import live_pods, set_pods
from rayservice.state.errors import ConfigRejected, PodUnreachable
from rayservice.state.observations import Pod, Serve, Snapshot
from rayservice.state.plan import Plan
from rayservice.state.record import Size

_STEP_BAKE = 10
_FALLING_PATIENCE = 30


class RollingUpdate:
    """Both generations have passed the gate, and are held. `bake` watches the rising one."""

    def __init__(self, run: Run, plan: Plan, new: str, old: str, bake: Bake | None) -> None:
        self._run, self._plan, self._new, self._old, self._bake = run, plan, new, old, bake
        self._both = traffic.selector_of_both(run.record.selector(new), run.record.selector(old))

    def complete(self) -> None:
        """Ends with the rising generation whole, and the falling one at its last share, which is never 0."""
        run, new, old = self._run, self._new, self._old
        whole, other = self._size(new).pods, self._size(old).pods
        if fraction_of(other, live_pods(run, old)) == FULL:
            with suppress(ReleaseFailed):  # It may be what is wrong with it that the update mends.
                self._settle(old, FULL, {}, _FALLING_PATIENCE)
        share = fraction_of(whole, live_pods(run, new))
        while True:
            if share:
                self._grow(share)
                if share == FULL:
                    return
                self._watch()
                self._shrink(FULL - share)
            share = next_fraction(whole, share, other, live_pods(run, old), self._plan.settings.max_surge)

    def _grow(self, share: Fraction) -> None:
        """New workers join the Service only now: a proxy is ready long before the replica beside it is."""
        run, pods = self._run, part_of(self._size(self._new).pods, share)
        set_pods(run, self._new, pods, run.record.generations[self._new].most)
        self._settle(self._new, share, pods, self._plan.settings.ready_timeout)
        inside = [self._label(self._old), self._label(self._new)]
        for members in inside:
            traffic.reopen(run, members)
        traffic.select(run, self._plan, self._both)
        for generation, members in zip((self._old, self._new), inside, strict=True):
            names = {pod.name for pod in members}
            run.ray.tell([pod for pod in run.pods(generation) if pod.name not in names], protocol.CLOSE)
        run.announce("Rolling", f"{self._new}: at {float(share):.0%} of its size")

    def _watch(self) -> None:
        """A load balancer gets `overlap` to find the new workers before old ones go."""
        run, settings = self._run, self._plan.settings
        end = run.clock.now() + max(settings.overlap, min(settings.bake, _STEP_BAKE) if self._bake else 0)
        while not self._poll() or run.clock.now() < end:
            run.clock.sleep(POLL)

    def _shrink(self, share: Fraction) -> None:
        """Replicas leave before workers do."""
        run, plan, generation = self._run, self._plan, self._old
        whole, live = self._size(generation).pods, live_pods(run, generation)
        pods = {group: min(size, live.get(group, 0)) for group, size in part_of(whole, share).items()}
        told = self._lower(min(share, fraction_of(whole, live) or share))
        if told:
            self._require_room(wait_for_leavers(run, plan, generation, self._poll), pods)
        set_pods(run, generation, pods, {})
        wait_for_leavers(run, plan, generation, self._poll, blind=not told)
        run.announce("Rolling", f"{generation}: at {float(share):.0%} of its size")

    def _require_room(self, snapshot: Snapshot, pods: dict[str, int]) -> None:
        """Serve keeps one replica of each deployment at any capacity, and the last one must not lose its worker."""
        left = {pod.ip for group, size in pods.items() for pod in [p for p in snapshot.pods if p.group == group][:size]}
        nodes = [node for node in snapshot.nodes or () if node.ip in left]
        if len(nodes) == len(left) and any(shortfalls((snapshot.serve or Serve()).deployments, nodes)):
            raise ReleaseFailed(f"the replicas of {self._old} do not fit fewer workers. Raise rollout.maxSurge")

    def _poll(self) -> bool:
        self._label(self._old)
        return self._bake.poll() if self._bake else True

    def _label(self, generation: str) -> list[Pod]:
        """Traffic follows the number of endpoints, so a head, which adds no capacity, is left out if it can be."""
        pods = self._run.cluster.pods(self._run.record.selector(generation))
        has_workers = any(pod.serving and not pod.is_head for pod in pods)
        members = [pod for pod in pods if not (pod.is_head and has_workers) or pod.matches(self._both)]
        traffic.label(self._run, members, self._both)
        return members

    def _settle(self, generation: str, share: Fraction, pods: dict[str, int], timeout: float) -> None:
        exclude_head = self._run.record.generations[generation].exclude_head
        gate = Gate(self._run, generation, pods, exclude_head, timeout, fresh=False)
        gate.settle(self._config(generation, share, look(self._run, generation, timeout)), self._poll if pods else None)

    def _lower(self, share: Fraction) -> bool:
        """With no gate, since a generation on its way out need not be well. False if Serve cannot be told."""
        run, end = self._run, self._run.clock.now() + _FALLING_PATIENCE
        while run.clock.now() < end:
            snapshot = observe(run.cluster, run.ray, self._old)
            if snapshot.head and snapshot.serve:
                with suppress(PodUnreachable, ConfigRejected):
                    run.ray.apply(snapshot.head, self._config(self._old, share, snapshot))
                    return True
            run.clock.sleep(POLL)
        run.progress.warn(f"Serve in {self._old} does not answer, so its workers leave with their replicas on them.")
        return False

    def _config(self, generation: str, share: Fraction, snapshot: Snapshot) -> Document:
        last_good = read_runtime(self._run.cluster, generation).serve
        if last_good is None:
            raise ReleaseFailed(f"the Secret of {generation} has lost its Serve config")
        held = serve.pinned(last_good, self._size(generation).replicas, exactly=True)
        patient = patient_options(snapshot, self._plan.settings.drain_timeout)
        return serve.at_capacity(serve.with_all_options(held, patient), share)

    def _size(self, generation: str) -> Size:
        entry = self._run.record.generations[generation]
        return entry.held or Size(pods=entry.sizes)
