"""The few lines in which a preview tells a reviewer what an update would do."""

from collections.abc import Iterator

from rayservice.config.stack_file import REVISIONS
from rayservice.model.canary import CanaryStep
from rayservice.model.groups import TPU
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.units import format_duration
from rayservice.state.canary import Skip, steps_of
from rayservice.state.generation import Stage
from rayservice.state.plan import Plan
from rayservice.state.record import Phase, Record, Strategy
from rayservice.state.resources import format_amount

from .peak import RESOURCE_TITLES, extra_at_peak, quota_lines
from .planner import PlanResult
from .review import Review

_MOVES_CLIENTS = ("service.name:", "service.port:")
_NO_STORED_CONFIG = "other settings may change too: what runs was deployed with no history"


def summary(service: ResolvedSpec, found: PlanResult, review: Review, is_as_deployed: bool, is_known: bool) -> str:
    """`is_as_deployed` says that the config is that of the last success, and `is_known` that it has no unknowns."""
    plan, strategy = found.plan, _strategy(found)
    reasons = list(review.releases[plan.generation].changes)
    if plan.standby:
        reasons += (f"standby: {line}" for line in review.releases[plan.standby.generation].changes)
    if not (review.is_complete or is_as_deployed):
        reasons.append(_NO_STORED_CONFIG)
    action = _action(found, strategy) if strategy else None
    standby = _standby(found)
    if action is None:
        stays = "the main release stays as it is" if standby else "nothing changes"
        action = "no pod is touched" if not standby and (reasons or not is_as_deployed) else stays
        action = "reconcile" if review.drift else action
    sections = {
        "Pinned": [_pin(review)] if review.pinned else [],
        "Standby": [*filter(None, [standby]), *_traffic_lines(found.record, plan, found.cannot_split)],
        "Canary": list(_canary_lines(found.record, plan, strategy, found.cannot_split)),
        "Why": reasons,
        "Drift": list(review.drift),
        "Unknown": [] if is_known else ["some values are not known yet, and are taken to change"],
    }
    if strategy or standby or reasons:
        sections["Peak"] = [_peak(service, found, strategy)]
        sections["Quota"] = quota_lines(service, found, strategy or Strategy.IN_PLACE)
        sections["Downtime"] = [_downtime(found, strategy, reasons)]
    if strategy or standby:
        sections["Waits"] = [", ".join(_waits(found, strategy))]
    lines = [
        f"  {'' if index else f'{title}:':<10}{line}"
        for title, section in sections.items()
        for index, line in enumerate(section)
    ]
    return "\n".join([f"{service.name}: {action}", *lines])


def _strategy(found: PlanResult) -> Strategy | None:
    """Returns how the main release will change, or None if it stays as it is."""
    record, plan = found.record, found.plan
    if plan.suspend:
        return None if record.phase == Phase.SUSPENDED else Strategy.SUSPEND
    if record.stable == plan.generation:
        entry = record.generations[plan.generation]
        is_same = all(getattr(entry, key) == value for key, value in plan.passed.items() if key != "exclude_head")
        return None if is_same else Strategy.IN_PLACE
    if record.candidate == plan.generation and record.strategy not in (None, Strategy.STANDBY):
        return record.strategy
    if record.stable is None or record.standby == plan.generation:
        return Strategy.BLUE_GREEN
    return Strategy(plan.settings.strategy)


def _is_resize(found: PlanResult) -> bool:
    entry = found.record.generations.get(found.plan.generation)
    return bool(entry and found.record.stable == found.plan.generation and entry.identity == found.plan.identity)


def _action(found: PlanResult, strategy: Strategy) -> str:
    record, new = found.record, found.plan.generation
    if strategy == Strategy.SUSPEND:
        return "suspend: every pod is drained and stopped"
    if strategy == Strategy.IN_PLACE:
        return f"{'resize' if _is_resize(found) else 'update the applications of'} {new} in place"
    if record.stable is None:
        return f"new generation {new} {'resumes the service' if record.revision else 'is the first to serve'}"
    if record.standby == new:
        return f"swap: all traffic moves from {record.stable} to the standby, {new}"
    if record.candidate == new:
        return f"the interrupted update from {record.stable} to {new} goes on ({strategy})"
    return f"new generation {new} replaces {record.stable} ({strategy})"


def _standby(found: PlanResult) -> str | None:
    record, plan = found.record, found.plan.standby
    if plan is None:
        return f"{record.standby} is stopped" if record.standby not in (None, found.plan.generation) else None
    entry = record.generations.get(plan.generation)
    if entry is None or entry.stage != Stage.GATED:
        replaced = f" replaces {record.standby}" if record.standby not in (None, found.plan.generation) else ""
        return f"new generation {plan.generation}{replaced}, with {'a part of the' if plan.traffic else 'no'} traffic"
    if record.standby != plan.generation:
        return f"{plan.generation} keeps running, as the standby"
    return None if all(getattr(entry, key) == value for key, value in plan.passed.items()) else "is resized in place"


def _pin(review: Review) -> str:
    assert review.pinned
    return f"to revision {review.pinned.revision} by {REVISIONS}; today's image, code and Serve config are not used"


def _peak(service: ResolvedSpec, found: PlanResult, strategy: Strategy | None) -> str:
    extra = {} if found.plan.suspend else extra_at_peak(service, found, strategy or Strategy.IN_PLACE)
    if not any(extra.values()):
        return "no extra CPU, memory or GPU"
    shown = {name: amount for name, amount in extra.items() if amount or name != TPU}
    return ", ".join(f"+{format_amount(name, amount)} {RESOURCE_TITLES[name]}" for name, amount in shown.items())


def _downtime(found: PlanResult, strategy: Strategy | None, reasons: list[str]) -> str:
    if found.plan.suspend:
        return "yes, until the service is resumed"
    if strategy == Strategy.RECREATE:
        return f"yes, from when {found.record.stable} stops until its successor has passed the gate"
    if any(line.startswith(_MOVES_CLIENTS) for line in reasons):
        return "yes, for clients that do not follow to the new address"
    if strategy == Strategy.IN_PLACE and not _is_resize(found):
        return "possible, since the change has traffic before it is checked"
    return "none"


def _waits(found: PlanResult, strategy: Strategy | None) -> Iterator[str]:
    plan = found.plan.standby if strategy is None and found.plan.standby else found.plan
    settings, is_replacing = plan.settings, strategy not in (None, Strategy.IN_PLACE) and found.record.stable
    if strategy != Strategy.SUSPEND:
        yield _gate(plan)
    if is_replacing and strategy in (Strategy.BLUE_GREEN, Strategy.ROLLING):
        yield f"overlap {format_duration(settings.overlap)}"
    if strategy not in (None, Strategy.SUSPEND) and found.record.stable and not _is_resize(found):
        yield f"bake {format_duration(settings.bake)}"
    if found.record.stable:
        yield f"drain {format_duration(settings.min_drain)} to {format_duration(settings.drain_timeout)}"
    if is_replacing and found.record.stable != found.plan.standby_generation:
        yield f"shutdown up to {format_duration(settings.stop_timeout)}"


def _gate(plan: Plan) -> str:
    count = len(plan.settings.checks)
    return f"gate up to {format_duration(plan.settings.ready_timeout)} ({count or 'no'} check{'s' * (count != 1)})"


def _canary_lines(record: Record, plan: Plan, strategy: Strategy | None, skip: Skip | None) -> Iterator[str]:
    """Says which steps an update takes, or why it takes none and what happens instead."""
    if not plan.settings.canary or strategy in (None, Strategy.SUSPEND):
        return
    if strategy == Strategy.IN_PLACE:
        if record.generations[plan.generation].identity != plan.identity:
            yield "skipped: a change in place has all of the traffic at once"
        return
    assert strategy
    instead = f"{plan.generation} takes the traffic {'in rolling steps' if strategy == Strategy.ROLLING else 'at once'}"
    if record.stable is None:
        yield f"skipped: no generation serves that could forward requests, so {instead}"
    elif not (steps := steps_of(record, plan, strategy)):
        why = "recreate stops the old generation" if strategy == Strategy.RECREATE else "this release has served before"
        yield f"skipped: {why}, so {instead}"
    elif skip:
        yield f"skipped: {record.stable} {skip}, so {instead}"
    else:
        yield ", then ".join(map(_step, steps))


def _traffic_lines(record: Record, plan: Plan, skip: Skip | None) -> Iterator[str]:
    if plan.standby and plan.standby.traffic and skip and record.stable == plan.generation:
        fix = ". Change epoch to replace it" if skip == Skip.TOO_OLD else ""
        yield f"gets no traffic: {record.stable} {skip}{fix}"


def _step(step: CanaryStep) -> str:
    return f"{step.weight} for {format_duration(step.duration)}"
