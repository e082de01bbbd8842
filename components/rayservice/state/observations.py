"""What the clients report, free of wire formats. States are plain text, since a newer Ray may invent more."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from rayservice.model.groups import HEAD_GROUP, RAY_CONTAINER

from . import names
from .generation import Generation

UNHEALTHY = ("DEPLOY_FAILED", "UNHEALTHY")
"""Statuses of an application or a deployment. A start or a scale-up is not among them."""
NO_HEAD = "the head is not running"
"""A snapshot's `dashboard_error`, when there was nobody to ask."""


@dataclass(frozen=True)
class LiveObject:
    kind: str
    name: str
    uid: str = ""
    generation: str | None = None
    owner: str | None = None
    """The stack and component that made it, if this package did."""
    controller: str | None = None
    """What its owner reference names, as `Kind/name`."""
    selector: Mapping[str, str] = field(default_factory=dict)
    """A Service's."""
    replicas: int | None = None
    """A Deployment's or a StatefulSet's."""
    version: str = ""
    """Its resourceVersion, which is the precondition of a write."""
    is_serve_service: bool = False
    entry: Generation | None = None
    """What a generation's Secret says of the generation."""
    service: str = ""
    """The service that it is labelled with."""

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.name}"

    def selects(self, selector: Mapping[str, str]) -> bool:
        """Whether this Service has that selector, apart from the labels that only make its own unique."""
        longest = {**names.service_labels(self.service), names.IDLE_LABEL: self.name, **selector}
        return selector.items() <= self.selector.items() <= longest.items()


@dataclass(frozen=True)
class LiveReplica:
    """The StatefulSet of one replica of a multi-host group."""

    name: str
    pods: int
    bounds: tuple[int, int] | None = None


@dataclass(frozen=True)
class LiveGroup:
    """The Deployment of the head or of a worker group, or the StatefulSets of a multi-host group."""

    generation: str
    name: str
    replicas: int
    template: str
    """A digest of its pod template."""
    failure: str = ""
    """Why it cannot create pods."""
    requests: Mapping[str, Decimal] = field(default_factory=dict)
    """Of one pod, by Kubernetes' resource names."""
    bounds: tuple[int, int] | None = None
    """The minimum and maximum number of pods that the autoscaler may give it."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """Of its pod template."""
    pulling: Mapping[str, Any] = field(default_factory=dict)
    """The keys of its pod spec that say which images are pulled, with whose login, and onto which nodes."""
    hosts: int = 1
    """The pods of one replica. `replicas` and `bounds` count whole replicas."""
    members: tuple[LiveReplica, ...] = ()
    """Of a multi-host group, by index."""
    queue: str = ""
    """Its pods' QUEUE_ANNOTATION."""
    image: str = ""

    @property
    def is_head(self) -> bool:
        return self.name == HEAD_GROUP

    @property
    def pods(self) -> int:
        return self.replicas * self.hosts

    @property
    def title(self) -> str:
        """Names it in a message."""
        if self.members:
            return f"group {self.name} of {self.generation}"
        return f"Deployment/{names.deployment_name(self.generation, self.name)}"


@dataclass(frozen=True)
class Container:
    name: str
    running: bool = False
    restarts: int = 0
    waiting_reason: str = ""
    waiting_message: str = ""
    exit_reason: str = ""
    """Of its latest end, such as OOMKilled."""
    exit_code: int | None = None
    exit_message: str = ""
    """The last lines of its log, where the kubelet has kept them."""

    @property
    def has_failed_to_pull(self) -> bool:
        """It also reads so during a retry that is going well."""
        return self.waiting_reason in ("ErrImagePull", "ImagePullBackOff")


@dataclass(frozen=True)
class Pod:
    name: str
    labels: Mapping[str, str]
    ip: str = ""
    scheduled: bool = False
    ready: bool = False
    ready_changed: float | None = None
    """When `ready` last changed, in seconds since 1970."""
    terminating: bool = False
    scheduler_message: str = ""
    containers: tuple[Container, ...] = ()
    ports: Mapping[str, int] = field(default_factory=dict)
    """Of Ray's container, by name."""
    serves_tls: bool = False
    auth_secret: tuple[str, str] | None = None
    """The Secret and key that hold Ray's token."""
    secret_refs: frozenset[tuple[str, str | None]] = frozenset()
    """The user's Secrets that it reads, each with the key, or None for all keys."""
    version: str = ""
    node: str = ""
    deletion_cost: str = ""
    queue: str = ""
    """Its QUEUE_ANNOTATION."""
    is_queued: bool = False
    """Its queue holds it back."""
    scheduler_name: str = ""
    has_ticket: bool = False
    """It is a host that the scaler has started."""

    @property
    def generation(self) -> str:
        return self.labels.get(names.GENERATION_LABEL, "")

    @property
    def replica(self) -> str:
        """The StatefulSet of its multi-host replica, or else its own name."""
        return self.labels.get(names.REPLICA_NAME_LABEL, "") if names.MULTI_HOST_LABEL in self.labels else self.name

    @property
    def group(self) -> str:
        return self.labels.get(names.GROUP_LABEL, "")

    @property
    def is_head(self) -> bool:
        return self.group == HEAD_GROUP

    @property
    def running(self) -> bool:
        """Ray's container runs, and so does the agent."""
        return bool(self.ip) and any(item.running for item in self.containers if item.name == RAY_CONTAINER)

    @property
    def serving(self) -> bool:
        return self.ready and not self.terminating

    def matches(self, selector: Mapping[str, str]) -> bool:
        return bool(selector) and selector.items() <= self.labels.items()


@dataclass(frozen=True)
class Eviction:
    """A pod that its kubelet has ended or refused. It stays as a Failed pod, and its Deployment makes another."""

    pod: str
    group: str
    reason: str
    message: str


@dataclass(frozen=True)
class Endpoint:
    pod: str
    ready: bool


@dataclass(frozen=True)
class RayNode:
    """A live node of a Ray cluster."""

    ip: str
    resources: Mapping[str, float]
    id: str = ""


@dataclass(frozen=True)
class Deployment:
    application: str
    name: str
    status: str
    message: str = ""
    target: int = 1
    min_replicas: int = 1
    replica_states: tuple[str, ...] = ()
    needs: Mapping[str, float] = field(default_factory=dict)
    """Ray's resources for one replica, with all of its bundles."""
    max_per_node: int | None = None
    shutdown_timeout: float = 20
    max_replicas: int = 0
    """0 unless it autoscales."""
    replica_ids: frozenset[str] = frozenset()
    bundles: tuple[Mapping[str, float], ...] = ()
    """Of a replica's placement group, if it has one. Each lies on one node, and the first holds the replica's actor."""
    unplaced: int = 0
    """Replicas that were stopped before they had a node. Serve lists them until their shutdown timeout is over."""
    strategy: str = "PACK"
    """Of its placement groups. Ray tells it only if the config names it."""
    spans: tuple[frozenset[str], ...] = ()
    """The node ids of each running replica whose placement group lies on several nodes."""

    @property
    def running(self) -> int:
        return self.replica_states.count("RUNNING")

    def __str__(self) -> str:
        return f"deployment {self.name} of application {self.application}"


@dataclass(frozen=True)
class Application:
    name: str
    status: str
    message: str = ""
    deployments: tuple[Deployment, ...] = ()
    deployed_at: float = 0
    """When Serve last took a config for it."""
    has_route: bool = True


@dataclass(frozen=True)
class Serve:
    applications: Mapping[str, Application] = field(default_factory=dict)
    proxies: tuple[tuple[str, str], ...] = ()
    """Each proxy's node address and status."""

    @property
    def deployments(self) -> list[Deployment]:
        return [item for application in self.applications.values() for item in application.deployments]


Routes = Mapping[str, Mapping[str, int]]
"""Each route's number of requests, and of each kind of failure."""
Latencies = Mapping[str, Mapping[int, int]]
"""Each route's number of requests in each bucket of `pod/latency.py`."""


@dataclass(frozen=True)
class Window:
    """The traffic of some time."""

    seconds: float
    routes: Routes
    longest: Mapping[str, float]
    """By route, the most seconds for which a request heard nothing from the application."""
    latencies: Latencies = field(default_factory=dict)


@dataclass(frozen=True)
class SplitReport:
    """What a pod has made of an order to hand a part of its requests to another generation."""

    generation: str
    is_on: bool
    weight: float
    counts: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Report:
    """From one pod's agent."""

    in_flight: int = 0
    quiet_for: float = 0
    answered: int = 0
    errors: int = 0
    oldest: tuple[str, ...] = ()
    oom_kills: int = 0
    unhealthy_for: Mapping[str, float] = field(default_factory=dict)
    """From the head: the seconds for which `applications` or `dashboard` has been unhealthy, if it is."""
    replicas: Mapping[str, Mapping[str, int]] | None = None
    """From the head: each deployment's target when its dashboard last answered. Agents of format 1 do not tell."""
    term: int = 0
    """The latest term of the lease that the agent has seen."""
    # Agents of format 1 report none of the rest.
    routes: Routes = field(default_factory=dict)
    waiting: tuple[tuple[str, float, int], ...] = ()
    """A route, some seconds, and how many of its requests have heard nothing for that long."""
    recent: Window | None = None
    """The last minutes that had traffic."""
    unseen: tuple[int, ...] = ()
    """The ports on which Serve takes requests that nothing counts."""
    routes_to: frozenset[str] | None = None
    """The id of one replica from each of HAProxy's backends. None without HAProxy, or from an earlier agent."""
    forwarding: bool = False
    ray: tuple[int, int] | None = None
    lacks_auth: bool = False
    """The config did not turn token auth off, but this Ray has none."""
    latencies: Latencies = field(default_factory=dict)
    pending: Latencies = field(default_factory=dict)
    """The requests that wait for their first byte, by their age."""
    can_split: bool | None = None
    """None if the agent does not know of splits."""
    splits: Mapping[str, SplitReport] = field(default_factory=dict)
    """By kind."""

    def is_splitting(self, kind: str) -> bool:
        return kind in self.splits and self.splits[kind].is_on


@dataclass(frozen=True)
class Reading:
    """The result of a Prometheus query: a value for each series, or why there is none."""

    values: tuple[float, ...] = ()
    trouble: str = ""
    is_invalid: bool = False
    """The query itself is at fault, so waiting will not help."""


@dataclass(frozen=True)
class Answer:
    """To a check. With no status, it did not come in time."""

    status: int | None
    body: str = ""


@dataclass(frozen=True)
class Snapshot:
    """One generation at one poll. What could not be seen is None."""

    groups: tuple[LiveGroup, ...]
    pods: tuple[Pod, ...]
    """Without those that are terminating."""
    mount_failures: Mapping[str, str] = field(default_factory=dict)
    """By pod."""
    reports: Mapping[str, Report | None] = field(default_factory=dict)
    """By pod, for those that run."""
    nodes: tuple[RayNode, ...] | None = None
    serve: Serve | None = None
    dashboard_error: str = ""
    forward_error: str = ""
    """Why the dashboard could not be asked, if the port-forward is to blame."""
    failed_pulls: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """By pod and container."""
    evictions: tuple[Eviction, ...] = ()
    """Oldest first."""
    queue_reasons: Mapping[str, str] = field(default_factory=dict)
    """By pod, for those that are queued."""

    @property
    def head(self) -> Pod | None:
        return next((pod for pod in self.pods if pod.is_head and pod.running), None)

    @property
    def head_id(self) -> object:
        """Changes when the head restarts."""
        return self.head and (self.head.name, [item.restarts for item in self.head.containers])

    def deployed_at(self, applications: Iterable[str]) -> list[float | None]:
        """Returns when Serve last took a config for each application, which tells one config from the next."""
        listed = (self.serve or Serve()).applications
        return [listed[name].deployed_at if name in listed else None for name in applications]

    def joined(self, group: str) -> int:
        """How many of a group's pods are live nodes of the Ray cluster. Of a multi-host group, how many replicas."""
        addresses = {node.ip for node in self.nodes or ()}
        return self.whole(group, [pod for pod in self.pods if pod.running and pod.ip in addresses])

    def whole(self, group: str, pods: Iterable[Pod]) -> int:
        """Counts the replicas of a group that have all of their pods among these."""
        counts = Counter(pod.replica for pod in pods if pod.group == group)
        return sum(count >= self.hosts(group) for count in counts.values())

    def hosts(self, group: str) -> int:
        return next((item.hosts for item in self.groups if item.name == group), 1)

    def pods_for(self, sizes: Mapping[str, int]) -> int:
        """How many pods its groups have at these sizes."""
        return sum(size * self.hosts(group) for group, size in sizes.items())
