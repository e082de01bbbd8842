"""The cache's claim: what is checked before an update, and how it comes to last as long as its service."""

import asyncio
from collections.abc import Iterator, Sequence

import pulumi

from rayservice.clients.kube.client import KubeClient
from rayservice.manifests.cache import own_cache
from rayservice.model.cache import Cache
from rayservice.model.errors import RayServiceError
from rayservice.model.fields import Document
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.secrets import redact
from rayservice.model.units import parse_quantity
from rayservice.state import names
from rayservice.state.errors import Refused

from .children import KubernetesObject

NEVER_DELETED = pulumi.ResourceOptions(
    retain_on_delete=True, ignore_changes=["spec.accessModes", "spec.storageClassName"]
)
"""For a change to either of those, Pulumi would replace the claim. `require_usable_cache` refuses a real one."""


def owned_by(claim: Document, owners: Sequence[KubernetesObject]) -> Document:
    """Kubernetes deletes the claim once all of its owners have gone, which is when the service is destroyed."""
    references = [
        {"apiVersion": "v1", "kind": kind, "name": name, "uid": owner.uid}
        for owner in owners
        for kind, name in [owner.key.split("/")]
    ]
    return {**claim, "metadata": {**claim["metadata"], "ownerReferences": references}}


async def require_usable_cache(component: pulumi.Resource, cluster: KubeClient, service: ResolvedSpec) -> None:
    """A claim that is missing is no error, since the same program may make it. The gate then waits for it."""
    if (own := own_cache(service)) and (live := await _read(cluster, name := names.cache_name(service.name))):
        for key, text in claim_conflicts(own, live):
            raise RayServiceError(
                f"cache.{key}: PersistentVolumeClaim {name} {redact(text, service.secret_texts)}, and an update never "
                "replaces it. Nothing was changed. Put the value back, or make another claim and name it in "
                "cache.claim."
            )
    for name in sorted({cache.claim for item in service.releases if (cache := item.spec.cache) and cache.claim}):
        live, name = await _read(cluster, name), redact(name, service.secret_texts)
        modes = live["spec"]["accessModes"] if live else ["ReadWriteMany"]
        if "ReadWriteOncePod" in modes:
            raise RayServiceError(f"cache.claim: {name} is for one pod, and every pod mounts it. Use ReadWriteMany.")
        if modes == ["ReadWriteOnce"]:
            text = f"cache.claim: {name} is ReadWriteOnce, so a pod on a second node cannot start. Use ReadWriteMany."
            pulumi.log.warn(text, component)


def claim_conflicts(cache: Cache, live: Document) -> Iterator[tuple[str, str]]:
    """Yields each key that Kubernetes cannot change on the claim, with what the claim has."""
    spec = live["spec"]
    # A request that the volume has not yet met can be taken back.
    size = live.get("status", {}).get("capacity", {}).get("storage")
    size = min(filter(None, (size, spec["resources"]["requests"]["storage"])), key=parse_quantity)
    if parse_quantity(cache.size) < parse_quantity(size):
        yield "size", f"has {size} and cannot shrink"
    if cache.storage_class not in (None, spec.get("storageClassName")):
        yield "storageClass", f"has the StorageClass {spec.get('storageClassName') or 'none'}"
    if cache.access_mode not in spec["accessModes"]:
        yield "accessMode", f"is {spec['accessModes'][0]}"


async def _read(cluster: KubeClient, name: str) -> Document | None:
    try:
        return await asyncio.to_thread(cluster.get, "PersistentVolumeClaim", name)
    except Refused:  # The deployer needs no right to a claim that it does not make.
        return None
