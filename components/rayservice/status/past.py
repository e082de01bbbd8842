"""A service's history, as `rayservice history` shows it."""

from datetime import UTC, datetime

from rayservice.model.fields import Document
from rayservice.state.history import Attempt, History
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
