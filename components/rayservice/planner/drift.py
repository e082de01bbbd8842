"""What differs between the cluster and what was last deployed, whatever today's config asks for."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rayservice.clients.kube.archive import Archive
from rayservice.clients.kube.client import KubeClient
from rayservice.config.revisions import resolved_config
from rayservice.health import drift
from rayservice.health.drift import Drift, DriftReason
from rayservice.manifests.metadata import Placement
from rayservice.manifests.shared import shared_objects
from rayservice.model.fields import Document
from rayservice.state.errors import Refused
from rayservice.state.history import History
from rayservice.state.live import Live
from rayservice.state.plan import Plan
from rayservice.state.record import Phase, Record

_OF_THE_OBJECTS = (DriftReason.SERVE_CONFIG, DriftReason.SIZE, DriftReason.ROUTING)


def drift_since_deployed(cluster: KubeClient, record: Record, live: Live, history: History) -> list[Drift]:
    """During an update, sizes and selectors are the Rollout's to move, so only the other objects are compared."""
    deployed = _shared_of(cluster, history.running.get(record.stable or ""))
    is_same = history.asked == history.running.get(record.stable or "")
    found = list(_of_shared(cluster, live, deployed, deployed if is_same else _shared_of(cluster, history.asked)))
    if record.phase == Phase.SETTLED and record.stable in record.generations:
        for generation in record.generations.keys() & {record.stable, record.standby}:
            found += drift.edits_and_deletions(record, live, generation)
        serving = next((item.name for item in live.serve_services), "")
        plan = _as_passed(record, record.stable, serve_service=serving, standby=_as_passed(record, record.standby))
        assert plan
        compared = drift.of_service(record, live, plan, cluster.service, ())
        found += (item for item in compared if item.reason in _OF_THE_OBJECTS)
    return sorted(set(found), key=lambda item: item.text)


def _as_passed(record: Record, generation: str | None, **rest: Any) -> Plan | None:
    """Returns as much of a plan as drift is measured by."""
    entry = record.generations.get(generation or "")
    if entry is None:
        return None
    fields = {key: getattr(entry, key) for key in ("serve_digest", "sizes", "max_sizes", "exclude_head")}
    return Plan.model_construct(generation=generation or "", **fields, **rest)


def _shared_of(cluster: KubeClient, part: str | None) -> dict[tuple[str, str], Document]:
    stored = Archive(cluster).config(part)
    service = resolved_config(cluster.service, stored) if stored else None
    objects = shared_objects(Placement(service, cluster.namespace, "")).values() if service else ()
    return {(item["kind"], item["metadata"]["name"]): item for item in objects}


def _of_shared(
    cluster: KubeClient, live: Live, deployed: dict[tuple[str, str], Document], asked: dict[tuple[str, str], Document]
) -> Iterator[Drift]:
    """Pulumi changes an Ingress before the Rollout runs, so that of a run that failed is no drift."""
    listed = {(item.kind, item.name) for item in live.objects}
    for key, manifest in deployed.items():
        if key in listed and key[0] != "Ingress":
            continue
        with suppress(Refused):  # A kind that is read by name may be beyond the reader's Role.
            if (item := cluster.get(*key)) is None:
                yield Drift(
                    DriftReason.ROUTING if _routes(key[0]) else DriftReason.RECORD, f"{'/'.join(key)} is missing"
                )
            elif key[0] == "Ingress" and _rules(item) not in (_rules(manifest), _rules(asked.get(key, manifest))):
                yield Drift(DriftReason.ROUTING, f"the rules of {'/'.join(key)} were edited")


def _routes(kind: str) -> bool:
    return kind in ("Service", "Ingress", "HTTPRoute")


def _rules(ingress: Document) -> object:
    return ingress["spec"].get("rules")
