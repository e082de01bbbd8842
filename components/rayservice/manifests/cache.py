"""The cache's claim, and what mounts the cache in a pod."""

from rayservice.model.cache import CACHE_FOLDER, CACHE_VARIABLES, Cache
from rayservice.model.fields import Document
from rayservice.model.groups import Group, ray_container
from rayservice.model.resolved import ResolvedSpec
from rayservice.state import names

from .metadata import Placement

_VOLUME = "rayservice-cache"
# The kubelet makes a hostPath for root alone, and applies no fsGroup to it. Only an empty folder is changed, or one
# that this makes. It holds no `$(`, which Kubernetes would try to expand.
_OPEN_TO_GROUP = """\
group=$1; shift
for folder; do
    mkdir -p "$folder" && [[ -z `ls -A "$folder"` ]] && chgrp "$group" "$folder" && chmod g+rwxs "$folder"
done
true
"""


def own_cache(service: ResolvedSpec) -> Cache | None:
    """Returns the settings of the claim that the service makes, which its standby shares."""
    caches = (release.spec.cache for release in (service, service.standby) if release)
    return next((cache for cache in caches if cache and cache.size), None)


def cache_objects(place: Placement) -> dict[str, Document]:
    if (cache := own_cache(place.service)) is None:
        return {}
    spec: Document = {"accessModes": [cache.access_mode], "resources": {"requests": {"storage": cache.size}}}
    if cache.storage_class:
        spec["storageClassName"] = cache.storage_class
    return {"cache": place.object("PersistentVolumeClaim", names.cache_name(place.service.name), spec=spec)}


def cache_volume(service: ResolvedSpec, cache: Cache) -> Document:
    if cache.host_path:
        return {"name": _VOLUME, "hostPath": {"path": cache.host_path, "type": "DirectoryOrCreate"}}
    return {"name": _VOLUME, "persistentVolumeClaim": {"claimName": cache.claim or names.cache_name(service.name)}}


def cache_access(cache: Cache, group: Group, default_group: int) -> Document:
    """Returns the keys of the pod spec that let Ray's user write to the cache."""
    # Without that policy, each pod would walk through all of the weights before it starts.
    spec: Document = {"securityContext": {"fsGroup": default_group, "fsGroupChangePolicy": "OnRootMismatch"}}
    if not cache.host_path:
        return spec
    written = group.pod()
    owner = written["spec"].get("securityContext", {}).get("fsGroup", default_group)
    amounts = {"cpu": "50m", "memory": "64Mi"}
    prepare = {
        "name": _VOLUME,
        **{key: value for key, value in ray_container(written).items() if key in ("image", "imagePullPolicy")},
        "command": ["bash", "-pc", _OPEN_TO_GROUP, "rayservice", str(owner), *CACHE_VARIABLES.values()],
        "resources": {"requests": amounts, "limits": amounts},
        "volumeMounts": [{"name": _VOLUME, "mountPath": CACHE_FOLDER}],
        "securityContext": {"runAsUser": 0, "runAsNonRoot": False, "allowPrivilegeEscalation": False},
    }
    return {**spec, "initContainers": [prepare]}
