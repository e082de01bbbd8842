"""`rayservice:revisions`, which pins a service to an earlier revision, and the config that a pinned service runs."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic.alias_generators import to_snake

from rayservice.model import serve
from rayservice.model.errors import ConfigError, KeyPath, Problem, has_errors
from rayservice.model.fields import as_text
from rayservice.model.resolved import Code, ResolvedSpec
from rayservice.model.secrets import redact
from rayservice.model.spec import ServiceSpec
from rayservice.model.unknown import UNKNOWN_SERVE
from rayservice.state.history import StoredConfig
from rayservice.state.identity import NOT_HASHED, Identity

from .schema.suggest import closest
from .stack_file import REVISIONS
from .validate import problems_of

_FROM_TODAY = {*NOT_HASHED, "name", "namespace"}


def read_pins(given: Any) -> dict[str, int]:
    """Returns each pinned service's revision. Raises ConfigError."""
    if not isinstance(given, dict | None):
        expected = "expected a mapping from a service's name to a revision, such as {shop: 7}"
        raise ConfigError([Problem((REVISIONS,), expected, given).with_value_shown()])
    texts = {str(name): str(as_text(value)) for name, value in (given or {}).items() if value is not None}
    pins = {name: int(text) for name, text in texts.items() if text.isdecimal() and len(text) < 10 and int(text)}
    if wrong := [name for name in texts if name not in pins]:
        expected = "expected a revision's number, 1 or more. `rayservice history` lists them"
        raise ConfigError(Problem((REVISIONS, name), expected, texts[name]).with_value_shown() for name in wrong)
    return pins


def stray_pins(pins: Collection[str], services: Collection[str]) -> Iterator[Problem]:
    """Yields an error for each pin that names no service, and so would roll nothing back."""
    for name in (name for name in pins if name not in services):
        meant = closest(name, services)
        fix = f"Did you mean {meant}?" if meant else f"Remove it, or name one of: {', '.join(sorted(services))}"
        yield Problem((REVISIONS, name), f"there is no service of this name. {fix}")


def stored_config(service: ResolvedSpec, identity: Identity, references: Mapping[str, str]) -> StoredConfig:
    return StoredConfig(
        spec=service.spec.model_dump(mode="json", by_alias=True, exclude_defaults=True),
        ray_version=service.ray_version,
        code=service.code.digest if service.code else "",
        secrets=tuple(sorted(service.secrets.items(), key=str)),
        references=dict(references),
        identity=identity,
    )


def resolved_config(name: str, stored: StoredConfig, archive: bytes = b"") -> ResolvedSpec | None:
    """Returns None for a config that a later release of this package has stored with keys of its own."""
    try:
        spec = ServiceSpec.model_validate(stored.spec)
    except ValueError:
        return None
    code = Code(stored.code, archive) if stored.code else None
    return ResolvedSpec(name, spec, stored.ray_version, code, dict(stored.secrets))


def lacks_files(service: ResolvedSpec) -> bool:
    """Whether `code` or `serveFile` could not be read, which is no error while the service is pinned."""
    return bool(service.spec.code and not service.code) or service.spec.serve == UNKNOWN_SERVE


def restored(past: ResolvedSpec, today: ResolvedSpec, place: KeyPath) -> ResolvedSpec:
    """Returns what `past` ran, with today's routing, sizes and `rollout`. Raises ConfigError if they do not fit."""
    sizes = {name: group.replicas for name, group in today.spec.workers.items() if name in past.spec.workers}
    changes = {to_snake(key): getattr(today.spec, to_snake(key)) for key in _FROM_TODAY}
    changes["serve"] = serve.with_replicas_of(today.spec.serve, past.spec.serve)
    if past.spec.cache and past.spec.cache.size and today.spec.cache and today.spec.cache.size:
        changes["cache"] = today.spec.cache  # The claim cannot go back to its earlier size.
    changes["workers"] = {
        name: group.model_copy(update={"replicas": sizes.get(name, group.replicas)})
        for name, group in past.spec.workers.items()
    }

    def is_todays(path: KeyPath) -> bool:
        return path[0] in _FROM_TODAY or (path[0] == "workers" and path[2:3] == ("replicas",) and path[1] in sizes)

    secrets = {path: text for path, text in past.secrets.items() if not is_todays(path)}
    secrets |= {path: text for path, text in today.secrets.items() if is_todays(path)}
    service = replace(past, name=today.name, spec=past.spec.model_copy(update=changes), secrets=secrets)
    problems = [
        replace(item, path=(*place, *item.path), message=redact(item.message, secrets.values()), got=None)
        for item in problems_of(service, (), is_partial=False)
    ]
    if has_errors(problems):
        raise ConfigError(problems)
    return replace(service, warnings=tuple(problems))
