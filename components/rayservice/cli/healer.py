"""One round of `rayservice watch`: preview if a fingerprint has changed, and run `up` if that only heals."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from rayservice.health.drift import DriftReason
from rayservice.model.errors import RayServiceError
from rayservice.model.units import format_duration
from rayservice.planner.healing import HEAL_REFUSED, fingerprint
from rayservice.state.names import ALL_API_VERSIONS, GENERATION_LABEL, GUARD_TYPE, ROLLOUT_TYPE, bare_kind
from rayservice.status.read import note_changes

from .automation import Locked, Project, PulumiFailed, Step, Stopped, Watched, name_of

_PREVIEW_AT_LEAST_EVERY = 600  # A fingerprint misses a new service in the stack, and some files of the program.
_AFTER_AN_ERROR = 30
_FIRST_BACKOFF = 60
_LONGEST_BACKOFF = 3600

_CHILD_TYPES = {
    ROLLOUT_TYPE,
    GUARD_TYPE,
    *(f"kubernetes:{'core/v1' if api == 'v1' else api}:{bare_kind(kind)}" for kind, api in ALL_API_VERSIONS.items()),
}
_NO_CHANGE = ("same", "refresh", "read")
# `keepFailed` may have left a release running for someone to look at, and Kubernetes restarts pods by itself.
_NO_REASON_TO_RUN = (DriftReason.LEFT_RUNNING, DriftReason.NOT_SERVING)


class Outcome(IntEnum):
    """Each is also the exit code of `--once`."""

    WELL = 0
    FAILED = 1
    REFUSED = 4
    LOCKED = 5


@dataclass(frozen=True)
class Verdict:
    needs: tuple[str, ...]
    """Why to run `up`. With none, there is nothing to heal."""
    beyond: tuple[str, ...]
    """The steps that are not healing."""


def judge(steps: Sequence[Step], components: Collection[str]) -> Verdict:
    """Tells whether a preview's steps only heal the services whose URNs are in `components`.

    The program itself checks that the config is as last deployed.
    """
    needs: list[str] = []
    beyond: list[str] = []
    for step in steps:
        # A component's inputs are only for policies to read, and a failed update leaves its own in the state.
        if step.operation in _NO_CHANGE or (step.urn in components and step.operation == "update"):
            continue
        if (
            step.parent in components
            and step.type in _CHILD_TYPES
            and name_of(step.urn).startswith(name_of(step.parent))
        ):
            needs += _needs(step)
        else:
            beyond.append(str(step))
    return Verdict(tuple(dict.fromkeys(needs)), tuple(beyond))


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
        self._outcome, self._last_message = Outcome.WELL, ""
        self._previewed: object = None
        self._preview_expires_at = self._retry_at = 0.0
        self._failures = 0
        self._read_errors: dict[Watched, str] = {}
        self._services = self._find_services()
        say(f"Watching {', '.join(service.name for service in self._services)} in stack {project.stack}.")

    def look(self) -> Outcome:
        """Raises nothing but Stopped."""
        try:
            seen = (self._project.sources(), [self._fingerprint_of(service) for service in self._services])
            now = self._clock()
            if now < self._retry_at or (seen == self._previewed and now < self._preview_expires_at):
                return self._outcome
            self._previewed, self._preview_expires_at = seen, now + _PREVIEW_AT_LEAST_EVERY
            self._outcome, text = self._heal(seen[0])
        except Stopped:
            raise
        except Exception as error:
            self._outcome, text = self._outcome_of_error(error)
        if text != self._last_message:
            self._last_message = text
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
        self._previewed = None
        if self._project.sources() != sources:
            return Outcome.REFUSED, "Refused: the project's files changed during the preview."
        if self._outcome != Outcome.LOCKED:
            self._last_message = ""
            self._say(f"Healing: {'; '.join(verdict.needs)}.")
        try:
            self._project.up(names, self._say)
        except PulumiFailed as failure:
            if HEAL_REFUSED in str(failure):
                raise
            wait = min(_LONGEST_BACKOFF, _FIRST_BACKOFF * 2 ** min(self._failures, 20))
            self._failures, self._retry_at = self._failures + 1, self._clock() + wait
            return Outcome.FAILED, f"Healing failed, and is not tried again for {format_duration(wait)}.\n{failure}"
        self._failures = 0
        return Outcome.WELL, "Healed."

    def _outcome_of_error(self, error: Exception) -> tuple[Outcome, str]:
        if refusals := [line for line in str(error).splitlines() if HEAL_REFUSED in line]:
            return Outcome.REFUSED, "\n".join(f"Refused: {line.replace(f'{HEAL_REFUSED} ', '')}" for line in refusals)
        self._previewed = None
        if isinstance(error, Locked):
            return Outcome.LOCKED, "Another update holds the stack; waiting. If none is running, use `pulumi cancel`."
        self._retry_at = self._clock() + _AFTER_AN_ERROR
        return Outcome.FAILED, f"Cannot tell whether to heal: {_safe_text(error)}"

    def _fingerprint_of(self, service: Watched) -> str:
        """Returns "" if the cluster cannot be read. A preview may still work, with the program's own credentials."""
        try:
            cluster = self._project.cluster(service)
            seen = fingerprint(cluster, self._clock())
            if cluster.record():
                note_changes(cluster, self._clock())
        except Stopped:
            raise
        except Exception as error:
            if self._read_errors.get(service) != _safe_text(error):
                self._read_errors[service] = _safe_text(error)
                self._say(f"Cannot look at {service.name}: {_safe_text(error)}")
            return ""
        self._read_errors.pop(service, None)
        return seen

    def _find_services(self) -> list[Watched]:
        found = self._project.services()
        known = sorted({service.name for service in found})
        if not found:
            raise RayServiceError(f"Stack {self._project.stack} has no RayService yet. Run `pulumi up` first.")
        if unknown := [name for name in self._names if name not in known]:
            raise RayServiceError(f"Stack {self._project.stack} has no service {unknown[0]}, only {', '.join(known)}.")
        return [service for service in found if not self._names or service.name in self._names]


def _safe_text(error: Exception) -> str:
    """The text of an error that is not ours may quote a secret."""
    return str(error) if isinstance(error, RayServiceError) else f"an unexpected {type(error).__name__}"


def _needs(step: Step) -> Iterator[str]:
    if step.type == ROLLOUT_TYPE:
        found = zip(step.inputs.get("reasons") or (), step.inputs.get("repairs") or (), strict=True)
        yield from (text for reason, text in found if reason not in _NO_REASON_TO_RUN)
    elif step.type.startswith("kubernetes:") and step.operation != "delete" and not _is_of_a_generation(step):
        yield str(step)


def _is_of_a_generation(step: Step) -> bool:
    """The Rollout says why there is a new generation."""
    return GENERATION_LABEL in step.inputs.get("metadata", {}).get("labels", {})
