"""What a rule is, and what it sees."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from rayservice.config.validate.places import SCALER, containers_in, path_of
from rayservice.model.errors import dotted
from rayservice.model.fields import Document
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.scaler import scaler_specs
from rayservice.model.spec import ServiceSpec

Settings = Mapping[str, Any]

REQUIRED = "required"
"""A rule with this setting is off until a settings file names it, so that adding the rule fails no stack.

A level cannot say that: Pulumi gives every rule the level of `all` in a `--policy-pack-config` file.
"""


@dataclass(frozen=True)
class Subject:
    """A RayService's inputs, read lazily because Pulumi defers any rule that reads an unknown one."""

    inputs: Mapping[str, Any]

    @property
    def service(self) -> ResolvedSpec:
        return _service(self.inputs["spec"])

    @property
    def standby(self) -> "Subject | None":
        """Returns the standby, if any. The same rules apply to it as to the release that serves."""
        if "standby" not in self.inputs or not self.inputs["standby"]:
            return None
        return Subject({"spec": self.inputs["standby"], "images": []})

    @property
    def images(self) -> list[str]:
        return list(self.inputs["images"])

    def pods(self) -> Iterator[tuple[str, Document]]:
        """Yields the pod spec of each group and of the autoscaler, with its path in the config."""
        for group in self.service.groups:
            yield dotted(path_of(group)), group.pod()["spec"]
        yield from ((dotted(SCALER), spec) for spec in scaler_specs(self.service))

    def containers(self) -> Iterator[tuple[str, Document]]:
        for place, pod in self.pods():
            for _, container in containers_in({"spec": pod}):
                yield f"{place}, container {container.get('name')}", container


@dataclass(frozen=True)
class Rule:
    name: str
    reason: str
    fix: str
    severity: Literal["low", "medium", "high", "critical"]
    check: Callable[[Subject, Settings], Iterator[str]]
    settings: dict[str, Document] = field(default_factory=dict)
    """The JSON Schema of each setting."""

    @property
    def is_opt_in(self) -> bool:
        return REQUIRED in self.settings

    def violations(self, inputs: Mapping[str, Any], given: Settings) -> list[str]:
        defaults = {name: schema.get("default") for name, schema in self.settings.items()}
        subject, settings = Subject(inputs), {**defaults, **given}
        if self.is_opt_in and not settings[REQUIRED]:
            return []
        found = list(dict.fromkeys(self.check(subject, settings)))
        of_standby = dict.fromkeys(self.check(subject.standby, settings)) if subject.standby else ()
        return [*found, *(f"standby: {text}" for text in of_standby if text not in found)]


def names(description: str) -> Document:
    return {"type": "array", "items": {"type": "string"}, "default": [], "description": description}


def switch(description: str) -> Document:
    return {"type": "boolean", "default": False, "description": description}


@lru_cache(maxsize=8)
def _service(text: str) -> ResolvedSpec:
    spec = ServiceSpec.model_validate_json(text)
    return ResolvedSpec(str(spec.name), spec, spec.ray_version)
