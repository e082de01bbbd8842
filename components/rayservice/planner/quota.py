"""What quota a run needs in the service's queue."""

from decimal import Decimal

from rayservice.health.waiting import describe_queue
from rayservice.manifests.scheduling import queue_of
from rayservice.model.groups import TPU
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.scheduling import SCHEDULERS
from rayservice.model.units import format_duration
from rayservice.state.record import Strategy
from rayservice.state.resources import format_amount

from .peak import now_and_at_peak
from .planner import PlanResult

_UNITS = {"cpu": "CPU", "memory": "memory", "gpu": "GPU", TPU: "TPU"}


def quota(service: ResolvedSpec, found: PlanResult, strategy: Strategy) -> list[str]:
    """Returns a line of the preview for each queue that a release goes through."""
    queues = {
        queue_of(given, group.pod())
        for release in service.releases
        if (given := release.spec.scheduling) and SCHEDULERS[given.scheduler].has_queues and not found.plan.suspend
        for group in release.groups
    }
    lines = []
    for queue in sorted(queues):
        amounts = now_and_at_peak(service, found, strategy, queue)
        peak = _listed({name: most for name, (_, most) in amounts.items()}) or "nothing"
        more = _listed({name: most - now for name, (now, most) in amounts.items()})
        wait = f"; waits for it up to {format_duration(found.plan.settings.queue_timeout)}"
        change = f"{more} more than now{wait}" if more else "no more than now"
        lines.append(f"{peak} in {describe_queue(queue)} at the peak, which is {change}")
    return lines


def _listed(amounts: dict[str, Decimal]) -> str:
    return ", ".join(f"{format_amount(name, amount)} {_UNITS[name]}" for name, amount in amounts.items() if amount)
