"""Variables and mounts of the user's that would undo `cache` or `tls`."""

from collections.abc import Iterator

from rayservice.model.cache import CACHE_FOLDER
from rayservice.model.errors import KeyPath, Problem, warning
from rayservice.model.fields import Document
from rayservice.model.groups import RAY_CONTAINER
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.serve import runtime_envs
from rayservice.model.unknown import UNKNOWN
from rayservice.pod import tls

from .places import SCALER, all_settings, containers_in

_CACHE_LOCATIONS = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "VLLM_CACHE_ROOT")


def cache_and_tls_problems(service: ResolvedSpec) -> Iterator[Problem]:
    spec = service.spec
    for path, name, text in _variables(service) if spec.cache or spec.tls else ():
        if spec.tls and name in tls.VARIABLES:
            yield Problem(path, "tls: true sets this variable. Remove it, or remove tls to use your own certificates")
        is_elsewhere = text not in (None, UNKNOWN) and not f"{text}/".startswith(f"{CACHE_FOLDER}/")
        if spec.cache and name in _CACHE_LOCATIONS and is_elsewhere:
            yield warning(path, f"leads away from the cache, which is at {CACHE_FOLDER}. Remove it")
    for path, container in _ray_containers(service) if spec.cache else ():
        for index, mount in enumerate(container.get("volumeMounts") or []):
            if path[:1] != SCALER[:1] and str(mount.get("mountPath")).rstrip("/") == CACHE_FOLDER:
                fix = "Mount this volume elsewhere, or name its claim in cache.claim"
                yield Problem((*path, "volumeMounts", index), f"cache is mounted at {CACHE_FOLDER}. {fix}")


def _variables(service: ResolvedSpec) -> Iterator[tuple[KeyPath, str, str | None]]:
    for path, settings in all_settings(service.spec):
        yield from (((*path, "env", name), name, value.value) for name, value in settings.env.items())
    for path, container in _ray_containers(service):
        for index, variable in enumerate(container.get("env") or []):
            yield (*path, "env", index), variable.get("name"), variable.get("value")
    for path, environment in runtime_envs(service.spec.serve):
        for name, text in (environment.get("env_vars") or {}).items():
            yield ("serve", *path, "env_vars", name), name, text


def _ray_containers(service: ResolvedSpec) -> Iterator[tuple[KeyPath, Document]]:
    templates = [(path, settings.template) for path, settings in all_settings(service.spec)]
    for owner, template in (*templates, (SCALER, service.spec.autoscaler.template)):
        for inner, container in containers_in(template):
            if container.get("name") == RAY_CONTAINER:
                yield (*owner, "template", *inner), container
