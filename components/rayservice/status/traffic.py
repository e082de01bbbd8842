"""How the active generation splits its requests, and what each side has made of them."""

from collections import Counter

from rayservice.health.analysis import figures, percentile_of
from rayservice.health.failures import baseline_of
from rayservice.model.canary import percent
from rayservice.model.fields import Document
from rayservice.pod import protocol
from rayservice.state.record import Phase, Record

from .view import View


def targets_of(record: Record) -> dict[str, str]:
    """Returns the generation that each kind of split should lead to now."""
    stable = record.generations.get(record.active or "")
    step = record.candidate if record.phase == Phase.CANARY else None
    found = {protocol.STANDBY: stable and stable.splits_to, protocol.STEP: step}
    return {kind: generation for kind, generation in found.items() if generation}


def splits(view: View, with_counts: bool) -> list[Document]:
    """Counts change with every request, so the stack output leaves them out."""
    return [_split(view, kind, target, with_counts) for kind, target in targets_of(view.record).items()]


def _split(view: View, kind: str, target: str, with_counts: bool) -> Document:
    source = view.snapshot(view.record.active)
    reports = [source.reports.get(pod.name) for pod in source.pods if pod.name in view.endpoints]
    splitting = [report.splits[kind] for report in reports if report and report.is_splitting(kind)]
    order = view.split if kind == protocol.STANDBY else {}
    mirror, weight = order.get("mirror"), order.get("weight", max((item.weight for item in splitting), default=0))
    split = {
        "kind": "standby" if kind == protocol.STANDBY else "canary",
        "rayClusterName": target,
        "weight": percent(weight),
        "headers": sorted(order.get("headers", ())),  # Their values may be secrets.
        "sticky": order.get("sticky"),
        "mirror": mirror and {"weight": percent(mirror["weight"]), "paths": mirror["paths"]},
        "pods": len(reports),
        "splittingPods": len(splitting),
        "podsThatCannotSplit": sum(not report.can_split for report in reports if report),
    }
    if not with_counts:
        return split
    counts = Counter[str]()
    for report in reports:
        counts.update(report.splits[kind].counts if report and kind in report.splits else {})
    return {**split, "counts": dict(counts), "main": _recent(view, view.record.active), "target": _recent(view, target)}


def _recent(view: View, generation: str | None) -> Document | None:
    window, percentile = baseline_of(view.snapshot(generation).reports.values()), percentile_of(None)
    return {**figures(window, percentile).model_dump(), "percentile": percentile} if window else None
