"""Sets what the Services select.

Each Service gets a selector that no other has, which AKS's Deployment Safeguards require. Services that select the same
pods differ by redundant labels: those that all of these pods carry anyway.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations

from rayservice.pod import protocol
from rayservice.rollout.errors import RolloutError
from rayservice.rollout.run import QUICK_POLL, Run
from rayservice.state import names
from rayservice.state.identity import digest
from rayservice.state.live import is_selected
from rayservice.state.observations import LiveObject, Pod
from rayservice.state.plan import Plan

_TRIAL_TIMEOUT = 300
_TRIAL_POLL = 0.1
_ENDPOINTS_TIMEOUT = 30
_KEEP_ALIVE_TIMEOUT = 3


def set_selector(run: Run, plan: Plan, generation: str | None) -> None:
    """Makes the serve and head Services select a generation, or nothing. Writes only what differs."""
    set_serve_selector(run, plan, run.record.selector(generation))
    head = run.cluster.find("Service", names.head_service_name(run.cluster.service))
    if head and not head.selects(names.head_selector(generation)):
        _select(run, head.name, names.head_selector(generation))
    if generation:
        enable_keep_alive(run, run.pods(generation))


def set_serve_selector(run: Run, plan: Plan, selector: Mapping[str, str]) -> None:
    """Also moves a serve Service under an earlier name, until Pulumi deletes it."""
    is_there = {service.name: service.selects(selector) for service in run.cluster.serve_services()}
    behind = [name for name in sorted({plan.serve_service, *is_there}) if not is_there.get(name)]
    if not behind:
        return
    serving = _wait_for_trial_endpoints(run, plan, selector)
    run.left_at.clear()  # A generation may have come back since it was seen to leave.
    _withdraw_standby(run, selector)
    for name in behind:
        _select(run, name, selector, may_be_plain=True)
    run.history.split(Counter(pod.generation for pod in serving))


def set_standby_selector(run: Run, generation: str | None, only_from: str | None = None) -> None:
    """With `only_from`, changes the standby Service only if it selects that generation now."""
    service = run.cluster.find("Service", names.standby_service_name(run.cluster.service))
    selector = run.record.selector(generation)
    if generation:
        enable_keep_alive(run, run.pods(generation))
    if service and not service.selects(selector) and only_from in (None, service.selector.get(names.GENERATION_LABEL)):
        _select(run, service.name, selector)


def move_standby_service(run: Run, standby: str, propagation: float) -> None:
    """After a swap the standby Service leads to the promoted generation. Returns once it has stopped doing so.

    A proxy that connected through it any sooner would keep that connection, and answer the standby's requests itself.
    """

    def leads_elsewhere() -> bool:
        listed = {item.pod for item in run.cluster.endpoints(names.standby_service_name(run.cluster.service))}
        return bool(listed - {pod.name for pod in run.pods(standby)})

    if not leads_elsewhere():
        return
    set_standby_selector(run, standby)
    end = run.now() + _ENDPOINTS_TIMEOUT
    while leads_elsewhere() and run.now() < end:
        run.sleep(QUICK_POLL)
    run.sleep(propagation)


def _withdraw_standby(run: Run, selector: Mapping[str, str]) -> None:
    """A generation that is about to leave the serve Service must be drained before it is the standby again."""
    service = run.cluster.find("Service", names.standby_service_name(run.cluster.service))
    selected = service.selector.get(names.GENERATION_LABEL) if service else None
    for generation in dict.fromkeys((run.record.standby, selected)):
        if generation and has_traffic(run, generation) and not any(p.matches(selector) for p in run.pods(generation)):
            set_standby_selector(run, None, only_from=generation)
            if run.record.standby == generation:
                run.writer.save(run.record.but(standby=None))


def _wait_for_trial_endpoints(run: Run, plan: Plan, selector: Mapping[str, str]) -> list[Pod]:
    """Waits until the endpoints controller knows the Ready pods as we do, and returns them.

    It hears of pods and of Services separately, and after an API outage its view of pods can be a minute old. A
    selector that it hears of first would leave the Service with no endpoints.
    """
    trial, end = names.trial_service_name(plan.generation), run.now() + _TRIAL_TIMEOUT
    while serving := [pod for pod in run.cluster.pods(selector) if pod.serving]:
        listed = run.cluster.endpoints(_select_for_trial(run, trial, serving))
        if {pod.name for pod in serving} <= {item.pod for item in listed if item.ready}:
            break
        if run.now() >= end:
            raise RolloutError(f"Kubernetes does not list the Ready pods as endpoints of Service {trial}.")
        run.progress.show("waiting for Kubernetes to list the pods as endpoints")
        run.sleep(_TRIAL_POLL)
    return serving


def selector_of_both(one: Mapping[str, str], other: Mapping[str, str]) -> dict[str, str]:
    """Returns a selector that matches only the pods that are given it as a label, and so never a standby."""
    return {names.OVERLAP_LABEL: digest(sorted(map(digest, (dict(one), dict(other)))))[:16]}


def label(run: Run, pods: Iterable[Pod], labels: Mapping[str, str]) -> None:
    for pod in pods:
        if not pod.matches(labels):
            run.writer.label(pod, labels)


def enable_keep_alive(run: Run, pods: Sequence[Pod]) -> None:
    """Lets pods keep connections alive again. One that misses this loses nothing, but its clients reconnect."""
    end = run.now() + _KEEP_ALIVE_TIMEOUT
    if None in run.writer.orders.send(pods, protocol.OPEN).values():
        while run.writer.orders.is_undelivered(protocol.OPEN) and run.now() < end:
            run.sleep(QUICK_POLL)


def disable_keep_alive(run: Run, generation: str) -> None:
    """Ends the kept-alive connections once the endpoints follow the selector, which moves only new ones."""
    end = run.now() + _ENDPOINTS_TIMEOUT
    while is_in_endpoints(run, generation) and run.now() < end:
        run.sleep(QUICK_POLL)
    run.writer.orders.send(run.pods(generation), protocol.CLOSE)


def has_traffic(run: Run, generation: str | None) -> bool:
    """Whether a serve Service selects the generation."""
    return generation is not None and is_selected(generation, run.cluster.serve_services(), run.pods(generation))


def is_in_endpoints(run: Run, generation: str) -> bool:
    listed = {item.pod for service in run.cluster.serve_services() for item in run.cluster.endpoints(service.name)}
    if any(pod.name in listed for pod in run.pods(generation)):
        run.left_at.pop(generation, None)
        return True
    run.left_at.setdefault(generation, run.now())
    return False


def _select(run: Run, name: str, selector: Mapping[str, str], *, may_be_plain: bool = False) -> None:
    """Makes a Service select these pods. The plain selector is left to a serve Service or a generation's own."""
    if selector == names.NOTHING:
        run.writer.select(name, names.idle_selector(name))
        return
    others = [item for item in run.cluster.services() if item.name != name]
    taken = [item.selector for item in others if not _is_trial(item)]
    free = (form for form in _equivalent_selectors(run, selector, may_be_plain) if form not in taken)
    chosen = next(free, selector)  # Pods that are not ours may have no label to spare.
    for item in others:
        if _is_trial(item) and item.selector == chosen:
            run.writer.select(item.name, names.idle_selector(item.name))
    run.writer.select(name, chosen)


def _select_for_trial(run: Run, trial: str, pods: Sequence[Pod]) -> str:
    """Returns a Service that selects every lasting label of the pods: one that does so already, or else `trial`."""
    shared = {key: value for key, value in pods[0].labels.items() if all(pod.matches({key: value}) for pod in pods)}
    shared = {key: value for key, value in shared.items() if key not in (names.ROLE_LABEL, names.PHASE_LABEL)}
    if holder := next((item for item in run.cluster.services() if item.selector == shared), None):
        return holder.name
    run.writer.select(trial, shared)
    return trial


def _equivalent_selectors(run: Run, selector: Mapping[str, str], may_be_plain: bool) -> Iterator[Mapping[str, str]]:
    """Yields selectors that match the same pods, now and later, the shortest first."""
    if may_be_plain:
        yield selector
    generation = selector.get(names.GENERATION_LABEL)
    if generation in run.record.generations:  # No template can take this label away.
        yield {**selector, names.SERVICE_LABEL: run.cluster.service}
    pods = run.cluster.pods(selector)
    generations = {generation, *(pod.generation for pod in pods)}
    carriers = [pod.labels for pod in pods]
    carriers += [group.labels for group in run.cluster.groups() if group.generation in generations]
    labels = names.service_labels(run.cluster.service).items()
    redundant = [label for label in labels if carriers and all(label in carrier.items() for carrier in carriers)]
    for count in range(1, len(redundant) + 1):
        yield from ({**selector, **dict(extra)} for extra in combinations(redundant, count))


def _is_trial(service: LiveObject) -> bool:
    return service.name == names.trial_service_name(service.generation or "")
