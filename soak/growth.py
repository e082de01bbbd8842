"""What a service holds at rest, and limits on that which do not depend on how many updates it has had."""

import base64
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rayservice.model.fields import Document
from rayservice.state import names
from rayservice.state.history import INDEX, History
from tests.stack.harness import KINDS

from .configs import HISTORY
from .sequence import Service

Sizes = Mapping[str, int]

NAME = "shop"
LISTED = f"{KINDS},endpointslices,networkpolicies,serviceaccounts,roles,rolebindings"
"""Not Events, which Kubernetes drops after an hour."""
ARCHIVE = "Secrets of the history"
UPDATES = "Updates in the history"
RECORD = "Bytes of the record"
RESOURCES = "Resources in Pulumi's state"
STATE = "Bytes of Pulumi's state"
PENDING = "Creations that Pulumi lists as interrupted"

_ENTRIES = 3
"""The record keeps the entries of a run's generations until the next run. A revert after a late kill has this many."""
_RETIRED_NAMES = 20 * len('"shop-01234567", ')
_MAX_UPDATES = 100


def measure(objects: Sequence[Document], state: Document) -> Sizes:
    """Takes the namespace's objects, and the deployment that `pulumi stack export` gives."""
    sizes = Counter(ARCHIVE if names.ARCHIVE_LABEL in _labels(item) else f"{item['kind']} objects" for item in objects)
    index = base64.b64decode(_data(objects, "Secret", names.archive_name(NAME, INDEX)).get("content", ""))
    return {
        **dict(sorted(sizes.items())),
        UPDATES: len((History.from_bytes(index) or History()).attempts),
        RECORD: sum(len(text.encode()) for text in _data(objects, "ConfigMap", names.record_name(NAME)).values()),
        RESOURCES: len(state["resources"]),
        STATE: len(json.dumps({key: value for key, value in state.items() if key != "pending_operations"})),
        PENDING: len(state.get("pending_operations") or ()),
    }


def limits(first: Sizes, service: Service, kills: int) -> Sizes:
    """`first` is of the first deployment. A standby may double it, and any count without a reason to differ may not."""
    releases = 2 if service.standby else 1
    return {
        **{figure: size * releases for figure, size in first.items()},
        "Pod objects": (1 + service.workers) * releases,
        "EndpointSlice objects": 2 * first.get("Service objects", 0) * releases,  # Kubernetes never merges two.
        # The index, the evidence, each entry's config, and the config and code of each revision and of a pinned one.
        ARCHIVE: 2 + _ENTRIES + 2 * (HISTORY + 1),
        UPDATES: _MAX_UPDATES + HISTORY + 1,
        RECORD: first[RECORD] * _ENTRIES + _RETIRED_NAMES,
        STATE: first[STATE] * releases * 3 // 2,  # A refresh adds what the API server has filled in since.
        # Pulumi itself keeps these after a kill, until `pulumi refresh --clear-pending-creates`.
        PENDING: first[RESOURCES] * kills,
    }


def excesses(sizes: Sizes, most: Sizes) -> list[str]:
    """A kind of object that has no limit was not there at first, and must not be."""
    return [
        f"{figure}: {size:,}, where the limit is {most.get(figure, 0):,}"
        for figure, size in sizes.items()
        if size > most.get(figure, 0)
    ]


def unsettled(objects: Sequence[Document], service: Service) -> Iterator[str]:
    """Yields how the namespace differs from one in which this service is at rest."""
    record = json.loads(_data(objects, "ConfigMap", names.record_name(NAME)).get(names.RECORD_KEY, "{}"))
    stable, standby = record.get("stable"), record.get("standby")
    if record.get("phase") != "settled" or record.get("candidate") or record.get("runner"):
        yield f"the record is not settled: {record}"
    if bool(standby) != bool(service.standby):
        yield f"the record's standby is {standby}"
    roles = set(filter(None, (stable, standby)))
    for item in objects:
        labels, name = _labels(item), f"{item['kind']}/{item['metadata']['name']}"
        if names.FAILSAFE_LABEL in labels or labels.get(names.GENERATION_LABEL) not in (None, *roles):
            yield f"{name} is left over"
        if name == f"Service/{NAME}-serve-svc" and item["spec"]["selector"].get(names.GENERATION_LABEL) != stable:
            yield f"the Service selects {item['spec']['selector']}, and the record has {stable}"
    pods = Counter(_labels(item).get(names.GENERATION_LABEL) for item in objects if item["kind"] == "Pod")
    if pods != dict.fromkeys(roles, 1 + service.workers):
        yield f"each of {sorted(roles)} should have {1 + service.workers} pods, and there are {dict(pods)}"


def _labels(item: Document) -> Mapping[str, str]:
    return item["metadata"].get("labels") or {}


def _data(objects: Sequence[Document], kind: str, name: str) -> Mapping[str, str]:
    found = (item.get("data") for item in objects if (item["kind"], item["metadata"]["name"]) == (kind, name))
    return next(found, None) or {}
