"""Rules on a service's resources, and on the labels that name its owner."""

from collections.abc import Iterable, Iterator
from decimal import Decimal

from rayservice.model.fields import Document
from rayservice.model.groups import Group
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.scaler import scaler_specs
from rayservice.model.units import parse_quantity, surge_of
from rayservice.state.resources import container_requests, format_amount, pod_request

from .rule import Rule, Settings, Subject, names, switch

_BUDGETS = ("cpu", "memory", "gpu")


def _declared(subject: Subject, settings: Settings) -> Iterator[str]:
    for place, container in subject.containers():
        limits = container.get("resources", {}).get("limits", {})
        if not container_requests(container)["cpu"]:
            yield f"{place} has no CPU request"
        if "memory" not in limits:
            yield f"{place} has no memory limit"
        if settings["requireCpuLimit"] and "cpu" not in limits:
            yield f"{place} has no CPU limit"


def _within_budget(subject: Subject, settings: Settings) -> Iterator[str]:
    service, standby = subject.service, subject.standby.service.groups if subject.standby else ()
    for resource in (resource for resource in _BUDGETS if settings[resource] is not None):
        at_rest = _request(resource, ((group, group.replicas.max) for group in (*service.groups, *standby)))
        extra = _request(resource, ((group, _surge_pods(service, group)) for group in service.groups))
        scalers = [_of_scaler(resource, item.service) for item in (subject, subject.standby) if item]
        at_rest += sum(scalers)
        extra += scalers[0] * _surge_pods(service, service.groups[0])
        budget = parse_quantity(settings[resource])
        if at_rest + extra > budget:
            peak, rest, allowed = (format_amount(resource, amount) for amount in (at_rest + extra, at_rest, budget))
            yield f"{resource} peaks at {peak} during an update ({rest} at rest), and the budget is {allowed}"


def _request(resource: str, pods: Iterable[tuple[Group, int]]) -> Decimal:
    return sum((pod_request(group.pod()["spec"], resource) * count * group.hosts for group, count in pods), Decimal())


def _surge_pods(service: ResolvedSpec, group: Group) -> int:
    rollout, size = service.spec.rollout, group.replicas.max
    return {"recreate": 0, "rolling": min(size, surge_of(rollout.max_surge, size))}.get(rollout.strategy, size)


def _of_scaler(resource: str, service: ResolvedSpec) -> Decimal:
    return sum((pod_request(spec, resource) for spec in scaler_specs(service)), Decimal())


def _labelled(subject: Subject, settings: Settings) -> Iterator[str]:
    for label in settings["labels"]:
        if not subject.service.spec.labels.get(label):
            yield f"labels lacks {label}"


def _budget(what: str) -> Document:
    pattern = r"^[0-9]+(\.[0-9]+)?([KMGTP]i|[mkMGTP])?$"
    return {"type": ["string", "number"], "pattern": pattern, "minimum": 0, "description": f"{what}. By default any."}


RULES = (
    Rule(
        "requests-and-limits",
        "A pod that does not declare its size is placed blindly, and Ray takes the whole node for its own.",
        "Set cpu and memory on each group, and resources on each container of your own.",
        "medium",
        _declared,
        {"requireCpuLimit": switch("Ask for a CPU limit too.")},
    ),
    Rule(
        "resource-budget",
        "An update runs two generations at once, and stalls if the cluster has room for only one.",
        "Use fewer or smaller pods, or have the budget raised.",
        "medium",
        _within_budget,
        {
            "cpu": _budget("CPUs per service"),
            "memory": _budget("Memory per service"),
            "gpu": _budget("GPUs per service"),
        },
    ),
    Rule(
        "required-labels",
        "Costs and alerts reach a service's owner by its labels.",
        "Add them to the service's labels.",
        "low",
        _labelled,
        {"labels": names("The labels that each service must have.")},
    ),
)
