"""Which generation a release means: one that is there and fits it, or a new name."""

import itertools
from collections.abc import Callable, Collection

from rayservice.clients.kube.client import KubeClient
from rayservice.health.drift import Live, damage
from rayservice.model.resolved import ResolvedSpec
from rayservice.state.identity import Identity, digest, identity_of
from rayservice.state.plan import Plan, plan_of
from rayservice.state.record import Phase, Record, Stage

_REFERENCE_KINDS = {"configMap": "ConfigMap", "secret": "Secret"}


class Chooser:
    """Takes the main release first, then the standby. `sickness` says why the active generation must go, if it must."""

    def __init__(
        self, cluster: KubeClient, live: Live, owner: str, key: bytes, sickness: Callable[[], str | None]
    ) -> None:
        self._cluster, self._live, self._owner, self._key, self._sickness = cluster, live, owner, key, sickness
        self._chosen: list[str] = []
        self.reasons: list[str] = []
        """Why generations that fit were passed over."""
        self.is_recovery = False

    def plan_for(self, release: ResolvedSpec) -> Plan:
        references = {name: self._cluster.content(*_reference(name)) for name in release.spec.roll_on}
        identity = identity_of(release, self._key, references)
        generation = self._reusable(release, identity) or self._unused_name(release, identity)
        self._chosen.append(generation)
        return plan_of(release, self._owner, generation, identity, self._key)

    def _reusable(self, release: ResolvedSpec, identity: Identity) -> str | None:
        record, is_standby = self._live.record, bool(self._chosen)
        fitting = _fitting(record, release, identity, self._owner, is_standby)
        stays = fitting[:1] == [record.active] and record.phase == Phase.SETTLED and not release.spec.suspend
        if stays and not is_standby and (sick := self._sickness()):
            self.is_recovery = True
            self.reasons.append(sick)
        damaged = {name: found for name in fitting if (found := next(damage(self._live, name), None))}
        self.reasons += damaged.values()
        unusable = {*damaged, *self._chosen, record.active if self.is_recovery else None}
        return next((name for name in fitting if name not in unusable), None)

    def _unused_name(self, release: ResolvedSpec, identity: Identity) -> str:
        record, objects = self._live.record, self._live.objects
        taken = {*record.generations, *record.deleted, *(item.generation for item in objects), *self._chosen}
        return new_name(release, self._cluster.namespace, identity, taken)


def new_name(service: ResolvedSpec, namespace: str, identity: Identity, taken: Collection[str | None]) -> str:
    seeds = ([namespace, service.name, *identity.public(), attempt] for attempt in itertools.count())
    return next(name for seed in seeds if (name := f"{service.name}-{digest(seed)[:8]}") not in taken)


def _reference(text: str) -> tuple[str, str]:
    kind, _, name = text.partition("/")
    return _REFERENCE_KINDS[kind], name


def _fitting(record: Record, service: ResolvedSpec, identity: Identity, owner: str, is_standby: bool) -> list[str]:
    """The best first. A warm standby that is the release comes before changing the active generation in place."""

    def rank(name: str) -> tuple[object, ...]:
        entry = record.generations[name]
        order = [record.active if entry.identity == identity else None, record.standby, record.active, record.previous]
        if is_standby:
            order.insert(0, record.standby)
        return [*order, name].index(name), entry.stage != Stage.NEW, name

    def fits(name: str) -> bool:
        entry = record.generations[name]
        if entry.owner != owner:
            return False
        if service.spec.suspend:
            return entry.identity == identity
        if entry.stage in (Stage.FAILED, Stage.STOPPED) or (
            record.phase == Phase.SUSPENDING and entry.stage != Stage.NEW
        ):
            return False
        in_place = service.spec.rollout.serve_updates == "in-place" and not is_standby
        if in_place and name == record.active and record.phase != Phase.BAKING:
            return (entry.identity.cluster, entry.identity.epoch) == (identity.cluster, identity.epoch)
        return entry.identity == identity

    return sorted(filter(fits, record.generations), key=rank)
