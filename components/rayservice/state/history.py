"""A service's updates, and the configs that they ran. Stored formats, in Secrets that outlive the generations."""

import zlib
from contextlib import suppress
from typing import Protocol, TypeVar

from pydantic import Field

from rayservice.model.errors import KeyPath
from rayservice.model.fields import Document

from .identity import Identity
from .record import Failure, Phase, Strategy
from .stored import Stored, TextEnum

INDEX = "history"
EVIDENCE = "evidence"
"""These two, each config and each code archive are the archive's *parts*. A part is one Secret."""

_Packed = TypeVar("_Packed", bound="Packed")


def config_part(digest: str) -> str:
    return f"config-{digest[:16]}"


def code_part(digest: str) -> str:
    return f"code-{digest[:16]}"


class Packed(Stored):
    """A model that is stored compressed, since a Secret is limited to 1 MiB."""

    def to_bytes(self) -> bytes:
        return zlib.compress(self.model_dump_json(by_alias=True).encode())

    @classmethod
    def from_bytes(cls: type[_Packed], stored: bytes | None) -> _Packed | None:
        """Returns None for what is missing or cannot be read."""
        with suppress(ValueError, zlib.error):
            return cls.model_validate_json(zlib.decompress(stored or b""))
        return None


class StoredConfig(Packed):
    """One release's whole config, with its secrets and without its code."""

    spec: Document = Field(repr=False)
    ray_version: str | None = None
    code: str = ""
    """The code's digest."""
    secrets: tuple[tuple[KeyPath, str], ...] = Field((), repr=False)
    references: dict[str, str] = {}
    """A keyed digest of each `rollOn` object."""
    identity: Identity


class Release(Stored):
    """What the program tells the Rollout of a generation, beyond its plan."""

    config: StoredConfig
    digest: str
    """Of the config. It names a Secret, so it is keyed if the config holds a secret."""
    image: str
    """With secrets hidden, as in `changes`."""
    changes: tuple[str, ...] = ()
    restores: int | None = None
    """The revision that the service is pinned to."""


class Result(TextEnum):
    UNFINISHED = "unfinished"
    """It is under way, or its run has ended and no other has looked since."""
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


class Span(Stored):
    """A phase of an attempt. Times are in seconds since 1970."""

    phase: Phase
    began: float
    ended: float | None = None
    """None while it lasts, and for good if its run was cut short."""


class Split(Stored):
    """From this time on, the serve Service gave each generation that fraction of new connections, or of requests."""

    at: float
    shares: dict[str, float]


class Figures(Stored):
    requests: int
    failed: int
    latency: float | None = None
    """The seconds to the first byte, at the comparison's percentile."""


class Comparison(Stored):
    """What the analysis saw of both generations, in one phase or in one step of a canary."""

    phase: Phase
    weight: str | None = None
    percentile: float
    new: Figures
    old: Figures
    queries: dict[str, str] = {}
    """Each one's last result. It is text, since JSON has no infinity."""


class Attempt(Stored):
    """One update, whatever came of it."""

    number: int
    generation: str
    strategy: Strategy
    previous: str | None = None
    """The generation that served when it began."""
    revision: int = 0
    """What the service's revision becomes if it succeeds. 0 for a resize, a standby or a suspend."""
    restores: int | None = None
    config: str = ""
    """The part that holds its config."""
    identity: Identity | None = None
    image: str = ""
    code: str = ""
    commit: str = ""
    changes: tuple[str, ...] = ()
    spans: tuple[Span, ...] = ()
    traffic: tuple[Split, ...] = ()
    requests: int | None = None
    """How many the release answered while it was watched."""
    failed_requests: int | None = None
    comparisons: tuple[Comparison, ...] = ()
    taken_over_in: Phase | None = None
    """The phase in which a failsafe took the place of its deployer."""
    has_passed: bool = False
    """Its revision has taken over, though the old generation may still be draining."""
    result: Result = Result.UNFINISHED
    failure: Failure | None = None

    @property
    def began(self) -> float | None:
        return self.spans[0].began if self.spans else None

    @property
    def ended(self) -> float | None:
        return self.spans[-1].ended if self.spans else None


class History(Packed):
    attempts: tuple[Attempt, ...] = ()
    """Oldest first."""
    kept: tuple[int, ...] = ()
    """The revisions that can be run again."""
    running: dict[str, str] = {}
    """By generation, the part that holds the config that it last passed with."""
    asked: str = ""
    """The part that holds the config of the latest run, which may have failed."""

    @property
    def revisions(self) -> dict[int, Attempt]:
        """Returns the attempts that made a revision, oldest first."""
        return {attempt.revision: attempt for attempt in self.attempts if attempt.has_passed}

    @property
    def last_failure(self) -> Attempt | None:
        return next((attempt for attempt in reversed(self.attempts) if attempt.failure), None)

    def revision_of(self, generation: str | None) -> Attempt | None:
        """Returns the latest revision that ran in a generation."""
        return next((item for item in reversed(self.revisions.values()) if item.generation == generation), None)


class Evidence(Packed):
    attempts: dict[int, Document] = {}
    """By the attempt's number."""


class ArchiveReader(Protocol):
    """Reads the formats above. A part that is missing or damaged counts as empty."""

    def read(self, part: str) -> bytes | None: ...

    def history(self) -> History:
        return History.from_bytes(self.read(INDEX)) or History()

    def config(self, part: str | None) -> StoredConfig | None:
        return StoredConfig.from_bytes(self.read(part)) if part else None

    def evidence(self, attempt: int) -> Document | None:
        return (Evidence.from_bytes(self.read(EVIDENCE)) or Evidence()).attempts.get(attempt)

    def secrets(self) -> list[str]:
        """Returns the text of each secret in the configs that run, and in that of the latest run."""
        history = self.history()
        configs = filter(None, map(self.config, {*history.running.values(), history.asked}))
        return sorted({text for config in configs for _, text in config.secrets})
