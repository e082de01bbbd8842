"""The phase CANARY: the stable generation keeps the Service, and hands the candidate more requests in each step."""

from fractions import Fraction

from rayservice.model import serve
from rayservice.model.canary import Analysis, CanaryStep, percent, ratio
from rayservice.model.fields import Document
from rayservice.model.units import format_duration
from rayservice.pod import protocol
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.run import Run
from rayservice.rollout.runtime import read_runtime
from rayservice.rollout.stopwatch import MAX_UNOBSERVED, look
from rayservice.state.canary import Skip, fraction_for, steps_of, why_not_split
from rayservice.state.observations import Deployment, Serve, Snapshot
from rayservice.state.plan import Plan
from rayservice.state.reasons import Reason
from rayservice.state.record import Strategy
from rayservice.state.sizes import Size, following, larger, part_of

from .bake import Bake, require_ready_pod
from .disruption_budget import set_budget
from .drain import drain
from .forwarding import end_step, order_step
from .gate import pass_gate
from .readiness import Readiness
from .sizes import full_size, live_size, set_pods, starting_size

_RENEWAL = 3
_NOT_FORWARDING_GRACE = 60
_PIN_TIMEOUT = 30


def take_steps(run: Run, plan: Plan) -> None:
    """Ends with the weight at 0 again, and unless the update is a rolling one, with the candidate at its full size."""
    if stable := run.record.stable:
        canary = Canary(run, plan, stable)
        try:
            with run.watching(canary.keep_weight):
                canary.complete()
        except ReleaseFailed:
            with run.watching(None):
                canary.end()
            raise
        canary.end()


class Canary:
    def __init__(self, run: Run, plan: Plan, stable: str) -> None:
        self._run, self._plan, self._stable, self._new = run, plan, stable, plan.generation
        self._is_rolling = run.record.strategy == Strategy.ROLLING
        self._bake: Bake | None = None
        self._weight, self._next_renewal, self._last_forwarding = Fraction(0), 0.0, 0.0
        self._last_answer, self._has_warned = 0.0, False

    def complete(self) -> None:
        run, update, total = self._run, self._run.record.update, len(self._plan.settings.canary)
        assert update
        steps = steps_of(run.record, self._plan, update.strategy)
        pods = run.pods(self._stable)
        if skip := why_not_split(run.record, self._stable, pods, run.ray.tell(pods, protocol.REPORT), self._serves_tls):
            self._skip(skip)
        else:
            self._pin_stable()
            for number, step in enumerate(steps, total - len(steps) + 1):
                run.writer.save(run.record.but(update=update.but(canary_weight=step.weight)))
                self._take(step, f"step {number} of {total}")
        if not self._is_rolling:
            self._grow("100%")
            self._match_replicas_autoscaled_in_code()

    def keep_weight(self) -> None:
        """Runs during every wait. The order lapses unless it is renewed, and pods come and go on both sides."""
        require_ready_pod(self._run)
        if self._weight and self._run.now() >= self._next_renewal:
            self._order()

    def end(self) -> None:
        self._weight = Fraction(0)
        end_step(self._run, self._stable)
        self._run.history.split({self._stable: 1})

    @property
    def _serves_tls(self) -> bool:
        return serve.uses_tls(self._plan.serve)

    def _skip(self, why: Skip) -> None:
        text = f"{self._stable} {why}, so the steps of rollout.canary are skipped"
        self._run.progress.warn(f"{text}.")
        self._run.announce("CanarySkipped", text, warning=True)

    def _take(self, step: CanaryStep, title: str) -> None:
        run, weight = self._run, ratio(step.weight)
        if not self._is_rolling:
            self._grow(step.weight)
        elif weight > (surge := run.record.generations[self._new].fraction):
            text = f"rollout.maxSurge has room for {percent(surge)} of the requests"
            run.progress.warn(f"{text}, so {title} of the canary has that weight, and not {step.weight}.")
            weight = surge
        settings = self._plan.settings.analysis or Analysis()
        if step.min_requests is not None:
            settings = settings.model_copy(update={"min_requests": step.min_requests})
        self._bake = Bake(run, self._plan, analysis=settings, weight=percent(weight))
        self._bake.poll()  # Its counts begin here.
        self._weight, self._last_forwarding, self._last_answer = weight, run.now(), run.now()
        while not self._order():
            run.progress.show(f"{self._stable}: waiting for its proxies to reach {self._new}")
            run.sleep(_RENEWAL)
        run.history.split({self._stable: float(1 - weight), self._new: float(weight)})
        share = f"{percent(weight)} of the requests for {format_duration(step.duration)}"
        run.announce("Canary", f"{self._new}: has {share} ({title})")
        self._bake.hold(self._bake.elapsed + step.duration, f"canary at {percent(weight)} ({title})")

    def _order(self) -> bool:
        """Returns whether any pod follows the order. One that does not is no reason to hold up its replacement."""
        run, self._next_renewal = self._run, float("inf")  # Sending waits too, and must not begin again meanwhile.
        reports = order_step(run, self._stable, self._new, float(self._weight))
        self._next_renewal = run.now() + _RENEWAL
        idle = [pod for pod, report in reports.items() if not (report and report.is_splitting(protocol.STEP))]
        if not any(reports.values()):  # Time in which nothing can be seen counts for neither side.
            self._last_forwarding = run.now()
            if run.now() >= self._last_answer + MAX_UNOBSERVED:
                text = f"no pod of {self._stable} has confirmed its weight for {format_duration(MAX_UNOBSERVED)}"
                raise ReleaseFailed(Reason.UNOBSERVABLE, f"{text}.\nThat says nothing about the release.")
            return False
        self._last_answer = run.now()
        if len(idle) < len(reports):
            self._last_forwarding = run.now()
            if idle and not self._has_warned:
                self._has_warned = True
                run.progress.warn(f"Pod {idle[0]} did not confirm the canary's weight, so the weight may be lower.")
        elif run.now() >= self._last_forwarding + _NOT_FORWARDING_GRACE:
            fix = "Does a NetworkPolicy keep them apart? To update without a canary, set rollout.canary: []."
            raise ReleaseFailed(Reason.NOT_FORWARDED, f"no pod of {self._stable} forwards requests to it.\n{fix}")
        return len(idle) < len(reports)

    def _pin_stable(self) -> None:
        """Keeps its autoscalers from shrinking it as its part falls, since it may get all requests back at once."""
        run, entry = self._run, self._run.record.generations[self._stable]
        last_good = read_runtime(run, self._stable).serve
        for item in _autoscaled_in_code(run.observe(self._stable), last_good or self._plan.serve):
            run.progress.warn(f"In {self._stable}, {item} may shrink: its autoscaling_config is in the code only.")
        if not (last_good and (entry.max_sizes or serve.autoscales(last_good))):
            return
        size = full_size(run, self._stable)
        run.update_generation(self._stable, pinned=size)
        set_pods(run, self._stable, size.pods, entry.max_sizes)
        readiness = Readiness(run, self._stable, {}, entry.exclude_head, _PIN_TIMEOUT)
        try:
            readiness.settle(serve.pinned(last_good, size.replicas))
        except ReleaseFailed as failure:  # The update may be the cure for what is wrong with it.
            run.progress.warn(f"{self._stable} may shrink during the canary, since it is not healthy: {failure.reason}")

    def _grow(self, weight: str) -> None:
        """Gives the candidate the size that a weight needs at today's load. The step before goes on meanwhile."""
        run, plan, entry = self._run, self._plan, self._run.record.generations[self._new]
        config, size = read_runtime(run, self._new).serve or plan.serve, entry.full_size
        if plan.max_sizes or serve.autoscales(config):
            size = following(size, starting_size(plan, self._stable_size()))
        fraction = max(entry.fraction, fraction_for(weight, size, config))
        # Before the first step it is always made sure of, since an earlier run may have ended in the middle of this.
        if self._bake and (size, fraction) == (entry.full_size, entry.fraction):
            return
        run.update_generation(self._new, pinned=size, step=str(fraction))
        pods = part_of(size.pods, fraction)
        set_pods(run, self._new, pods, entry.max_sizes)
        readiness = Readiness(run, self._new, pods, entry.exclude_head, plan.settings.ready_timeout)
        sized = serve.at_capacity(serve.pinned(config, size.replicas), fraction)
        snapshot = readiness.settle(sized, self._bake.poll if self._bake else None)
        readiness.pass_checks(plan.settings.checks)
        set_budget(run, self._new, snapshot, plan.sizes)

    def _match_replicas_autoscaled_in_code(self) -> None:
        """Gives those deployments the stable generation's replicas. That restarts them, so they get no requests."""
        run, plan, entry = self._run, self._plan, self._run.record.generations[self._new]
        config, wanted = read_runtime(run, self._new).serve or plan.serve, entry.full_size.replicas
        found = _autoscaled_in_code(look(run, self._new, plan.settings.ready_timeout), config)
        if any(
            item.target < min(item.max_replicas, wanted.get(item.application, {}).get(item.name, 0)) for item in found
        ):
            self.end()
            drain(run, self._new, is_final=False)
            pass_gate(run, plan, entry.full_size, is_proven_again=True)

    def _stable_size(self) -> Size:
        return larger(full_size(self._run, self._stable), live_size(self._run, self._stable))


def _autoscaled_in_code(snapshot: Snapshot, config: Document) -> list[Deployment]:
    """Returns the deployments that autoscale by bounds that the Serve config does not have, and so cannot change."""
    deployments = (item for item in (snapshot.serve or Serve()).deployments if item.max_replicas)
    return [
        item
        for item in deployments
        if "autoscaling_config" not in serve.listed_deployment(config, item.application, item.name)
    ]
