"""Reads the record of an earlier release."""

from rayservice.model.fields import Document

from .generation import Stage
from .reasons import Reason
from .record import FORMAT, Failure, Phase, Record, Strategy, Update


def from_format_1(stored: Document) -> Record:
    """Format 1 has no roles. Its `active` is what the Services should select, and `previous` is the other side."""
    active, previous = stored.get("active"), stored.get("previous")
    rest = {key: value for key, value in stored.items() if key not in ("active", "previous")}
    record = Record.model_validate({**rest, "format": FORMAT})
    record = record.but(generations={name: entry.but(is_migrated=True) for name, entry in record.generations.items()})
    phase, entries = record.phase, record.generations
    started = next((name for name, entry in entries.items() if entry.stage == Stage.STARTED and name != active), None)
    stable, candidate = {
        Phase.BAKING: (previous, active),
        Phase.RECREATING: (previous, started),
        Phase.SETTLED: (active, started),
    }.get(phase, (active, previous))
    if phase == Phase.SETTLED and candidate:
        phase = Phase.GATING
    record = record.but(phase=phase, stable=stable, candidate=candidate)
    if stable in entries:
        record = record.with_generation(
            stable, revision=max(1, record.revision - (phase == Phase.BAKING)), modified=phase == Phase.ADJUSTING
        )
    record = record.but(update=_update(record))
    for name in (stable, candidate):
        if record.strategy == Strategy.ROLLING and name in entries:
            record = record.with_generation(name, step=None)
    return record


def _update(record: Record) -> Update | None:
    """A recreation that has reached its bake reads as rolling here. Only the live pod counts tell the two apart."""
    phase, stable = record.phase, record.generations.get(record.stable or "")
    if phase in (Phase.SETTLED, Phase.SUSPENDED):
        return None
    strategy = {
        Phase.GATING: Strategy.BLUE_GREEN,
        Phase.ROLLING: Strategy.ROLLING,
        Phase.RECREATING: Strategy.RECREATE,
        Phase.ADJUSTING: Strategy.IN_PLACE,
        Phase.SUSPENDING: Strategy.SUSPEND,
    }.get(phase, Strategy.ROLLING if stable and stable.pinned else Strategy.BLUE_GREEN)
    failure = Failure(phase=Phase.BAKING, reason=Reason.UNKNOWN) if phase == Phase.RETURNING else None
    return Update(strategy=strategy, revision=record.revision + (phase != Phase.BAKING), failure=failure)
