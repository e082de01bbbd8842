"""Whether a preview's steps are healing, and no more. The program itself checks that the config is as last deployed."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rayservice.health.drift import DriftReason
from rayservice.state import names

_CHILD_TYPES = {
    names.ROLLOUT_TYPE,
    names.GUARD_TYPE,
    *(
        f"kubernetes:{'core/v1' if api == 'v1' else api}:{names.bare_kind(kind)}"
        for kind, api in names.ALL_API_VERSIONS.items()
    ),
}
_NO_CHANGE = ("same", "refresh", "read")
# `keepFailed` may have left a release running for someone to look at, and Kubernetes restarts pods by itself.
_NO_REASON_TO_RUN = (DriftReason.LEFT_RUNNING, DriftReason.NOT_SERVING)


@dataclass(frozen=True)
class Step:
    operation: str
    urn: str
    type: str
    parent: str = ""
    inputs: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return f"{self.operation} {self.type.rpartition(':')[2]} {_name(self.urn)}"


@dataclass(frozen=True)
class Verdict:
    needs: tuple[str, ...]
    """Why to run `up`. With none, there is nothing to heal."""
    beyond: tuple[str, ...]
    """The steps that are not healing."""


def judge(steps: Sequence[Step], components: Collection[str]) -> Verdict:
    """`components` are the URNs of the watched services."""
    needs: list[str] = []
    beyond: list[str] = []
    for step in steps:
        # A component's inputs are only for policies to read, and a failed update leaves its own in the state.
        if step.operation in _NO_CHANGE or (step.urn in components and step.operation == "update"):
            continue
        if step.parent in components and step.type in _CHILD_TYPES and _name(step.urn).startswith(_name(step.parent)):
            needs += _needs(step)
        else:
            beyond.append(str(step))
    return Verdict(tuple(dict.fromkeys(needs)), tuple(beyond))


def _needs(step: Step) -> Iterator[str]:
    if step.type == names.ROLLOUT_TYPE:
        found = zip(step.inputs.get("reasons") or (), step.inputs.get("repairs") or (), strict=True)
        yield from (text for reason, text in found if reason not in _NO_REASON_TO_RUN)
    elif step.type.startswith("kubernetes:") and step.operation != "delete" and not _is_of_a_generation(step):
        yield str(step)


def _is_of_a_generation(step: Step) -> bool:
    """The Rollout says why there is a new generation."""
    return names.GENERATION_LABEL in step.inputs.get("metadata", {}).get("labels", {})


def _name(urn: str) -> str:
    return urn.rpartition("::")[2]
