"""The StatefulSets of multi-host groups as observations."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rayservice.model.fields import Document
from rayservice.pod.hosts import index_of
from rayservice.state import names
from rayservice.state.identity import digest
from rayservice.state.observations import LiveGroup, LiveReplica

from . import formats

_MIXED = (0, 0)
"""Bounds that no plan has, for a group whose StatefulSets disagree."""


def is_replica(item: Document) -> bool:
    return names.HOSTS_ANNOTATION in item["metadata"].get("annotations", {})


def lacks_pods(item: Document) -> bool:
    return bool(item.get("status", {}).get("replicas", 0) < item["spec"]["replicas"])


def live_groups(stateful_sets: Sequence[Document], refusals: Sequence[Document]) -> Iterator[LiveGroup]:
    """`refusals` are the FailedCreate events. A StatefulSet, unlike a Deployment, has no condition for that."""
    by_group = defaultdict(list)
    for item in sorted(stateful_sets, key=lambda item: index_of(item["metadata"]["name"])):
        labels = item["spec"]["selector"]["matchLabels"]
        by_group[labels[names.GENERATION_LABEL], labels[names.GROUP_LABEL]].append(item)
    for items in by_group.values():
        each = [formats.live_group(item) for item in items]
        # The templates differ by their replica's name, and a resize adds more.
        images = {
            container.get("image") for item in items for container in item["spec"]["template"]["spec"]["containers"]
        }
        yield replace(
            each[0],
            replicas=sum(bool(item.replicas) for item in each),
            template=digest([each[0].template, sorted(images)]),
            failure=_refusal([item for item in items if lacks_pods(item)], refusals),
            bounds=each[0].bounds if len({item.bounds for item in each}) == 1 else _MIXED,
            hosts=int(items[0]["metadata"]["annotations"][names.HOSTS_ANNOTATION]),
            members=tuple(
                LiveReplica(item["metadata"]["name"], one.replicas, one.bounds)
                for item, one in zip(items, each, strict=True)
            ),
        )


def _refusal(short: Sequence[Document], refusals: Sequence[Document]) -> str:
    uids = {item["metadata"]["uid"] for item in short}
    own = [
        event
        for event in refusals
        if event["involvedObject"].get("uid") in uids and "already exists" not in event.get("message", "")
    ]
    return str(max(own, key=lambda event: event.get("lastTimestamp") or "").get("message", "")) if own else ""
