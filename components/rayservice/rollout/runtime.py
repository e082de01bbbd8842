"""Reads and writes what a generation's pods need to heal and drain with no deployer there. It is in their Secret."""

import json
from typing import Any

from rayservice.model.canary import percent
from rayservice.model.fields import Document
from rayservice.pod import protocol
from rayservice.state.generation import Runtime
from rayservice.state.plan import Settings

from .run import Run


def read_runtime(run: Run, generation: str) -> Runtime:
    return Runtime.model_validate_json(run.cluster.secret(generation, protocol.RUNTIME) or "{}")


def write_runtime(run: Run, generation: str, settings: Settings, serve: Document | None = None, **entry: Any) -> None:
    """Stores the drain's settings, and `serve` as the last good config. `entry` changes in the same write."""
    times = {key: getattr(settings, key) for key in ("min_drain", "drain_timeout", "stop_timeout")}
    _change(run, generation, {**times, **({"serve": serve} if serve else {})}, entry)


def write_split(run: Run, generation: str, split: Document | None) -> None:
    """Stores which requests the generation hands to the standby."""
    entry = {"splits_to": split and split["generation"], "standby_weight": percent(split["weight"] if split else 0)}
    _change(run, generation, {"split": split}, entry)


def _change(run: Run, generation: str, changes: Document, entry: Document) -> None:
    record, before = run.record.with_generation(generation, **entry), read_runtime(run, generation)
    after = before.but(**changes)
    if after == before:
        run.writer.save(record)
        return
    document = after.but(version=before.version + 1).model_dump(mode="json", by_alias=True)
    run.writer.save(record, {generation: {protocol.RUNTIME: json.dumps(document).encode()}})
    run.writer.orders.send(run.pods(generation), protocol.CONFIGURE, {"runtime": document})
