"""Makes every change to the cluster, and holds each to the invariants.

A write reads its object, checks the lease, and sends the object's resourceVersion as a precondition. A run that takes
the lease from another changes every object's resourceVersion, so a write that was already on its way fails.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from rayservice.health.reconcile import reconcile
from rayservice.model.fields import Document
from rayservice.model.scheduling import KUEUE
from rayservice.pod import protocol
from rayservice.state import names
from rayservice.state.errors import ClusterError, Conflict
from rayservice.state.generation import Generation
from rayservice.state.hosts import ranked_for_keeping
from rayservice.state.observations import LiveGroup, LiveObject, Pod
from rayservice.state.record import Record

from . import invariants
from .interfaces import Clock, Kube, Ray
from .lease import Lease
from .orders import Orders

_MAX_CONFLICTS = 30


class Writer:
    def __init__(self, cluster: Kube, ray: Ray, clock: Clock) -> None:
        self._cluster, self.lease = cluster, Lease(cluster, clock)
        self.orders = Orders(cluster, ray, clock, self.lease)
        self._entries: dict[str, Generation] = {}
        self.multi_host: set[tuple[str, str]] = set()
        """The generation and the name of each multi-host group."""

    def acquire(self, failsafe: str | None = None) -> None:
        self._begin(was_held=self.lease.acquire(failsafe))

    def take_over(self, record: Record, version: str) -> bool:
        """For a failsafe: takes the lease only if the record still has this version. Returns whether it did."""
        if self.lease.take_over(record, version):
            self._begin(was_held=True)
        return self.lease.is_held

    def _begin(self, was_held: bool) -> None:
        """Shuts out the run that had the lease, and corrects the record from the live objects."""
        if was_held:
            live = self._cluster.live()
            written = [item for item in live.objects if item.generation or item.kind == "Service"]
            for item in (*written, *map(_as_object, live.pods)):
                self.lease.check()
                self._cluster.stamp(item, self.lease.runner)
            for generation in sorted({pod.generation for pod in live.pods}):
                self.orders.send([pod for pod in live.pods if pod.generation == generation], protocol.REPORT)
        live = self._cluster.live()
        self._entries = live.entries
        self.multi_host = {(group.generation, group.name) for group in live.groups if group.members}
        self.save(reconcile(self.lease.record, live))

    def save(self, record: Record, secrets: Mapping[str, Mapping[str, bytes]] | None = None) -> None:
        """Stores each changed entry in its generation's Secret, in one write with `secrets`, and then the record."""
        for name, entry in record.generations.items():
            data = dict((secrets or {}).get(name, {}))
            if entry != self._entries.get(name):
                data[names.ENTRY_KEY] = entry.model_dump_json(by_alias=True).encode()
            if data:
                self._change("Secret", name, partial(self._cluster.write_secret, data=data))
                self._entries[name] = entry
        if record != self.lease.record:
            self.lease.store(record)

    def select(self, service_name: str, selector: Mapping[str, str]) -> None:
        def select(service: LiveObject) -> None:
            invariants.require_ready_target(self._cluster, self.lease.record, service, selector)
            self._cluster.select(service, selector)

        if not self._change("Service", service_name, select):
            raise ClusterError(f"Service {service_name} has been deleted. Run `pulumi up --refresh`.")

    def scale(self, generation: str, group: str, size: int, max_size: int | None = None) -> None:
        """Sets a group's size. With `max_size`, the autoscaler chooses it, from `size` up to that."""

        def scale(deployment: LiveObject) -> None:
            before = deployment.replicas or 0
            after = size if max_size is None else min(max(before, size), max_size)
            if after < before:
                invariants.require_step_size(self._cluster, self.lease.record, generation, group, after)
            self._cluster.scale(deployment, after, None if max_size is None else (size, max_size))

        if (generation, group) in self.multi_host:
            self._scale_replicas(generation, group, size, max_size)
        else:
            self._change("Deployment", names.deployment_name(generation, group), scale)

    def _scale_replicas(self, generation: str, name: str, size: int, max_size: int | None) -> None:
        """Sets the bounds first, so that what the scaler did under the old ones shows when the replicas are chosen."""

        def read() -> list[LiveGroup]:
            return [item for item in self._cluster.groups() if (item.generation, item.name) == (generation, name)]

        bounds = None if max_size is None else (size, max_size)
        for replica in (item for group in read() for item in group.members if item.bounds != bounds):
            self._change("StatefulSet", replica.name, partial(self._cluster.set_bounds, bounds=bounds))
        for group in read():
            wanted = size if max_size is None else min(max(group.replicas, size), max_size)
            if wanted > len(group.members):
                raise ClusterError(f"A StatefulSet of {group.title} has been deleted. Run `pulumi up --refresh`.")

            def stop(item: LiveObject, left: int = wanted) -> None:
                invariants.require_step_size(self._cluster, self.lease.record, generation, name, left)
                self._cluster.scale_replica(item, 0)

            ranked = ranked_for_keeping(group, self._cluster.pods({names.GENERATION_LABEL: generation}))
            for replica in (item for item in ranked[:wanted] if item.pods != group.hosts):
                self._change("StatefulSet", replica.name, partial(self._cluster.scale_replica, pods=group.hosts))
            for replica in (item for item in ranked[wanted:] if item.pods):
                self._change("StatefulSet", replica.name, stop)
            # Also those that were stopped before, since a run may have ended between the two writes.
            for replica in ranked[wanted:] if group.queue.startswith(f"{KUEUE}/") else ():
                self._cluster.withdraw(replica.name)

    def finish(self, generation: str) -> None:
        """Tells the pods to stop without a further drain, and stops the autoscaler that would start them again."""
        invariants.require_unselected(self._cluster, generation)
        self.run_autoscaler(generation, False)
        invariants.require_unselected(self._cluster, generation)  # That write may have taken long.
        self.orders.send(self._cluster.pods({names.GENERATION_LABEL: generation}), protocol.FINISH)

    def empty_serve(self, head: Pod, config: Document) -> None:
        """Has Serve delete its applications. The rest of `config` stays, since Serve refuses a change to that."""
        invariants.require_unselected(self._cluster, head.generation)
        self.orders.apply(head, {**config, "applications": []})

    def run_autoscaler(self, generation: str, running: bool) -> None:
        scale = partial(self._cluster.scale, replicas=int(running), bounds=None)
        self._change("Deployment", names.scaler_name(generation), scale)

    def pause(self, generation: str, group: str) -> None:
        self._change("Deployment", names.deployment_name(generation, group), self._cluster.pause)

    def set_budget(self, generation: str, min_available: int) -> None:
        self._change("PodDisruptionBudget", generation, partial(self._cluster.set_budget, min_available=min_available))

    def disown(self, service_name: str) -> None:
        self._change("Service", service_name, self._cluster.disown)

    def delete(self, item: LiveObject) -> None:
        """Deletes an object of a generation."""
        invariants.require_unselected(self._cluster, item.generation or "")
        self._change(item.kind, item.name, self._cluster.delete)

    def label(self, pod: Pod, labels: Mapping[str, str]) -> None:
        self._change_pod(pod, partial(self._cluster.label, labels=labels))

    def set_deletion_cost(self, pod: Pod, cost: str | None) -> None:
        self._change_pod(pod, partial(self._cluster.annotate, annotations={names.DELETION_COST_ANNOTATION: cost}))

    def create_puller(self, deployment: Document) -> None:
        """Creates a Deployment that only pulls images, unless it exists."""
        self.lease.check()
        with suppress(Conflict):
            self._cluster.create(deployment)

    def delete_puller(self, name: str) -> None:
        self._change("Deployment", name, self._cluster.delete)

    def remove_pod(self, pod: Pod) -> None:
        """Removes a terminating pod without waiting for the rest of its grace period."""
        self._change_pod(pod, self._cluster.delete)

    def emit(self, event: str, message: str, warning: bool) -> None:
        """Adds an Event to the serve Service. Events only inform, so one that cannot be written is dropped."""
        with suppress(ClusterError):
            for service in self._cluster.serve_services():
                self._cluster.emit(service, event, message, warning)

    def _change(self, kind: str, name: str, write: Callable[[LiveObject], None]) -> bool:
        find = partial(self._cluster.find, kind, name)
        return self._write(find(), find, write)

    def _change_pod(self, pod: Pod, write: Callable[[LiveObject], None]) -> None:
        def find() -> LiveObject | None:  # The deployer's Role may list pods, but not get one.
            return next((_as_object(item) for item in self._cluster.pods(pod.labels) if item.name == pod.name), None)

        self._write(_as_object(pod), find, write)

    def _write(
        self, item: LiveObject | None, find: Callable[[], LiveObject | None], write: Callable[[LiveObject], None]
    ) -> bool:
        """Returns False if the object is gone."""
        for _ in range(_MAX_CONFLICTS):
            if item is None:
                return False
            self.lease.check()
            with suppress(Conflict):
                write(item)
                return True
            key, item = item.key, find()
        raise ClusterError(f"{key} cannot be written, since something else keeps changing it.")


def _as_object(pod: Pod) -> LiveObject:
    return LiveObject("Pod", pod.name, version=pod.version)
