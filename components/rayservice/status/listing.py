"""A service's history as text for people."""

from collections.abc import Iterator, Sequence

from rayservice.health.analysis import described
from rayservice.model.fields import Document
from rayservice.model.text import printable
from rayservice.model.units import format_duration
from rayservice.state.history import Comparison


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
