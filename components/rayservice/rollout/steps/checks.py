"""The user's checks, as real requests to a generation's proxy. One wrong answer fails the release."""

from collections.abc import Sequence

from rayservice.health.findings import Finding
from rayservice.model.spec import Check
from rayservice.model.units import format_duration
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.run import Run
from rayservice.state.errors import ForwardFailed, PodUnreachable
from rayservice.state.observations import Answer, Pod
from rayservice.state.reasons import Reason

_QUOTED = 300


def try_checks(run: Run, checks: Sequence[Check], pods: Sequence[Pod], outside: bool = False) -> list[Finding]:
    """Makes the checks, and returns what kept one from being made.

    `outside` chooses those with a `url` in place of those with a `path`.
    """
    for index, check in enumerate(checks):
        if (check.url is not None) != outside:
            continue
        name = f"rollout.checks[{index}] ({check.method} {check.path or check.url})"
        try:
            if not pods:
                raise PodUnreachable("no pod is Ready")
            answer = run.ray.check(pods[index % len(pods)], check)
        except PodUnreachable as error:
            reason = Reason.UNOBSERVABLE if isinstance(error, ForwardFailed) else Reason.CHECK_UNANSWERED
            return [Finding(reason, "checks", f"{name} got no answer: {error}")]
        if mistake := _mistake(check, answer):
            body = run.progress.redact(answer.body)[:_QUOTED]
            quote = f". The answer was {body!r}" if answer.status else ""
            raise ReleaseFailed(Reason.CHECK_FAILED, f"{name} failed: {mistake}{quote}")
    return []


def _mistake(check: Check, answer: Answer) -> str | None:
    if answer.status is None:
        return f"no answer within {format_duration(check.timeout)}"
    if answer.status != check.expect.status:
        return f"expected status {check.expect.status}, got {answer.status}"
    if check.expect.contains is not None and check.expect.contains not in answer.body:
        return f"expected the answer to contain {check.expect.contains!r}"
    return None
