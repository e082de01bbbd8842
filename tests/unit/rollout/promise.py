"""What must hold after every write. It judges by the world, not by what the rollout says of itself."""

from rayservice.model.groups import HEAD_GROUP
from rayservice.state import names
from rayservice.state.record import Phase
from tests.unit.rollout.configs import GATE_FLAWS, MIN_DRAIN
from tests.unit.rollout.world import flaw_in


class Promise:
    def __init__(self, world, suspending=False):
        self._world = world
        record = world.record()
        self._may_go_dark = suspending or bool(record and record.phase == Phase.SUSPENDING)
        # What was recreated is undone the same way.
        stopped = record and record.previous and not any(item.replicas for item in world.deployments(record.previous))
        stopped = stopped or (record and record.phase == Phase.RECREATING)
        self._may_go_dark |= bool(stopped)
        self._answering = self._services_with_pods()
        self._selected = self._selected_generations()
        self.cuts_allowed = False

    def check(self, stopped=()):
        self._check_selected()
        answering = self._services_with_pods()
        dark = (self._answering - answering) & {service.name for service in self._world.serve_services()}
        assert self._may_go_dark or not dark, f"no ready pod is left behind {dark}"
        self._answering = answering
        for pod in stopped:
            # A worker that is stopped alone drains by itself. Without the head, no proxy can answer.
            if pod.finished or pod.group == HEAD_GROUP:
                self.check_drained(pod.generation)

    def check_drained(self, generation):
        world = self._world
        for pod in () if self.cuts_allowed else world.pods_of(generation):
            assert not world.has_clients(pod), f"{generation} is stopped while {pod.name} has clients"
            assert world.now - pod.last_listed >= MIN_DRAIN, f"{pod.name} is stopped before minDrain has passed"

    def _check_selected(self):
        world, selected = self._world, self._selected_generations()
        for generation in selected - self._selected:
            assert generation in world.proven, f"{generation} is selected, and was never seen whole"
        for generation in selected:
            assert generation in world.generations(), f"{generation} is selected, and does not exist"
            head = world.head(generation)
            if head and not head.had_traffic:
                flaw = head.flaw or flaw_in(world.runtime(generation)["serve"] or head.config)
                assert flaw not in GATE_FLAWS, f"{generation} is selected, with the flaw {flaw}"
        self._selected = selected

    def _selected_generations(self):
        selectors = [service.selector for service in self._world.serve_services() if not service.edited]
        by_pod = {pod.generation for pod in self._world.pods.values() if any(map(pod.matches, selectors))}
        return (by_pod | {selector.get(names.GENERATION_LABEL) for selector in selectors}) - {None}

    def _services_with_pods(self):
        return {item.name for item in self._world.serve_services() if not item.edited and self._world.behind(item)}
