"""A digest of a service that costs far less than a preview, and that changes whenever a preview's result might."""

from rayservice.clients.kube.client import Cluster
from rayservice.clients.ray.client import Ray
from rayservice.state.identity import digest

from .deployed import read_deployed
from .recovery import sickness


def fingerprint(cluster: Cluster, now: float) -> str:
    record = cluster.record()
    due = record and sickness(cluster, Ray(cluster), record, read_deployed(cluster).recovery, now)
    return digest([cluster.fingerprint(), due])
