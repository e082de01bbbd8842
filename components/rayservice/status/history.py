"""A service's history as `rayservice history` shows it: as JSON, and as text for people. `page.py` has the HTML."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from rayservice.health.analysis import described
from rayservice.model.fields import Document
from rayservice.model.text import printable
from rayservice.model.units import format_duration
from rayservice.state.history import Attempt, Comparison, History
from rayservice.state.record import Record, Strategy


def timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def last_failure(history: History) -> Document:
    """Returns the status's field, which is empty if no attempt has failed."""
    attempt = history.last_failure
    if attempt is None or attempt.failure is None:
        return {}
    when = next((span.ended for span in reversed(attempt.spans) if span.phase == attempt.failure.phase), None)
    return {
        "rayClusterName": attempt.generation,
        "image": attempt.image,
        "phase": attempt.failure.phase.value,
        "reason": attempt.failure.reason.value,
        "time": timestamp(when or attempt.began),
    }


def attempts(history: History, record: Record) -> list[Document]:
    """Returns what `--json` prints, oldest first."""
    serving = history.revision_of(record.stable)
    return [_attempt(item, history, item is serving) for item in history.attempts]


def listing(name: str, attempts: Sequence[Document]) -> str:
    """Newest first."""
    if not attempts:
        return f"{name} has no history yet. The next update begins it."
    blocks = [f"{name}: {overview(attempts)}"]
    for attempt in reversed(attempts):
        rows = [*facts(attempt), *(("" if n else "changes", line) for n, line in enumerate(attempt["changes"]))]
        heading = f"{title(attempt)}  {attempt['began'] or 'before the history began'}  {outcome(attempt)}"
        blocks.append("\n".join([heading, *(f"  {key:<12}{value}" for key, value in rows)]))
    return printable("\n\n".join(blocks))


def overview(attempts: Sequence[Document]) -> str:
    serving = next(
        (f"revision {item['revision']} serves" for item in attempts if item["serving"]), "no revision serves"
    )
    kept = ", ".join(str(item["revision"]) for item in attempts if item["restorable"])
    return f"{serving}; kept for a rollback: {kept or 'none'}"


def title(attempt: Document) -> str:
    if attempt["revision"]:
        return f"Revision {attempt['revision']}"
    return attempt["strategy"].capitalize() if attempt["strategy"] in ("resize", "standby", "suspend") else "Attempt"


def outcome(attempt: Document) -> str:
    failure = attempt["failure"]
    parts = [f"failed in {failure['phase']}: {failure['reason']}" if failure else attempt["outcome"]]
    parts += [f"rollback to revision {attempt['rollbackOf']}"] if attempt["rollbackOf"] else []
    return ", ".join([*parts, "serves now"] if attempt["serving"] else parts)


def facts(attempt: Document) -> Iterator[tuple[str, str]]:
    commit, dirty, _ = (attempt["commit"] or "").partition("-dirty")
    has_bake = attempt["requests"] is not None and not attempt["analysis"]
    found = {
        "generation": f"{attempt['generation']} ({attempt['strategy']})",
        "image": attempt["image"],
        "code": (attempt["codeDigest"] or "")[:12],
        "commit": commit[:12] + (" with uncommitted changes" if dirty else ""),
        "phases": ", ".join(f"{item['phase']} {duration(item['seconds'])}" for item in attempt["phases"]),
        "failsafe": attempt["takenOverIn"] and f"took over in {attempt['takenOverIn']}",
        "requests": f"{attempt['failedRequests']} of {attempt['requests']} failed in the bake" if has_bake else "",
    }
    yield from ((key, value) for key, value in found.items() if value)
    for item in map(Comparison.model_validate, attempt["analysis"]):
        yield "analysis", f"{item.phase}{f' at {item.weight}' if item.weight else ''}: {described(item)}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "(no end seen)"
    return f"{seconds:.1f}s" if seconds < 10 else format_duration(seconds)


def _attempt(attempt: Attempt, history: History, is_serving: bool) -> Document:
    began, failure = attempt.began or 0, attempt.failure
    is_resize = attempt.strategy == Strategy.IN_PLACE and not attempt.revision
    return {
        "attempt": attempt.number,
        "revision": attempt.revision if attempt.has_passed else None,
        "serving": is_serving,
        "restorable": attempt.has_passed and attempt.revision in history.kept,
        "rollbackOf": attempt.restores,
        "began": timestamp(attempt.began),
        "ended": timestamp(attempt.ended),
        "generation": attempt.generation,
        "previousGeneration": attempt.previous,
        "strategy": "resize" if is_resize else attempt.strategy.value,
        "image": attempt.image,
        "codeDigest": attempt.code or None,
        "commit": attempt.commit or None,
        "changes": list(attempt.changes),
        "takenOverIn": attempt.taken_over_in and attempt.taken_over_in.value,
        "outcome": attempt.result.value,
        "failure": failure and {"phase": failure.phase.value, "reason": failure.reason.value},
        "phases": [
            {
                "phase": span.phase.value,
                "start": round(span.began - began, 1),
                "seconds": None if span.ended is None else round(span.ended - span.began, 1),
            }
            for span in attempt.spans
        ],
        "traffic": [{"start": round(split.at - began, 1), "shares": split.shares} for split in attempt.traffic],
        "requests": attempt.requests,
        "failedRequests": attempt.failed_requests,
        "analysis": [item.model_dump(mode="json", by_alias=True) for item in attempt.comparisons],
    }
