"""A checked config, with its files read and its defaults worked out."""

from dataclasses import dataclass, field
from functools import cached_property

from rayservice.pod.versions import TOKEN_AUTH, Version, parse_version

from .balancers import balancers_of
from .errors import KeyPath, Problem
from .groups import Group, groups_of
from .ports import SERVE_PORT_NAME
from .spec import ServiceSpec
from .versions import NEWEST_KNOWN


@dataclass(frozen=True)
class Code:
    digest: str
    """Of the files' names, contents and executable bits. It enters the cluster hash."""
    archive: bytes = field(repr=False)


@dataclass(frozen=True)
class ResolvedSpec:
    name: str
    spec: ServiceSpec = field(repr=False)
    ray_version: str | None
    """None if neither `rayVersion` nor the image's tag tells it."""
    code: Code | None = None
    secrets: dict[KeyPath, str] = field(default_factory=dict, repr=False)
    """The text of each secret value, by its path as the user wrote it."""
    warnings: tuple[Problem, ...] = ()
    standby: "ResolvedSpec | None" = None
    earlier: "ResolvedSpec | None" = None
    """The same config as 063d03c read it, where that may have other hashes. A generation that it made is kept."""

    @property
    def releases(self) -> list["ResolvedSpec"]:
        """Returns this release, and the standby if one is to run."""
        return [self, self.standby] if self.standby and not self.spec.suspend else [self]

    @property
    def secret_texts(self) -> list[str]:
        """Returns the text of every secret, the standby's included."""
        return sorted({*self.secrets.values(), *(self.standby.secrets.values() if self.standby else ())})

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        return groups_of(self.spec)

    @property
    def ray(self) -> Version:
        """Returns the version to check the config against."""
        return parse_version(self.ray_version) if self.ray_version else NEWEST_KNOWN

    @property
    def wants_auth(self) -> bool:
        """Returns whether the pods get a token, which their Ray asks for if it can."""
        return self.spec.auth.enabled is not False

    @property
    def has_auth(self) -> bool:
        """Returns whether the config shows that auth is on."""
        if self.spec.auth.enabled is None:
            return bool(self.ray_version) and self.ray >= TOKEN_AUTH
        return self.spec.auth.enabled

    @property
    def why_no_auth(self) -> str:
        if self.wants_auth and not self.ray_version:
            return "the image's Ray may have no token auth. Set auth.enabled: true, so that such an image is refused"
        return "token auth is off"

    @property
    def autoscales(self) -> bool:
        return any(group.replicas.min < group.replicas.max for group in self.groups)

    @property
    def multi_host_groups(self) -> list[Group]:
        return [group for group in self.groups if group.hosts > 1]

    @property
    def has_scaler(self) -> bool:
        """The scaler's pod runs Ray's autoscaler, and starts and rebuilds multi-host replicas."""
        return self.autoscales or bool(self.multi_host_groups)

    @property
    def serve_service_name(self) -> str:
        return self.spec.service.name or f"{self.name}-serve-svc"

    @property
    def port(self) -> int:
        """Returns the serve Service's port for requests."""
        listed = (entry for entry in self.spec.service.spec.get("ports", ()) if entry.get("name") == SERVE_PORT_NAME)
        port = next((entry.get("port") for entry in listed), None)
        return port if isinstance(port, int) else self.spec.service.port

    @property
    def ready_timeout(self) -> float:
        offers = [group.ray_resources() for group in self.groups]
        accelerated = any(amount for offer in offers for name, amount in offer.items() if name not in ("CPU", "memory"))
        return self.spec.rollout.ready_timeout or (1800 if accelerated else 900)

    @property
    def overlap(self) -> float:
        return self._by_load_balancer(self.spec.rollout.overlap, direct=0, balanced=60)

    @property
    def min_drain(self) -> float:
        return self._by_load_balancer(self.spec.rollout.min_drain, direct=2, balanced=30)

    def _by_load_balancer(self, given: float | None, direct: float, balanced: float) -> float:
        """Returns `given`, or a default that is longer behind a load balancer, which sees endpoint changes late."""
        if given is not None:
            return given
        spec = self.spec
        lags = [balancer.lag for balancer in balancers_of(spec)]
        # A check's URL is all that a config shows of a route that is made elsewhere.
        has_route = spec.ingress or spec.route or any(check.url for check in spec.rollout.checks)
        return max([balanced, *lags]) if lags or has_route or spec.service.type == "LoadBalancer" else direct
