"""The user's checks, as real requests to a generation's proxies. One wrong answer fails the release."""

import random
from collections.abc import Sequence

from rayservice.health.findings import Finding
from rayservice.model.rollout import Check
from rayservice.model.units import format_duration
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.run import Run
from rayservice.state.errors import ForwardFailed, PodUnreachable
from rayservice.state.observations import Answer, Pod
from rayservice.state.reasons import Reason

_QUOTED = 300
_ALL_UP_TO = 12
_OF_EACH_GROUP = 4


def sample(pods: Sequence[Pod]) -> list[Pod]:
    """Returns the pods to check: all, or a few of each group if there are many."""
    if len(pods) <= _ALL_UP_TO:
        return list(pods)
    groups = [[pod for pod in pods if pod.group == group] for group in sorted({pod.group for pod in pods})]
    return [pod for members in groups for pod in random.sample(members, min(len(members), _OF_EACH_GROUP))]


def try_checks(run: Run, checks: Sequence[Check], pods: Sequence[Pod], outside: bool = False) -> list[Finding]:
    """Makes the checks on each pod, and returns what kept one from being made.

    `outside` chooses those with a `url` in place of those with a `path`.
    """
    for index, check in enumerate(checks):
        if (check.url is not None) != outside:
            continue
        name = f"rollout.checks[{index}] ({check.method} {check.path or check.url})"
        if not pods:
            return [Finding(Reason.CHECK_UNANSWERED, "checks", f"{name} got no answer: no pod is Ready")]
        for pod in pods[:1] if outside else pods:
            where = "" if outside else f", in pod {pod.name} of group {pod.group}"
            try:
                answer = run.ray.check(pod, check)
            except PodUnreachable as error:
                reason = Reason.UNOBSERVABLE if isinstance(error, ForwardFailed) else Reason.CHECK_UNANSWERED
                return [Finding(reason, "checks", f"{name} got no answer: {error}{where}")]
            if mistake := _mistake(check, answer):
                body = run.progress.redact(answer.body)[:_QUOTED]
                quote = f". The answer was {body!r}" if answer.status else ""
                raise ReleaseFailed(Reason.CHECK_FAILED, f"{name} failed: {mistake}{quote}{where}")
    return []


def _mistake(check: Check, answer: Answer) -> str | None:
    if answer.status is None:
        return f"no answer within {format_duration(check.timeout)}"
    if answer.status != check.expect.status:
        return f"expected status {check.expect.status}, got {answer.status}"
    if check.expect.contains is not None and check.expect.contains not in answer.body:
        return f"expected the answer to contain {check.expect.contains!r}"
    return None
