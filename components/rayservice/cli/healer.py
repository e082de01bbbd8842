"""One round of `rayservice watch`: glance, preview if anything has changed, and run `up` if that only heals."""

import time
from collections.abc import Callable, Sequence
from enum import IntEnum

from rayservice.model.errors import RayServiceError
from rayservice.model.units import format_duration
from rayservice.planner.healing import HEAL_REFUSED, fingerprint
from rayservice.status.read import note_changes

from .automation import Locked, Project, PulumiFailed, Stopped, Watched
from .verdict import judge

_PREVIEW_AT_LEAST_EVERY = 600  # A glance sees neither a new service in the stack nor every file that the program reads.
_AFTER_AN_ERROR = 30
_FIRST_BACKOFF = 60
_LONGEST_BACKOFF = 3600


class Outcome(IntEnum):
    """Each is also the exit code of `--once`."""

    WELL = 0
    FAILED = 1
    REFUSED = 4
    LOCKED = 5


class Healer:
    def __init__(
        self,
        project: Project,
        names: Sequence[str],
        say: Callable[[str], None],
        clock: Callable[[], float] = time.time,
    ) -> None:
        """Raises if the stack lacks one of the services. With no `names`, it watches all."""
        self._project, self._names, self._say, self._clock = project, names, say, clock
        self._outcome, self._told = Outcome.WELL, ""
        self._judged: object = None
        self._judged_until = self._resting_until = 0.0
        self._failures = 0
        self._blind: dict[Watched, str] = {}
        self._services = self._find_services()
        say(f"Watching {', '.join(service.name for service in self._services)} in stack {project.stack}.")

    def look(self) -> Outcome:
        """Raises nothing but Stopped."""
        try:
            seen = (self._project.sources(), [self._glance(service) for service in self._services])
            now = self._clock()
            if now < self._resting_until or (seen == self._judged and now < self._judged_until):
                return self._outcome
            self._judged, self._judged_until = seen, now + _PREVIEW_AT_LEAST_EVERY
            self._outcome, text = self._heal(seen[0])
        except Stopped:
            raise
        except Exception as error:
            self._outcome, text = self._stumble(error)
        if text != self._told:
            self._told = text
            self._say(text)
        return self._outcome

    def _heal(self, sources: str) -> tuple[Outcome, str]:
        self._services = self._find_services()
        names = [service.name for service in self._services]
        verdict = judge(self._project.preview(names), {service.component for service in self._services})
        if verdict.beyond:
            steps = "".join(f"\n  {step}" for step in verdict.beyond)
            return Outcome.REFUSED, f"Refused: the plan goes beyond healing. Review it with `pulumi up`.{steps}"
        if not verdict.needs:
            self._failures = 0
            return Outcome.WELL, "Nothing to heal."
        self._judged = None
        if self._project.sources() != sources:
            return Outcome.REFUSED, "Refused: the project's files changed during the preview."
        if self._outcome != Outcome.LOCKED:
            self._told = ""
            self._say(f"Healing: {'; '.join(verdict.needs)}.")
        try:
            self._project.up(names, self._say)
        except PulumiFailed as failure:
            if HEAL_REFUSED in str(failure):
                raise
            rest = min(_LONGEST_BACKOFF, _FIRST_BACKOFF * 2 ** min(self._failures, 20))
            self._failures, self._resting_until = self._failures + 1, self._clock() + rest
            return Outcome.FAILED, f"Healing failed, and is not tried again for {format_duration(rest)}.\n{failure}"
        self._failures = 0
        return Outcome.WELL, "Healed."

    def _stumble(self, error: Exception) -> tuple[Outcome, str]:
        if refusals := [line for line in str(error).splitlines() if HEAL_REFUSED in line]:
            return Outcome.REFUSED, "\n".join(f"Refused: {line.replace(f'{HEAL_REFUSED} ', '')}" for line in refusals)
        self._judged = None
        if isinstance(error, Locked):
            return Outcome.LOCKED, "Another update holds the stack; waiting. If none is running, use `pulumi cancel`."
        self._resting_until = self._clock() + _AFTER_AN_ERROR
        return Outcome.FAILED, f"Cannot tell whether to heal: {_plain(error)}"

    def _glance(self, service: Watched) -> str:
        """Where it fails, a preview may not: the program makes its own credentials."""
        try:
            cluster = self._project.cluster(service)
            seen = fingerprint(cluster, self._clock())
            if cluster.record():
                note_changes(cluster, self._clock())
        except Stopped:
            raise
        except Exception as error:
            if self._blind.get(service) != _plain(error):
                self._blind[service] = _plain(error)
                self._say(f"Cannot look at {service.name}: {_plain(error)}")
            return ""
        self._blind.pop(service, None)
        return seen

    def _find_services(self) -> list[Watched]:
        found = self._project.services()
        known = sorted({service.name for service in found})
        if not found:
            raise RayServiceError(f"Stack {self._project.stack} has no RayService yet. Run `pulumi up` first.")
        if unknown := [name for name in self._names if name not in known]:
            raise RayServiceError(f"Stack {self._project.stack} has no service {unknown[0]}, only {', '.join(known)}.")
        return [service for service in found if not self._names or service.name in self._names]


def _plain(error: Exception) -> str:
    """The text of an error that is not ours may quote a secret."""
    return str(error) if isinstance(error, RayServiceError) else f"an unexpected {type(error).__name__}"
