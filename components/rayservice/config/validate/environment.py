"""Variables and arguments that no process can be started with. No message shows one, since it may be a credential."""

from collections.abc import Iterator

from rayservice.model.errors import KeyPath, Problem
from rayservice.model.fields import Document
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.serve import runtime_envs
from rayservice.pod import protocol

from .places import SCALER, all_settings, containers_in, path_of

MAX_STRING_BYTES = 128 * 2**10 - 1  # Linux's MAX_ARG_STRLEN, less the closing NUL.
_MAX_SECRET_BYTES = 2**20
_MAX_OBJECT_BYTES = 3 * 2**19  # etcd's default.
_IN_A_FILE = "Put large data in a volume, and pass its path"


def environment_problems(service: ResolvedSpec) -> Iterator[Problem]:
    found = [problem for path, text in _strings(service) for problem in _string(path, text)]
    yield from found or _totals(service)


def _string(path: KeyPath, text: str) -> Iterator[Problem]:
    if "\0" in text:
        yield Problem(path, "holds a NUL character, which no process can be given. Remove it, or use base64")
    elif (size := _size(text)) > MAX_STRING_BYTES:
        limit = f"Linux allows {MAX_STRING_BYTES:,} for a variable with its name, or for an argument"
        yield Problem(path, f"takes {size:,} bytes, and {limit}. {_IN_A_FILE}")


def _totals(service: ResolvedSpec) -> Iterator[Problem]:
    secret = 0
    for group in service.groups:
        secret += sum(_size(value.value) for value in group.env.values() if value.secret)
        if (plain := sum(_size(value.value) for value in group.env.values() if not value.secret)) > _MAX_OBJECT_BYTES:
            limit = f"Kubernetes stores {_MAX_OBJECT_BYTES:,} for a Deployment"
            yield Problem((*path_of(group), "env"), f"the variables take {plain:,} bytes, and {limit}. {_IN_A_FILE}")
    if secret > _MAX_SECRET_BYTES:
        limit = f"a Secret holds {_MAX_SECRET_BYTES:,}"
        yield Problem(("env",), f"the secret variables of all groups take {secret:,} bytes, and {limit}. {_IN_A_FILE}")


def _strings(service: ResolvedSpec) -> Iterator[tuple[KeyPath, str]]:
    """Yields each variable and argument as the kernel gets it, with its path."""
    spec = service.spec
    for path, settings in all_settings(spec):
        yield from (((*path, "env", name), f"{name}={value.value}") for name, value in settings.env.items())
        for flag, text in settings.ray_start_params.items():
            yield (*path, "rayStartParams", flag), f"--{flag}={text}"
        yield from _in_template(path, settings.template)
    yield from _in_template(SCALER, spec.autoscaler.template)
    if redis := spec.fault_tolerance and spec.fault_tolerance.redis:
        yield ("faultTolerance", "redis", "address"), f"RAY_REDIS_ADDRESS={redis.address}"
        for key, name, value in (
            ("username", protocol.REDIS_USERNAME_VARIABLE, redis.username),
            ("password", protocol.REDIS_PASSWORD_VARIABLE, redis.password),
        ):
            yield ("faultTolerance", "redis", key), f"{name}={value and value.value}"
    for path, environment in runtime_envs(spec.serve):
        for name, text in (environment.get("env_vars") or {}).items():
            yield ("serve", *path, "env_vars", name), f"{name}={text}"


def _in_template(owner: KeyPath, template: Document) -> Iterator[tuple[KeyPath, str]]:
    for inner, container in containers_in(template):
        path = (*owner, "template", *inner)
        for index, variable in enumerate(container.get("env") or []):
            yield (*path, "env", index, "value"), f"{variable.get('name')}={variable.get('value')}"
        for key in ("command", "args"):
            yield from (((*path, key, index), str(text)) for index, text in enumerate(container.get(key) or []))


def _size(text: str | None) -> int:
    return len((text or "").encode(errors="replace"))
