"""What must hold after every write. It judges by the world, not by what the rollout says of itself."""

from itertools import combinations

from rayservice.model.groups import HEAD_GROUP
from rayservice.state import names
from rayservice.state.record import Strategy
from tests.unit.rollout import splits
from tests.unit.rollout.configs import GATE_FLAWS, MIN_DRAIN
from tests.unit.rollout.world import flaw_in


def shared_selectors(world):
    """Gatekeeper's K8sUniqueServiceSelector: two selectors are the same if they have identical keys and values."""
    pairs = combinations([item for item in world.services() if not item.edited], 2)
    return {
        (*sorted((one.name, other.name)), frozenset(one.selector.items()))
        for one, other in pairs
        if one.selector == other.selector
    }


class Promise:
    def __init__(self, world, suspending=False):
        self._world, self._may_go_dark = world, suspending
        self.cuts_allowed = False
        self._left_shared = shared_selectors(world)
        self.excuse()

    def excuse(self):
        """Takes the world as it is now, after something other than this run has changed it."""
        world, record = self._world, self._world.record()
        self._answering = self._services_with_pods()
        self._selected = self._selected_generations()
        # A suspension is finished, and a recreation is undone, with the downtime that the earlier run was allowed.
        self._may_go_dark |= bool(record and record.strategy in (Strategy.SUSPEND, Strategy.RECREATE))
        self._may_go_dark |= world.was_recreating

    def check_lease(self, runner, what):
        record = self._world.record()
        assert record is None or record.runner == runner, f"'{what}' takes effect, from a run that has lost the lease"

    def check_stop(self, generation):
        assert generation not in self._selected_generations(edited=True), f"{generation} is selected, and is stopped"
        assert self.cuts_allowed or generation not in splits.targets(self._world), f"{generation} is forwarded to"

    def check_scale(self, deployment, replicas):
        """The selected generations keep as many workers between them as the smallest of them was asked to have."""
        world, selected = self._world, self._selected_generations(edited=True)
        group = deployment.labels.get(names.GROUP_LABEL)
        if replicas >= deployment.replicas or deployment.generation not in selected or not group:
            return
        if group == HEAD_GROUP:
            self.check_stop(deployment.generation)
        running = {item.generation for item in world.deployments() if item.replicas} - {deployment.generation}
        others = running if self._is_edited() else running & selected
        sides = [item for name in others for item in world.deployments(name) if item.labels[names.GROUP_LABEL] == group]
        wanted = min(world.min_workers[item.generation] for item in (deployment, *sides))
        left = replicas + sum(item.replicas for item in sides)
        assert left >= wanted, (
            f"{deployment.generation} is selected, and shrinks until {left} of {wanted} workers serve"
        )

    def check(self, stopped=()):
        self._check_selected()
        self._check_unique_selectors()
        self._check_splits_lead_away()
        for generation in self._world.generations():
            flaw = flaw_in(self._world.runtime(generation)["serve"])
            assert flaw not in GATE_FLAWS, f"the last good config of {generation} has the flaw {flaw}"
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

    def _check_unique_selectors(self):
        """Those that were shared before the run, which only 063d03c leaves, may stay so until they change."""
        shared = shared_selectors(self._world)
        assert shared <= self._left_shared, f"Services have the same selector: {shared - self._left_shared}"
        self._left_shared = shared

    def _check_splits_lead_away(self):
        for pod in self._world.pods.values():
            for *_, targets in splits.in_force(self._world, pod):
                assert targets[0].generation != pod.generation, f"{pod.generation} forwards to itself"

    def _check_selected(self):
        world, selected = self._world, self._selected_generations()
        for generation in selected - self._selected:
            assert generation in world.proven, f"{generation} is selected, and was never seen ready"
        for generation in selected:
            assert generation in world.generations(), f"{generation} is selected, and does not exist"
            head = world.head(generation)
            if head and not head.had_traffic:
                flaw = head.flaw or flaw_in(world.runtime(generation)["serve"] or head.config)
                assert flaw not in GATE_FLAWS, f"{generation} is selected, with the flaw {flaw}"
        for generation in splits.targets(world):
            flaw = flaw_in(world.runtime(generation)["serve"])
            assert generation in world.proven, f"{generation} is forwarded to, and was never seen ready"
            assert flaw not in GATE_FLAWS, f"{generation} is forwarded to, with the flaw {flaw}"
        self._selected = selected

    def _is_edited(self):
        return any(service.edited for service in self._world.serve_services())

    def _selected_generations(self, edited=False):
        selectors = [service.selector for service in self._world.serve_services() if edited or not service.edited]
        by_pod = {pod.generation for pod in self._world.pods.values() if any(map(pod.matches, selectors))}
        return (by_pod | {selector.get(names.GENERATION_LABEL) for selector in selectors}) - {None}

    def _services_with_pods(self):
        return {item.name for item in self._world.serve_services() if not item.edited and self._world.behind(item)}
