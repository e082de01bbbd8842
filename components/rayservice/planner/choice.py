"""Chooses the generation that a release means: one that is there and fits it, or a new name."""

import itertools
from collections.abc import Callable, Collection

from rayservice.clients.kube.client import KubeClient
from rayservice.health.drift import Drift, DriftReason, edits_and_deletions
from rayservice.model.groups import HEAD_GROUP
from rayservice.model.resolved import ResolvedSpec
from rayservice.state.generation import Stage
from rayservice.state.identity import Identity, digest, identity_of
from rayservice.state.live import Live
from rayservice.state.names import CONFIG_FORMAT_ANNOTATION, deployment_name
from rayservice.state.plan import Plan, plan_of
from rayservice.state.record import SHARING_PHASES, Phase, Record, Strategy

_REFERENCE_KINDS = {"configMap": "ConfigMap", "secret": "Secret"}


class Chooser:
    """Takes the main release first, then the standby. `overdue` says why the stable one is due for replacement."""

    def __init__(
        self, cluster: KubeClient, record: Record, live: Live, owner: str, key: bytes, overdue: Callable[[], str | None]
    ) -> None:
        self._cluster, self._record, self._live = cluster, record, live
        self._owner, self._key, self._overdue = owner, key, overdue
        self._chosen: list[str] = []
        self.drift: list[Drift] = []
        """Why generations that fit were passed over."""
        self.is_recovery = False
        self.references: dict[str, str] = {}
        """A keyed digest of each `rollOn` object."""

    def plan_for(self, release: ResolvedSpec) -> Plan:
        references = {name: self._cluster.content(*_reference(name)) for name in release.spec.roll_on}
        self.references |= {name: digest(content, self._key) for name, content in references.items()}
        identity = identity_of(release, self._key, references)
        if release.earlier and not self._fitting(release, identity):
            earlier = identity_of(release.earlier, self._key, references)
            identity = earlier if any(map(self._is_from_first_release, self._fitting(release, earlier))) else identity
        generation = self._reusable(release, identity) or self._unused_name(release, identity)
        self._chosen.append(generation)
        return plan_of(release, self._owner, generation, identity, self._key)

    def _fitting(self, release: ResolvedSpec, identity: Identity) -> list[str]:
        return [name for name in self._record.generations if self._fits(name, release, identity, bool(self._chosen))]

    def _is_from_first_release(self, generation: str) -> bool:
        """Whether 063d03c made the generation. For a later one, the two readings differ only by a real edit."""
        head = self._cluster.get("Deployment", deployment_name(generation, HEAD_GROUP))
        annotations = head["spec"]["template"]["metadata"].get("annotations", {}) if head else {}
        return CONFIG_FORMAT_ANNOTATION not in annotations

    def _reusable(self, release: ResolvedSpec, identity: Identity) -> str | None:
        record, is_standby = self._record, bool(self._chosen)
        fitting = self._fitting(release, identity)
        fitting.sort(key=lambda name: self._rank(name, identity, is_standby))
        stays = fitting[:1] == [record.stable] and not release.spec.suspend and not is_standby
        if stays and (why := self._overdue()):
            self.is_recovery = True
            self.drift.append(Drift(DriftReason.UNHEALTHY, why))
        first = {name: next(edits_and_deletions(record, self._live, name), None) for name in fitting}
        damaged = {name: found for name, found in first.items() if found}
        self.drift += damaged.values()
        unusable = {*damaged, *self._chosen, record.stable if self.is_recovery else None}
        return next((name for name in fitting if name not in unusable), None)

    def _fits(self, name: str, release: ResolvedSpec, identity: Identity, is_standby: bool) -> bool:
        record, entry = self._record, self._record.generations[name]
        if entry.owner != self._owner:
            return False
        if release.spec.suspend:
            return entry.identity == identity
        if self._is_retired_or_failed(name):
            return False
        if release.spec.rollout.serve_updates == "in-place" and name == record.stable and not is_standby:
            return (entry.identity.cluster, entry.identity.epoch) == (identity.cluster, identity.epoch)
        return entry.identity == identity

    def _is_retired_or_failed(self, name: str) -> bool:
        """Whether the generation has failed or is being stopped, so that the same release needs a fresh one."""
        record, entry = self._record, self._record.generations[name]
        if record.phase == Phase.SUSPENDING:
            return entry.stage != Stage.NEW
        if name == record.candidate:
            is_down = record.phase in SHARING_PHASES and not self._live.has_ready_pod(record.selector(name))
            if record.failure or is_down:
                return True
        # A stable generation with no revision kept the traffic only because there was nothing to go back to.
        return entry.stage in (Stage.FAILED, Stage.STOPPED) or (name == record.stable and not entry.revision)

    def _rank(self, name: str, identity: Identity, is_standby: bool) -> tuple[object, ...]:
        """The candidate comes first: one with the stable generation's identity was started in order to replace it."""
        record, entry = self._record, self._record.generations[name]
        candidate = None if record.strategy == Strategy.STANDBY else record.candidate
        unchanged = record.stable if entry.identity == identity else None
        order = [record.standby if is_standby else candidate, unchanged, record.standby, record.stable, name]
        return order.index(name), entry.stage != Stage.NEW, name

    def _unused_name(self, release: ResolvedSpec, identity: Identity) -> str:
        taken = {*self._record.generations, *self._record.deleted, *self._live.generations, *self._chosen}
        return new_name(release, self._cluster.namespace, identity, taken)


def new_name(service: ResolvedSpec, namespace: str, identity: Identity, taken: Collection[str | None]) -> str:
    seeds = ([namespace, service.name, *identity.public(), attempt] for attempt in itertools.count())
    return next(name for seed in seeds if (name := f"{service.name}-{digest(seed)[:8]}") not in taken)


def _reference(text: str) -> tuple[str, str]:
    kind, _, name = text.partition("/")
    return _REFERENCE_KINDS[kind], name
