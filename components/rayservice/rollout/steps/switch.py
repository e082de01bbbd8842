"""Moving the Services from one generation to another."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from rayservice.model.units import format_duration
from rayservice.pod import protocol
from rayservice.rollout.errors import RolloutError
from rayservice.rollout.run import POLL, QUICK_POLL, Run
from rayservice.state import names
from rayservice.state.identity import digest
from rayservice.state.observations import LiveObject, Pod
from rayservice.state.plan import Plan

_TRIAL_WAIT = 300
_TRIAL_POLL = 0.1
_ENDPOINTS_WAIT = 30
_REOPEN_WAIT = 3


def point(run: Run, plan: Plan, generation: str | None) -> None:
    """Makes the Services select a generation, or nothing. Writes only what differs."""
    if generation:
        reopen(run, run.pods(generation))
    select(run, plan, run.record.selector(generation))
    head = run.cluster.find("Service", names.head_service_name(run.cluster.service))
    if head and head.selector != names.head_selector(generation):
        run.cluster.select(head.name, names.head_selector(generation))


def reopen(run: Run, pods: Sequence[Pod]) -> None:
    """Lets pods keep connections alive again. One that misses this loses nothing, but its clients reconnect."""
    end = run.clock.now() + _REOPEN_WAIT
    while None in run.ray.tell(pods, protocol.OPEN).values() and run.clock.now() < end:
        run.clock.sleep(QUICK_POLL)


def point_standby(run: Run, generation: str | None, only_from: str | None = None) -> None:
    """With `only_from`, only if the standby Service selects that generation now."""
    service, selector = (
        run.cluster.find("Service", names.standby_service_name(run.cluster.service)),
        run.record.selector(generation),
    )
    if service and service.selector != selector and only_from in (None, service.selector.get(names.GENERATION_LABEL)):
        run.cluster.select(service.name, selector)


def select(run: Run, plan: Plan, selector: Mapping[str, str]) -> None:
    """A serve Service under an earlier name goes along, until Pulumi deletes it."""
    current = {service.name: service.selector for service in run.cluster.serve_services()}
    behind = [name for name in sorted({plan.serve_service, *current}) if current.get(name) != selector]
    if behind:
        _try_out(run, plan, selector)
    for name in behind:
        run.save(lambda record: record)  # Stops here if another run has taken over.
        run.cluster.select(name, selector)


def _try_out(run: Run, plan: Plan, selector: Mapping[str, str]) -> None:
    """Waits until the endpoints controller knows the pods as we do.

    It hears of pods and of Services separately, and after an API outage its view of pods can be a minute old. A
    selector that it hears of first would leave the Service with no endpoints.
    """
    trial, end = names.trial_service_name(plan.generation), run.clock.now() + _TRIAL_WAIT
    if not run.can_serve(selector):
        return
    run.cluster.select(trial, selector)
    while True:
        serving = {pod.name for pod in run.cluster.pods(selector) if pod.serving}
        if serving <= {item.pod for item in run.cluster.endpoints(trial) if item.ready}:
            return
        if run.clock.now() >= end:
            raise RolloutError(f"Kubernetes does not list the Ready pods as endpoints of Service {trial}.")
        run.progress.show("waiting for Kubernetes to list the pods as endpoints")
        run.clock.sleep(_TRIAL_POLL)


def overlap(
    run: Run, plan: Plan, source: Mapping[str, str], target: Mapping[str, str], poll: Callable[[], object]
) -> None:
    """Keeps both sides behind the Service, for a load balancer that drops targets at once and adds them late."""
    if not plan.settings.overlap or not run.can_serve(source):
        return
    if all(service.selector == target for service in run.cluster.serve_services()):
        return
    both = selector_of_both(source, target)
    label(run, (*run.cluster.pods(source), *run.cluster.pods(target)), both)
    select(run, plan, both)
    end = run.clock.now() + plan.settings.overlap
    while (left := end - run.clock.now()) > 0:
        run.progress.show(f"both generations are behind the Service, {format_duration(left)} left")
        poll()
        run.clock.sleep(min(POLL, left))
        label(run, (*run.cluster.pods(source), *run.cluster.pods(target)), both)


def selector_of_both(one: Mapping[str, str], other: Mapping[str, str]) -> dict[str, str]:
    """Matches only the pods that are given it as a label, so never a standby or a failed generation."""
    return {names.OVERLAP_LABEL: digest(sorted(map(digest, (dict(one), dict(other)))))[:16]}


def label(run: Run, pods: Iterable[Pod], labels: Mapping[str, str]) -> None:
    for pod in pods:
        if not pod.matches(labels):
            run.cluster.label_pod(pod.name, labels)


def disable_keep_alive(run: Run, generation: str) -> None:
    """A selector moves only new connections. Once the endpoints follow it, the kept-alive ones are ended too."""
    run.left_at.pop(generation, None)  # It may have left before in this run, and come back.
    end = run.clock.now() + _ENDPOINTS_WAIT
    while is_in_endpoints(run, generation) and run.clock.now() < end:
        run.clock.sleep(QUICK_POLL)
    run.ray.tell(run.pods(generation), protocol.CLOSE)


def is_selected(services: Iterable[LiveObject], pods: Sequence[Pod]) -> bool:
    return any(pod.matches(service.selector) for service in services for pod in pods)


def is_in_endpoints(run: Run, generation: str) -> bool:
    listed = {item.pod for service in run.cluster.serve_services() for item in run.cluster.endpoints(service.name)}
    if any(pod.name in listed for pod in run.pods(generation)):
        run.left_at.pop(generation, None)
        return True
    run.left_at.setdefault(generation, run.clock.now())
    return False
