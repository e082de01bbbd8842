"""What the manifests, the scaler and the agents agree on about a replica of several hosts. A stored format.

Such a replica is one StatefulSet, with no pods or with `hosts` of them. Once all of them run, the scaler gives each a
*ticket*, which names that very set of containers. An agent starts Ray only with a ticket that it has not used before.
A pod whose ticket names another set than the present one has lost a sibling, and the scaler deletes it.
"""

from __future__ import annotations

REPLICA_NAME_LABEL = "ray.io/worker-group-replica-name"
"""The name of the replica's StatefulSet."""
REPLICA_INDEX_LABEL = "ray.io/worker-group-replica-index"
HOST_INDEX_LABEL = "ray.io/replica-host-index"
"""A template cannot hold this one, so it comes with the ticket. All three are KubeRay's."""

TICKET_ANNOTATION = "pulumi-rayservice/ticket"
TICKET_FOLDER = "/opt/rayservice/replica"
TICKET = "ticket"
"""The file in TICKET_FOLDER in which the kubelet shows the annotation."""

HOSTS_VARIABLE = "RAYSERVICE_HOSTS"
"""The DNS names of the replica's pods, in order, with commas."""
HOST_INDEX_VARIABLE = "RAYSERVICE_HOST_INDEX"
REPLICA_INDEX_VARIABLE = "RAYSERVICE_REPLICA_INDEX"
REPLICA_VARIABLE = "RAYSERVICE_REPLICA"
"""The name of the replica's StatefulSet."""
GROUPS_VARIABLE = "RAYSERVICE_GROUPS"
"""On the head: `[{"hosts": 2, "resources": {"GPU": 8}}, ...]`, with what one pod of each group offers."""


def pod_names(replica: str, hosts: int) -> list[str]:
    return [f"{replica}-{index}" for index in range(hosts)]


def index_of(name: str) -> int:
    """Returns a replica's index in its group, or a pod's in its replica."""
    return int(name.rpartition("-")[2])
