"""Judges requests: which were lost, which the manual exempts, and which were answered by a release that must not."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from testbed.load import Result

IN_DOWNTIME = "in the downtime of a recreate"
BY_BAD_RELEASE = "answered 500 by a release that then failed its bake or canary"

_AFTER_FIRST_ANSWER = 1
_SHOWN = 10


@dataclass
class Turn:
    """A time in which a release may answer. One that fails the gate never has any."""

    release: str
    began: float
    ended: float = math.inf
    may_fail: bool = False

    def covers(self, result: Result) -> bool:
        return release_of(result) == self.release and result.ended >= self.began and result.began <= self.ended


@dataclass(frozen=True)
class Downtime:
    door: str
    began: float
    ended: float

    def covers(self, result: Result) -> bool:
        """Requests that were in flight must finish, and what a release has begun to answer was not refused."""
        is_refused = not result.error.startswith(("IncompleteRead", "the answer")) and not release_of(result)
        return is_refused and result.door == self.door and self.began <= result.began <= self.ended


@dataclass
class Verdict:
    sent: int = 0
    lost: list[Result] = field(default_factory=list)
    exempt: Counter[str] = field(default_factory=Counter)
    out_of_turn: list[Result] = field(default_factory=list)

    def problems(self) -> list[str]:
        found = []
        for what, results in (("were lost", self.lost), ("had an answer from the wrong release", self.out_of_turn)):
            if results:
                found.append("\n  ".join([f"{len(results)} requests {what}:", *map(_described, results[:_SHOWN])]))
        return found


@dataclass
class Promise:
    """What may happen when. It goes by each request's own times, since a request may outlast the step it began in."""

    turns: list[Turn] = field(default_factory=list)
    downtimes: list[Downtime] = field(default_factory=list)

    def admit(self, release: str, when: float, may_fail: bool = False) -> None:
        self.turns.append(Turn(release, when, may_fail=may_fail))

    def leave_only(self, release: str, when: float) -> None:
        for turn in self.turns:
            if turn.release != release:
                turn.ended = min(turn.ended, when)

    def allow_downtime(self, began: float, release: str, results: Iterable[Result]) -> None:
        """It lasts at each door until that has given an answer of the new release. If none has, nothing is exempt."""
        back: dict[str, float] = {}
        for result in results:
            if not result.error and release_of(result) == release:
                back[result.door] = min(result.ended, back.get(result.door, math.inf))
        self.downtimes += [Downtime(door, began, when + _AFTER_FIRST_ANSWER) for door, when in back.items()]

    def judge(self, results: Sequence[Result]) -> Verdict:
        verdict = Verdict(sent=len(results))
        for result in results:
            turn = next((turn for turn in reversed(self.turns) if turn.covers(result)), None)
            if not turn and (release_of(result) or not result.error):
                verdict.out_of_turn.append(result)
            if not result.error:
                continue
            if turn and turn.may_fail and result.error == "HTTP 500":
                verdict.exempt[BY_BAD_RELEASE] += 1
            elif any(downtime.covers(result) for downtime in self.downtimes):
                verdict.exempt[IN_DOWNTIME] += 1
            else:
                verdict.lost.append(result)
        return verdict


def release_of(result: Result) -> str | None:
    """An answer reads `<release> <pod> end`, after any padding."""
    return result.answer.lstrip(".").split()[0] if result.answer.endswith(" end") else None


def _described(result: Result) -> str:
    when = f"from {clock(result.began)} to {clock(result.ended)}"
    return f"{result.door}/{result.kind} {when}: {result.error or 'no error'}, {result.answer[-100:]!r}"


def clock(when: float) -> str:
    return datetime.fromtimestamp(when, UTC).strftime("%H:%M:%S.%f")[:-4]
