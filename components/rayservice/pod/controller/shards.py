"""Makes Serve's controller see every node of a replica's placement group. By itself it sees only the actor's.

A node that holds a shard then gets a proxy, so its pod is Ready, and a disruption budget and a ReplicaSet both take it
for busy. When that node is drained, Serve migrates the replica as it does any other.

Serve has no setting for either, so this wraps two methods of its `DeploymentState`. On a Ray that they do not fit,
Serve runs as it would without them, and the deployer warns of pods that hold a shard and have no proxy.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

_SERVING = ("RUNNING", "UPDATING", "RECOVERING", "PENDING_MIGRATION")

log = logging.getLogger("ray.serve")


class Shards:
    def __init__(self, describe_group: Callable[[Any], Mapping[str, Any]]) -> None:
        """`describe_group` is Ray's `placement_group_table`."""
        self._describe_group = describe_group
        self._nodes: WeakKeyDictionary[Any, frozenset[str]] = WeakKeyDictionary()
        self._last_error = ""

    def install(self, deployment_state: Any) -> None:
        active, migrate = deployment_state.get_active_node_ids, deployment_state.migrate_replicas_on_draining_nodes

        @functools.wraps(active)
        def get_active_node_ids(deployment: Any) -> set[str]:
            nodes: set[str] = active(deployment)
            with self._logging_errors():
                return self._with_proxies(deployment, nodes)
            return nodes

        @functools.wraps(migrate)
        def migrate_replicas(deployment: Any, draining_nodes: Mapping[str, float], *args: Any, **kwargs: Any) -> Any:
            # For the length of this call, a replica's node is the first of its nodes to go.
            actual = {}
            with self._logging_errors():
                for replica, node in list(self._first_to_go(deployment, draining_nodes)):
                    actual[replica], replica._actor._node_id = replica._actor._node_id, node
            try:
                return migrate(deployment, draining_nodes, *args, **kwargs)
            finally:
                for replica, node in actual.items():
                    replica._actor._node_id = node

        deployment_state.get_active_node_ids = get_active_node_ids
        deployment_state.migrate_replicas_on_draining_nodes = migrate_replicas

    def _with_proxies(self, deployment: Any, active: set[str]) -> set[str]:
        """Returns the nodes that are to have a proxy.

        A replica that spans nodes and is still starting gets none while another one runs. Its Ready pod would
        otherwise let the budget give up a pod of that other one.
        """
        spanning = dict(self._spanning(deployment))
        if not spanning:
            return active
        states = {replica: replica.actor_details.state for replica in deployment._replicas.get()}
        serving = [replica for replica, state in states.items() if state in _SERVING]
        if "RUNNING" in states.values():
            active = active - {replica.actor_node_id for replica in spanning if states[replica] == "STARTING"}
        return active.union(*(spanning.get(replica, {replica.actor_node_id}) for replica in serving)) - {None}

    def _first_to_go(self, deployment: Any, deadlines: Mapping[str, float]) -> Iterator[tuple[Any, str]]:
        for replica, nodes in self._spanning(deployment) if deadlines else ():
            if draining := nodes.intersection(deadlines):
                yield replica, min(draining, key=deadlines.__getitem__)

    def _spanning(self, deployment: Any) -> Iterator[tuple[Any, frozenset[str]]]:
        """Yields each replica that lies on several nodes, with those nodes."""
        placed = [item for item in deployment._replicas.get() if item._actor._placement_group and item.actor_node_id]
        alive = deployment._cluster_node_info_cache.get_alive_node_ids() if placed else ()
        for replica in placed:
            if len(nodes := self._nodes_of(replica, alive)) > 1:
                yield replica, nodes

    def _nodes_of(self, replica: Any, alive: Collection[str]) -> frozenset[str]:
        """Asks Ray only once for each replica, unless a node dies: only then does a bundle move."""
        nodes = self._nodes.get(replica)
        if nodes is None or not nodes.issubset(alive):
            group = self._describe_group(replica._actor._placement_group)
            nodes = self._nodes[replica] = frozenset(group.get("bundles_to_node_id", {}).values())
        return nodes.intersection(alive)

    @contextmanager
    def _logging_errors(self) -> Iterator[None]:
        """No error of ours may stop the controller's loop, which runs ten times a second."""
        try:
            yield
        except Exception as error:
            if repr(error) != self._last_error:
                log.warning("rayservice: the nodes of a replica's placement group cannot be read: %r", error)
            self._last_error = repr(error)
