"""The worker groups as Ray's autoscaler sees them, and how its decisions are applied in Kubernetes.

Ray names the nodes that it can spare, but a Deployment takes only a number, and its ReplicaSet picks the pods. So spare
pods are marked in one round, and the group shrinks in a later one, as far as the ReplicaSet would pick no busy pod.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Mapping, NamedTuple

from .. import hosts
from . import multi_host
from .kube import ApiError, Kubernetes, Pod, Size

Resources = Mapping[str, float]

_OF_ONE_NODE = ("node:", "object_store_memory")
_OF_A_PLACEMENT_GROUP = "_group_"
_ON_EVERY_NODE = "node:__internal_implicit_resource_"

log = logging.getLogger("ray.rayservice")  # Under Ray's logger, which leaves out repeats.


class Load(NamedTuple):
    """What Ray reports in one round."""

    nodes: Mapping[str, Resources]
    """What each live node offers, by its address."""
    demand: Sequence[Resources]
    """The bundles that wait for room."""


class Fleet:
    def __init__(
        self,
        settings: dict[str, Any],
        api: Kubernetes,
        schedule_timeout: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`schedule_timeout` is how many seconds a pod may stay unscheduled before it counts as stuck."""
        self._settings, self._api, self._schedule_timeout, self._clock = settings, api, schedule_timeout, clock
        self._offers = {group: dict(entry["resources"]) for group, entry in settings["workers"].items()}
        self._load = Load({}, [])
        self._sizes: dict[str, Size] = {}
        self._pods: list[Pod] = []
        self._unneeded_since: dict[str, float] = {}
        self._unplaced_since: dict[str, float] = {}
        self._stuck: set[str] = set()

    @property
    def is_known(self) -> bool:
        """Whether this round has seen Kubernetes."""
        return bool(self._sizes)

    def observe(self, load: Load) -> None:
        """Reads the sizes, then the pods, so that a write is refused if a size has changed since the listing."""
        self._load = load
        try:
            self._sizes = {group: self._api.size(group) for group in self._offers}
            self._pods = self._api.pods()
        except ApiError as error:
            log.warning("%s", error)
            self._sizes, self._pods = {}, []
        for pod in self._pods:
            if pod.group in self._offers and (address := self.address(pod)) in load.nodes:
                self._offers[pod.group].update(_group_resources(load.nodes[address or ""]))
        workers, now = [pod for group in self._sizes for pod in self._members(group)], self._clock()
        self._unneeded_since = _timed(filter(self._is_unneeded, workers), self._unneeded_since, now)
        self._unplaced_since = _timed((pod for pod in workers if not pod.is_scheduled), self._unplaced_since, now)
        self._stuck = {name for name, since in self._unplaced_since.items() if now - since >= self._schedule_timeout}

    def nodes(self, group: str) -> list[Pod]:
        """Lists a group's pods without the stuck ones, so that Ray tries another group for their work."""
        return [pod for pod in self._members(group) if pod.name not in self._stuck]

    def _members(self, group: str) -> list[Pod]:
        """Lists a group's pods, with a placeholder for each one not yet created, or Ray would ask for it again."""
        pods = [pod for pod in self._pods if pod.group == group]
        if group in self._sizes and (count := self._hosts(group)) > 1:
            listed, running = (
                {pod.name: pod for pod in pods},
                (item for item in self._sizes[group].members if item.pods),
            )
            expected = [name for item in running for name in hosts.pod_names(item.name, count)]
            return [listed.get(name) or Pod(name, group, phase=-1) for name in expected]
        wanted = self._sizes[group].replicas if group in self._sizes else 0
        return pods + [Pod(f"{group}/{index}", group, phase=-1) for index in range(wanted - len(pods))]

    def _hosts(self, group: str) -> int:
        return int(self._settings["workers"].get(group, {}).get("hosts", 1))

    def address(self, pod: Pod) -> str | None:
        return next((item for item in pod.addresses if item in self._load.nodes), next(iter(pod.addresses), None))

    def node_types(self) -> dict[str, dict[str, Any]]:
        """Returns Ray's node types. No maximum is below what runs, since Ray would then remove busy nodes."""
        types = {self._settings["head"]: _node_type({}, 0, 0)}
        for group, offer in self._offers.items():
            count, size = len(self.nodes(group)), self._sizes.get(group)
            minimum, maximum = size.bounds if size and size.bounds else (count, count)
            if size and size.bounds and self._hosts(group) > 1:
                # For a minimum, Ray would keep idle pods of any replicas, and then none could go whole.
                minimum, maximum = 0, maximum * self._hosts(group)
            if count < len(self._members(group)):
                minimum, maximum = min(minimum, count), count
            types[group] = _node_type(offer, minimum, max(maximum, count))
        return types

    def apply(self, added: Mapping[str, int], idle: Collection[str]) -> None:
        """Takes how many pods Ray wants added to each group, and the names of those that it can spare."""
        overdue = self._clock() - self._settings["idleTimeout"]
        spare = {*idle, *(name for name, since in self._unneeded_since.items() if since <= overdue)}
        for group, size in self._sizes.items():
            if size.bounds and len(self._members(group)) == size.replicas * self._hosts(group):
                try:
                    resize = self._resize_whole if self._hosts(group) > 1 else self._resize
                    resize(group, size.bounds, added.get(group, 0), spare)
                except ApiError as error:
                    log.warning("%s is left as it is for this round. %s", group, error)

    def _resize_whole(self, group: str, bounds: tuple[int, int], added: int, spare: set[str]) -> None:
        joined = [pod.name for pod in self._members(group) if self._has_joined(pod)]
        for replica, pods in multi_host.resize(
            self._sizes[group].members, self._hosts(group), bounds, added, spare, joined
        ):
            self._api.scale_replica(replica, pods)
            print(f"rayservice: {replica.name} goes from {replica.pods} to {pods} hosts", flush=True)

    def _resize(self, group: str, bounds: tuple[int, int], added: int, spare: set[str]) -> None:
        size, pods, (minimum, maximum) = self._sizes[group], self._members(group), bounds
        # An idle node serves as well as a new one, and sooner.
        kept = [pod for pod in pods if pod.name in spare and self._has_joined(pod)][:added]
        replicas = min(max(size.replicas + added - len(kept), minimum), maximum)
        leaving = [pod for pod in pods if pod.name in spare and pod not in kept and replicas <= size.replicas]
        leaving = sorted(leaving, key=_rank)[: max(0, size.replicas - minimum)]
        for pod in pods:
            if pod.is_scheduled and pod.is_marked != (pod in leaving):
                self._api.mark(pod.name, pod in leaving)
        if replicas == size.replicas:
            replicas -= self._safe_to_remove(pods, leaving)
        if replicas != size.replicas:
            self._api.scale(group, size, replicas)
            print(f"rayservice: {group} goes from {size.replicas} to {replicas} workers", flush=True)

    def _safe_to_remove(self, pods: list[Pod], leaving: list[Pod]) -> int:
        """How many of the ReplicaSet's next picks hold no work. Of pods that it ranks alike, it may pick any."""
        busy = [_rank(pod) for pod in pods if pod not in leaving and (self._has_joined(pod) or pod.is_ready)]
        return min(len(leaving), sum(all(_rank(pod) < rank for rank in busy) for pod in pods))

    def _has_joined(self, pod: Pod) -> bool:
        return self.address(pod) in self._load.nodes

    def _is_unneeded(self, pod: Pod) -> bool:
        """Whether a pod has not joined and no demand fits it. Ray never removes such a node by itself."""
        if self._has_joined(pod) or pod.is_ready:
            return False
        return not any(_fits(bundle, self._offers[pod.group]) for bundle in self._load.demand)


def _timed(pods: Iterable[Pod], before: Mapping[str, float], now: float) -> dict[str, float]:
    return {pod.name: before.get(pod.name, now) for pod in pods}


def _rank(pod: Pod) -> tuple[bool, int, bool, bool]:
    """A ReplicaSet removes the lowest first."""
    return pod.is_scheduled, pod.phase, pod.is_ready, not pod.is_marked


def _fits(bundle: Resources, offer: Resources) -> bool:
    return all(amount <= offer.get(name, name.startswith(_ON_EVERY_NODE)) for name, amount in bundle.items())


def _group_resources(offer: Resources) -> Resources:
    """Returns the resources of a node that the group's next pod will offer too."""
    return {
        name: amount
        for name, amount in offer.items()
        if not name.startswith(_OF_ONE_NODE) and _OF_A_PLACEMENT_GROUP not in name
    }


def _node_type(offer: Resources, minimum: int, maximum: int) -> dict[str, Any]:
    return {"resources": dict(offer), "min_workers": minimum, "max_workers": maximum, "node_config": {}}
