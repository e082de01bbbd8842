"""The user's checks, as real requests to a generation's proxy. One wrong answer fails the release."""

from collections.abc import Mapping, Sequence

from rayservice.health.findings import Finding
from rayservice.model.spec import Check
from rayservice.model.units import format_duration
from rayservice.rollout.errors import ReleaseFailed, WrongAnswers
from rayservice.rollout.run import POLL, Run
from rayservice.state.errors import PodUnreachable
from rayservice.state.observations import Answer, Pod

_QUOTED = 300


def pass_checks(run: Run, checks: Sequence[Check], selector: Mapping[str, str], deadline: float) -> None:
    count = sum(check.url is None for check in checks)
    while count:
        run.progress.show(f"running {count} check{'s' * (count > 1)}")
        unsent = try_checks(run, checks, [pod for pod in run.cluster.pods(selector) if pod.serving])
        if not unsent:
            return
        if run.clock.now() >= deadline:
            raise ReleaseFailed(unsent[0].text)
        run.clock.sleep(POLL)


def try_checks(run: Run, checks: Sequence[Check], pods: Sequence[Pod], outside: bool = False) -> list[Finding]:
    """Returns what kept a check from being made. A dropped port-forward says nothing about the release.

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
            return [Finding("checks", f"{name} got no answer: {error}")]
        if mistake := _mistake(check, answer):
            body = run.progress.redact(answer.body)[:_QUOTED]
            raise WrongAnswers(f"{name} failed: {mistake}" + (f". The answer was {body!r}" if answer.status else ""))
    return []


def _mistake(check: Check, answer: Answer) -> str | None:
    if answer.status is None:
        return f"no answer within {format_duration(check.timeout)}"
    if answer.status != check.expect.status:
        return f"expected status {check.expect.status}, got {answer.status}"
    if check.expect.contains is not None and check.expect.contains not in answer.body:
        return f"expected the answer to contain {check.expect.contains!r}"
    return None
