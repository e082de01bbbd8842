"""What one run is to bring about. A stored format, in the Rollout's properties and in a generation's Secret."""

import zlib
from typing import Any

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from rayservice.model.canary import Analysis, CanaryStep, Traffic
from rayservice.model.fields import Document, Model
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.rollout import Check
from rayservice.model.serve import grpc_port, uses_tls
from rayservice.pod.versions import SURGE

from .identity import Identity, serve_digest

_ADDED_SINCE_FORMAT_1 = {
    "stop_timeout",
    "queue_timeout",
    "history",
    "canary",
    "analysis",
    "traffic",
    "failsafe",
    "pull_ahead",
}


class _Compatible(Model):
    @model_serializer(mode="wrap")
    def _without_unused_additions(self, serialize: SerializerFunctionWrapHandler) -> Document:
        """A plan that an earlier release could have made is stored as that did, so that an upgrade changes nothing."""
        stored: Document = serialize(self)
        for name, field in type(self).model_fields.items():
            if name in _ADDED_SINCE_FORMAT_1 and getattr(self, name) == field.default:
                stored = {key: value for key, value in stored.items() if key not in (name, field.alias)}
        return stored


class Settings(_Compatible):
    """`rollout`, with its defaults worked out. Times are in seconds."""

    ready_timeout: float
    checks: tuple[Check, ...] = Field((), repr=False)
    overlap: float
    bake: float
    max_error_rate: float
    min_drain: float
    drain_timeout: float
    stop_timeout: float = 30
    queue_timeout: float = 3600
    keep_failed: bool = False
    strategy: str = "blue-green"
    max_surge: str = "25%"
    history: int = 5
    pull_ahead: bool = True
    failsafe: bool = False
    canary: tuple[CanaryStep, ...] = ()
    analysis: Analysis | None = Field(None, repr=False)


class StandbyTraffic(Model):
    """`standby.traffic`, with how the standby's Service is reached."""

    split: Traffic = Field(repr=False)
    http_port: int
    grpc_port: int | None
    tls: bool


class Plan(_Compatible):
    owner: str
    generation: str
    identity: Identity
    sizes: dict[str, int]
    """The number of pods of each group, the head's included. For a multi-host group, of whole replicas."""
    max_sizes: dict[str, int] = Field(default_factory=dict, alias="most")
    """The upper bounds of the groups that autoscale."""
    serve: Document = Field(repr=False)
    serve_digest: str
    serve_service: str
    exclude_head: bool = False
    can_surge: bool = False
    suspend: bool = False
    settings: Settings
    standby: "Plan | None" = None
    traffic: StandbyTraffic | None = None

    def to_bytes(self) -> bytes:
        """Compresses the plan, since its Secret is limited to 1 MiB and holds the Serve config once already."""
        return zlib.compress(self.model_dump_json(by_alias=True).encode())

    @staticmethod
    def from_bytes(stored: bytes) -> "Plan":
        return Plan.model_validate_json(zlib.decompress(stored))

    @property
    def standby_generation(self) -> str | None:
        return self.standby.generation if self.standby else None

    @property
    def releases(self) -> list["Plan"]:
        return [self, self.standby] if self.standby else [self]

    @property
    def generations(self) -> list[str]:
        return [release.generation for release in self.releases]

    @property
    def passed(self) -> dict[str, Any]:
        """What the record says of the generation once it has passed the gate with this plan."""
        return {key: getattr(self, key) for key in ("identity", "serve_digest", "sizes", "max_sizes", "exclude_head")}


def plan_of(service: ResolvedSpec, owner: str, generation: str, identity: Identity, key: bytes) -> Plan:
    rollout = service.spec.rollout
    return Plan(
        owner=owner,
        generation=generation,
        identity=identity,
        sizes={group.name: group.replicas.min for group in service.groups},
        max_sizes={
            group.name: group.replicas.max for group in service.groups if group.replicas.max > group.replicas.min
        },
        serve=service.spec.serve,
        serve_digest=serve_digest(service, key),
        serve_service=service.serve_service_name,
        exclude_head=service.spec.service.exclude_head,
        can_surge=service.ray >= SURGE,
        suspend=service.spec.suspend,
        settings=Settings(
            ready_timeout=service.ready_timeout,
            checks=rollout.checks,
            overlap=service.overlap,
            bake=rollout.bake,
            max_error_rate=rollout.max_error_rate,
            min_drain=service.min_drain,
            drain_timeout=rollout.drain_timeout,
            stop_timeout=rollout.stop_timeout,
            queue_timeout=rollout.queue_timeout,
            keep_failed=rollout.keep_failed,
            strategy=rollout.strategy,
            max_surge=rollout.max_surge,
            history=rollout.history,
            pull_ahead=rollout.pull_ahead,
            failsafe=rollout.failsafe,
            canary=rollout.canary,
            analysis=rollout.analysis,
        ),
        traffic=_traffic(service),
    )


def _traffic(service: ResolvedSpec) -> StandbyTraffic | None:
    split, config = service.spec.traffic, service.spec.serve
    if split is None:
        return None
    return StandbyTraffic(split=split, http_port=service.port, grpc_port=grpc_port(config), tls=uses_tls(config))
