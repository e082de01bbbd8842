"""Telling trouble that passes from trouble that stays."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rayservice.health.findings import Finding

from .errors import ReleaseFailed
from .run import Run


class Patience:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._since: dict[str, float] = {}

    def bear(self, findings: Sequence[Finding]) -> None:
        """Takes each poll's findings, and raises once any has lasted longer than its patience."""
        now = self._run.clock.now()
        self._since = {item.subject: self._since.get(item.subject, now) for item in findings if item.is_fault}
        lasting = [item for item in findings if item.is_fault and now - self._since[item.subject] >= item.patience]
        if lasting:
            raise ReleaseFailed(account(self._run, lasting))


def account(run: Run, findings: Iterable[Finding], most: int = 5) -> str:
    listed = list(findings)
    lines = [_with_log(run, finding).in_full() for finding in listed[:most]]
    return "\n".join(lines + ([f"and {len(listed) - most} more"] if len(listed) > most else []))


def _with_log(run: Run, finding: Finding) -> Finding:
    if finding.detail or finding.log_of is None:
        return finding
    return replace(finding, detail=run.cluster.log_tail(*finding.log_of))
