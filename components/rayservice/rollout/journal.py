"""Writes a service's history while its updates run, and keeps what a rollback needs.

The history only informs. A write that fails is a warning, and nothing is written while the traffic is going back.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rayservice.model.fields import Document
from rayservice.state.errors import ClusterError
from rayservice.state.history import (
    EVIDENCE,
    INDEX,
    Attempt,
    Comparison,
    Evidence,
    History,
    Release,
    Result,
    Span,
    Split,
    code_part,
    config_part,
)
from rayservice.state.plan import Plan
from rayservice.state.record import UNDOING_PHASES, Phase, Record, Strategy

from .interfaces import Archive, Clock, Progress
from .lease import Lease

_MAX_ATTEMPTS = 100
_MAX_EVIDENCE = 3


class Journal:
    def __init__(self, archive: Archive, lease: Lease, clock: Clock, progress: Progress) -> None:
        self._archive, self._lease, self._clock, self._progress = archive, lease, clock, progress
        self._history = self._stored = History()
        self._releases: Mapping[str, Release] = {}
        self._commit = ""
        self._evidence: dict[int, Document] = {}
        self._has_warned = False

    @property
    def last_revision(self) -> int:
        return max(self._history.revisions, default=0)

    @property
    def last_attempt(self) -> Attempt | None:
        return next(reversed(self._history.attempts), None)

    # What the machine calls

    def load(self) -> None:
        self._history = self._stored = self._archive.history()
        self._note_pass()

    def note_takeover(self) -> None:
        if (attempt := self._unfinished) and not attempt.taken_over_in:
            self._change(taken_over_in=self._lease.record.phase)

    def open(self, plan: Plan, releases: Mapping[str, Release], commit: str) -> None:
        """Reads the history, and stores the releases, so that any later run can finish what this one begins."""
        self.load()
        self._releases, self._commit = releases, commit
        self._adopt()
        self._history = self._history.but(asked=self._part_of(plan.generation))
        self._store()
        with self._warning_on_failure():
            if self._lease.record.failsafe and not self._archive.read(EVIDENCE):  # A failsafe can create nothing.
                self._keep(EVIDENCE, Evidence().to_bytes())
            for generation, release in releases.items():
                self._keep(self._part_of(generation), release.config.to_bytes())
                if plan.settings.history and release.config.code:
                    self._keep(code_part(release.config.code), self._archive.code_of(generation))

    def enter(self) -> None:
        """Notes the update that the record has: a new one, or one that an earlier run has left."""
        record, attempt = self._lease.record, self._unfinished
        if attempt and not _is_about(attempt, record):
            self._end(Result.INTERRUPTED)
        if record.update and not self._unfinished and not record.failure and record.phase != Phase.DRAINING:
            self._begin(record)
        self._note_phase()

    def advance(self) -> None:
        """Notes that the record has moved on to another phase."""
        if attempt := self._unfinished:
            self._change(spans=(*attempt.spans[:-1], attempt.spans[-1].but(ended=self._clock.now())))
            self._note_pass()
            if self._lease.record.update is None:
                self._end(Result.SUCCEEDED)
        self._note_phase()

    def close(self, plan: Plan, has_succeeded: bool) -> None:
        """Ends a run, and deletes what `rollout.history` no longer keeps."""
        history, count = self._history, plan.settings.history
        running = {name: part for name, part in history.running.items() if name in self._lease.record.generations}
        if has_succeeded:
            running |= {name: self._part_of(name) for name in plan.generations if name in self._releases}
        pinned = {release.restores for release in self._releases.values()}
        # A release that failed may have asked for fewer, and the way back must outlast it.
        latest = history.kept[max(0, len(history.kept) - count) :] if has_succeeded else history.kept
        kept = tuple(revision for revision in history.kept if revision in latest or revision in pinned)
        restorable = [attempt for revision, attempt in history.revisions.items() if revision in kept]
        attempts = [item for item in history.attempts[:-_MAX_ATTEMPTS] if item in restorable]
        attempts += history.attempts[-_MAX_ATTEMPTS:]
        self._history = history.but(attempts=tuple(attempts), kept=kept, running=running)
        self._store()
        needed = {INDEX, EVIDENCE, history.asked, *running.values()}
        needed |= {part for attempt in restorable for part in (attempt.config, code_part(attempt.code))}
        with self._warning_on_failure():
            for part in sorted(set(self._archive.parts()) - needed) if self._history == self._stored else ():
                self._archive.delete(part, self._lease.check)

    # What the steps call. These write nothing, so they cannot hold a step up.

    def split(self, weights: Mapping[str, float]) -> None:
        """Notes how the traffic is divided among generations from now on."""
        total = sum(weights.values())
        shares = {generation: round(weight / total, 4) for generation, weight in weights.items() if weight}
        if (attempt := self._unfinished) and not (attempt.traffic and attempt.traffic[-1].shares == shares):
            self._change(traffic=(*attempt.traffic, Split(at=self._clock.now(), shares=shares)))

    def count(self, requests: int, failed: int) -> None:
        """Notes how many requests the release has had in the bake so far."""
        if self._unfinished:
            self._change(requests=requests, failed_requests=failed)

    def compare(self, comparison: Comparison) -> None:
        """Notes the figures of the phase or step so far."""
        if attempt := self._unfinished:
            earlier = attempt.comparisons
            is_same = earlier and (earlier[-1].phase, earlier[-1].weight) == (comparison.phase, comparison.weight)
            self._change(comparisons=(*(earlier[:-1] if is_same else earlier), comparison))

    def attach(self, evidence: Document) -> None:
        """Keeps evidence of why the attempt failed. It must hold no secret."""
        if attempt := self._unfinished:
            self._evidence[attempt.number] = evidence

    # The attempt that is under way

    @property
    def _unfinished(self) -> Attempt | None:
        return next((item for item in self._history.attempts[-1:] if item.result == Result.UNFINISHED), None)

    def _change(self, **changes: Any) -> None:
        *earlier, attempt = self._history.attempts
        self._history = self._history.but(attempts=(*earlier, attempt.but(**changes)))

    def _begin(self, record: Record) -> None:
        assert record.update
        strategy, revision = record.update.strategy, record.update.revision
        generation = record.candidate or record.stable or record.plan or ""
        is_resize = strategy == Strategy.IN_PLACE and revision <= record.revision
        self._append(generation, strategy, revision=0 if is_resize else revision, previous=record.stable)
        if (release := self._releases.get(generation)) and release.restores and not is_resize:
            original = self._history.revisions.get(release.restores)
            self._change(restores=release.restores, commit=original.commit if original else "")
        elif release:
            self._change(commit=self._commit)

    def _append(self, generation: str, strategy: Strategy, **fields: Any) -> None:
        attempts = self._history.attempts
        if release := self._releases.get(generation):
            fields |= {"config": self._part_of(generation), "code": release.config.code}
            fields |= {"image": release.image, "changes": release.changes, "identity": release.config.identity}
        number = attempts[-1].number + 1 if attempts else 1
        attempt = Attempt(number=number, generation=generation, strategy=strategy, **fields)
        self._history = self._history.but(attempts=(*attempts, attempt))

    def _adopt(self) -> None:
        """Keeps the revision that serves, if it was deployed with no history and its config is known."""
        record, history = self._lease.record, self._history
        stable = record.stable or ""
        entry, release, made = record.generations.get(stable), self._releases.get(stable), history.revision_of(stable)
        if not (entry and entry.revision and release and release.config.identity == entry.identity):
            return
        if made and made.revision not in history.kept:
            attempts = (item.but(config=self._part_of(stable)) if item is made else item for item in history.attempts)
            self._history = history.but(attempts=tuple(attempts), kept=(*history.kept, made.revision))
        elif not made and not self._unfinished and entry.revision > self.last_revision:
            self._append(stable, Strategy.BLUE_GREEN, revision=entry.revision)
            self._change(changes=())
            self._note_pass()
            self._end(Result.SUCCEEDED)

    def _note_phase(self) -> None:
        record, attempt = self._lease.record, self._unfinished
        if attempt and record.update:
            spans = (*attempt.spans, Span(phase=record.phase, began=self._clock.now()))
            self._change(spans=spans, failure=attempt.failure or record.failure)
        if record.phase not in UNDOING_PHASES:
            self._store()

    def _note_pass(self) -> None:
        """Goes by the record, since a run may be killed between writing that and the history."""
        record, attempt = self._lease.record, self._unfinished
        if attempt is None or attempt.has_passed or attempt.failure or record.failure:
            return
        entry = record.generations[attempt.generation] if record.stable == attempt.generation else None
        if attempt.revision and entry and entry.revision and attempt.identity in (None, entry.identity):
            self._change(has_passed=True)
            if attempt.config:
                running = {**self._history.running, attempt.generation: attempt.config}
                self._history = self._history.but(kept=(*self._history.kept, attempt.revision), running=running)

    def _end(self, otherwise: Result) -> None:
        attempt = self._history.attempts[-1]
        self._change(result=Result.SUCCEEDED if attempt.has_passed else Result.FAILED if attempt.failure else otherwise)

    # Storage

    def _part_of(self, generation: str) -> str:
        release = self._releases.get(generation)
        return config_part(release.digest) if release else ""

    def _keep(self, part: str, content: bytes | None) -> None:
        if content and self._archive.read(part) != content:
            self._archive.write(part, content, self._lease.check)

    def _store(self) -> None:
        with self._warning_on_failure():
            if self._history != self._stored:
                self._archive.write(INDEX, self._history.to_bytes(), self._lease.check)
                self._stored = self._history
            if self._evidence:
                stored = Evidence.from_bytes(self._archive.read(EVIDENCE)) or Evidence()
                latest = sorted({**stored.attempts, **self._evidence}.items())[-_MAX_EVIDENCE:]
                self._archive.write(EVIDENCE, stored.but(attempts=dict(latest)).to_bytes(), self._lease.check)
                self._evidence = {}

    @contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except ClusterError as error:
            if not self._has_warned:
                self._progress.warn(f"The history was not stored, so a rollback to this release may not work. {error}")
            self._has_warned = True


def _is_about(attempt: Attempt, record: Record) -> bool:
    update = record.update
    if update is None or update.strategy != attempt.strategy:
        return False
    return record.candidate in (None, attempt.generation) and attempt.revision in (0, update.revision)
