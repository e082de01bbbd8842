"""Creates the ConfigMap that brings our code to a generation's pods.

Pulumi would store it three times for each generation, and it writes its whole state after every step. So the Rollout
creates it, and the generation's Secret owns it.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from rayservice.clients.kube.client import KubeClient
from rayservice.manifests import library
from rayservice.state import names
from rayservice.state.errors import Conflict


def with_libraries(cluster: KubeClient, objects: Mapping[str, str], generations: Iterable[str]) -> dict[str, str]:
    """Returns Pulumi's `objects`, which are uids by `Kind/name`, together with the generations' libraries."""
    found = dict(objects)
    for generation in generations:
        name = names.library_name(generation)
        if f"ConfigMap/{generation}" in objects:  # An earlier release made this generation, and Pulumi has its code.
            continue
        secret = cluster.get("Secret", generation)
        if not secret or secret["metadata"]["uid"] != objects[f"Secret/{generation}"]:
            continue  # The rollout reports that this is not the cluster of Pulumi's state.
        if not cluster.find("ConfigMap", name):
            with suppress(Conflict):
                cluster.create(library.config_map(secret))
        if made := cluster.find("ConfigMap", name):
            found[made.key] = made.uid
    return found
