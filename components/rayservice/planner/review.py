"""Compares today's config with what runs: for the preview's summary, and for the history."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rayservice.clients.kube.archive import Archive
from rayservice.clients.kube.client import KubeClient
from rayservice.config.changes import config_changes, one_line
from rayservice.config.revisions import stored_config
from rayservice.health.drift import DriftReason
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.secrets import redact
from rayservice.state.history import Attempt, History, Release
from rayservice.state.identity import Identity, digest

from .drift import drift_since_deployed
from .past import PastConfig, config_of
from .planner import PlanResult

_MAX_CHANGES = 20
# The planner also reports these for what the config asks to change.
_ALSO_ASKED = (DriftReason.ROLE, DriftReason.SERVE_CONFIG, DriftReason.SIZE, DriftReason.ROUTING)


@dataclass(frozen=True)
class Review:
    releases: Mapping[str, Release] = field(repr=False)
    """By generation, for the Rollout."""
    drift: tuple[str, ...] = ()
    is_complete: bool = True
    """False if what runs has no stored config, so that some changes cannot be listed."""
    pinned: Attempt | None = None
    """What made the revision that the service is pinned to."""


def review(cluster: KubeClient | None, service: ResolvedSpec, found: PlanResult, pinned: int | None) -> Review:
    record, plan = found.record, found.plan
    history = Archive(cluster).history() if cluster else History()

    def past_of(generation: str | None) -> PastConfig | None:
        entry = record.generations.get(generation or "")
        if not (cluster and generation and entry and entry.serve_digest):
            return None
        return config_of(cluster, history, generation, entry, service, found.hash_key)

    suspended = (item.generation for item in reversed(history.revisions.values()) if item.generation in history.running)
    past = past_of(record.stable or next(suspended, None))
    changes = _changes(past, service, found)
    releases = {plan.generation: _release(service, plan.identity, found, changes, pinned)}
    if plan.standby and service.standby:
        before = past_of(plan.standby.generation) or past_of(record.standby) or PastConfig(service, found.references)
        own = [line for line in _changes(before, service.standby, found) if line not in changes]
        releases[plan.standby.generation] = _release(service.standby, plan.standby.identity, found, own)
    if past and record.stable and record.stable not in releases and past.is_exact and not past.is_stored:
        releases[record.stable] = _release(past.service, record.generations[record.stable].identity, found, [])

    drift = [item.text for item in found.drift if item.reason not in _ALSO_ASKED and record.generations]
    if cluster and record.generations:
        drift += (item.text for item in drift_since_deployed(cluster, record, found.live, history))
    is_complete = not record.stable or bool(past and past.is_stored)
    return Review(releases, tuple(dict.fromkeys(drift)), is_complete, history.revisions.get(pinned or 0))


def _changes(past: PastConfig | None, service: ResolvedSpec, found: PlanResult) -> list[str]:
    if past is None:
        return []
    edited = [
        name for name in service.spec.roll_on if past.references.get(name) not in (None, found.references.get(name))
    ]
    return [*config_changes(past.service, service), *(f"rollOn: {name} changed" for name in edited)]


def _release(
    service: ResolvedSpec, identity: Identity, found: PlanResult, changes: list[str], pinned: int | None = None
) -> Release:
    config = stored_config(service, identity, {name: found.references.get(name, "") for name in service.spec.roll_on})
    if (more := len(changes) - _MAX_CHANGES) > 1:
        changes = [*changes[:_MAX_CHANGES], f"and {more} more changes"]
    return Release(
        config=config,
        digest=digest(config.model_dump(mode="json"), found.hash_key if config.secrets else None),
        image=one_line(redact(service.spec.image, service.secrets.values())),
        changes=tuple(changes),
        restores=pinned,
    )
