"""One service's config. Attribute docstrings are the reference that users read."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from .cache import Cache
from .canary import MAX_STEPS, Analysis, CanaryStep, Traffic
from .fields import (
    Bytes,
    Count,
    Cpu,
    DnsLabel,
    Document,
    Duration,
    EnvName,
    FlagName,
    HeaderName,
    HeaderValue,
    Host,
    Image,
    LabelValue,
    MetadataKey,
    Name,
    ObjectName,
    Port,
    RayVersionText,
    Reference,
    Section,
    ServiceName,
    Surge,
    Text,
    Url,
    UrlPath,
)
from .route import GatewayName, RouteTimeout
from .scheduling import Scheduling
from .secrets import Secret


def _not_canary(strategy: object) -> object:
    if strategy == "canary":
        raise ValueError("a canary is no strategy. Remove this, and set rollout.canary: [{weight: 10%, for: 5m}]")
    return strategy


class Value(Section):
    """A variable's value: text, a Pulumi secret, or `{valueFrom: ...}` as in Kubernetes."""

    value: Text | None = None
    """The text. A bare scalar is short for this."""
    value_from: Document | None = None
    """Where Kubernetes reads it from, such as `secretKeyRef`."""
    secret: bool = False
    """Keep the text in the generation's Secret. Set for every Pulumi secret."""

    @model_validator(mode="before")
    @classmethod
    def _from_scalar(cls, data: Any) -> Any:
        if isinstance(data, Secret):
            return {"value": data.value, "secret": True}
        return data if isinstance(data, dict) else {"value": data}

    @model_validator(mode="after")
    def _one_source(self) -> "Value":
        if (self.value is None) == (self.value_from is None):
            raise ValueError("expected text, or a mapping with valueFrom")
        return self


class PodSettings(Section):
    """What the service sets for all of its pods, and a group for its own."""

    image: Image | None = None
    """The Ray image."""
    env: dict[EnvName, Value] = {}
    """Variables of Ray's container."""
    env_from: tuple[Document, ...] = ()
    """`envFrom` entries of Ray's container, as in Kubernetes."""
    ray_start_params: dict[FlagName, Text] = {}
    """Flags of `ray start`, over those that follow from the resources. `{{podIP}}` is the pod's address."""
    template: Document = {}
    """A pod template, merged as a strategic merge patch. Ray's container is named `ray`."""


class Node(PodSettings):
    cpu: Cpu | None = None
    """The CPU request."""
    memory: Bytes | None = None
    """The memory request and limit."""
    gpu: Count = 0
    """The limit of `nvidia.com/gpu`."""
    tpu: Count = 0
    """The limit of `google.com/tpu`."""


class Head(Node):
    run_replicas: bool | None = None
    """Whether Serve's replicas may run on the head. By default only when there are no workers."""


class Bounds(Section):
    """A number of pods, or `{min, max}`."""

    min: Count
    """The minimum number of pods."""
    max: Count
    """The maximum number of pods. Above `min`, the group autoscales."""

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return data
        if isinstance(data, bool) or not str(data).removesuffix(".0").isdecimal():
            raise ValueError("expected a number of pods, 0 or more, or {min, max}")
        return {"min": data, "max": data}

    @model_validator(mode="after")
    def _ordered(self) -> "Bounds":
        if self.min > self.max:
            raise ValueError("min is above max")
        return self


class Workers(Node):
    replicas: Bounds = Bounds(min=1, max=1)
    """How many pods the group has, or with `hosts` how many sets of pods. By default 1."""
    hosts: Annotated[Count, Field(ge=1, le=1024)] = 1
    """How many pods make one replica of the group. They have stable names, and start, restart and stop together."""


class Metadata(Section):
    annotations: dict[MetadataKey, Text] = {}
    """Annotations of the object."""
    labels: dict[MetadataKey, LabelValue] = {}
    """Labels of the object."""


class ServeService(Metadata):
    name: ServiceName | None = None
    """By default `<name>-serve-svc`."""
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"
    """The Service's type."""
    port: Port = 8000
    """The Service's port, whichever port Serve listens on."""
    extra_ports: tuple[Document, ...] = ()
    """More ports of the Service, as in Kubernetes. `targetPort` is by default Serve's HTTP port."""
    spec: Document = {}
    """More of the Service's spec, such as `externalTrafficPolicy`."""
    exclude_head: bool = False
    """Send traffic to workers only."""
    adopt: bool = False
    """Take over Services of this name that something else made, and keep their addresses."""


class HostsAndPaths(Metadata):
    host: Host | None = None
    """The host to answer for. By default any."""
    path: UrlPath = "/"
    """The path prefix to answer for."""
    hosts: tuple[Host, ...] = ()
    """Several hosts, in place of `host`."""
    paths: tuple[UrlPath, ...] = ()
    """Several path prefixes, in place of `path`."""


class Ingress(HostsAndPaths):
    class_name: ObjectName | None = None
    """The IngressClass. By default the cluster's."""
    tls_secret: ObjectName | None = None
    """The Secret that holds the hosts' certificate."""
    spec: Document = {}
    """More of the Ingress's spec, such as `tls` or `defaultBackend`. A list replaces ours."""


class Route(HostsAndPaths):
    gateway: GatewayName
    """The Gateway to attach to, as `NAME` or `NAMESPACE/NAME`."""
    listener: ObjectName | None = None
    """The name of one of the Gateway's listeners. By default all that admit the route."""
    https: bool = False
    """Whether the listener has a certificate for the hosts. Only `url` and the policies read this."""
    timeout: RouteTimeout | None = None
    """How long a request may take: by default `drainTimeout`, and at least 10m. 0s is no limit, and `gateway` leaves it
    to the Gateway, which GKE's requires."""


class Expect(Section):
    status: Annotated[int, Field(ge=100, le=599)] = 200
    """The response's status code."""
    contains: Text | None = None
    """Text that the response's body must contain."""


class Check(Section):
    path: UrlPath | None = None
    """The path and query to request of the generation's own proxy."""
    url: Url | None = None
    """In place of `path`: a URL that the deployer requests through the load balancer, during the bake only."""
    method: Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"] = "GET"
    """The HTTP method."""
    json_body: Any = Field(None, alias="json")
    """A body to send as JSON."""
    headers: dict[HeaderName, HeaderValue] = {}
    """Headers to send."""
    timeout: Annotated[Duration, Field(gt=0)] = 30
    """How long the response may take."""
    expect: Expect = Expect()
    """The expected response."""

    @model_validator(mode="after")
    def _one_target(self) -> "Check":
        if (self.path is None) == (self.url is None):
            raise ValueError("expected either path or url")
        return self


class Rollout(Section):
    strategy: Annotated[Literal["blue-green", "rolling", "recreate"], BeforeValidator(_not_canary)] = "blue-green"
    """How a new generation takes over."""
    max_surge: Surge = "25%"
    """With `rolling`: how many workers each group may have beyond its size, as a number or a percentage."""
    serve_updates: Literal["new-cluster", "in-place"] = "new-cluster"
    """Where a change to the applications alone goes."""
    ready_timeout: Annotated[Duration, Field(gt=0)] | None = None
    """How long a generation may take to pass the gate. By default 15m, or 30m with GPUs or TPUs."""
    queue_timeout: Annotated[Duration, Field(gt=0)] = 3600
    """With `scheduling`: how long pods may wait in their queue. That time does not count towards `readyTimeout`."""
    checks: tuple[Check, ...] = ()
    """Requests that a release must answer correctly before it gets traffic, and during the bake."""
    canary: Annotated[tuple[CanaryStep, ...], Field(max_length=MAX_STEPS)] = ()
    """Steps between the gate and the switch, in which the new generation gets a percentage of the requests."""
    analysis: Analysis | None = None
    """What else must hold while the new generation has traffic."""
    overlap: Duration | None = None
    """How long both generations are behind the Service. By default 0s, or 60s or more behind a load balancer."""
    bake: Duration = 30
    """How long a new generation is watched under traffic while the old one stays at full size."""
    max_error_rate: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The fraction of failed requests above which the bake fails: 5xx, 408, broken streams, hangs and the like."""
    min_drain: Duration | None = None
    """The minimum time that a pod keeps serving after it leaves the Service. By default 2s, or 30s or more behind a
    load balancer."""
    drain_timeout: Duration = 600
    """How long requests in flight get to finish."""
    stop_timeout: Duration = 30
    """How long applications get to shut down after the drain, before they are killed. With 0s they are not asked."""
    failsafe: bool = False
    """Run a small pod for the length of each update, which finishes or undoes it if the deployer dies."""
    keep_failed: bool = False
    """Leave a failed generation's pods running until the next `pulumi up`, for debugging."""
    history: Annotated[Count, Field(le=50)] = 5
    """How many revisions are kept to roll back to, the one that serves included. At most 50; 0 keeps none."""


class Recovery(Section):
    unhealthy_after: Duration | None = None
    """Replace a generation that has been unhealthy for this long. By default never."""
    applications_unhealthy_after: Duration | None = None
    """The same, for the applications alone."""
    dashboard_unhealthy_after: Duration | None = None
    """The same, for the dashboard alone."""


class Redis(Section):
    address: Text
    """`host:port`, or `rediss://host:port` for TLS."""
    username: Value | None = None
    """The Redis user."""
    password: Value | None = None
    """The Redis password."""


class RocksDb(Section):
    size: Bytes = "1Gi"
    """The size of each generation's volume."""
    storage_class: ObjectName | None = None
    """The volume's StorageClass. By default the cluster's."""


class FaultTolerance(Section):
    redis: Redis | None = None
    """Keep the cluster's state in Redis, in a namespace of each generation's own."""
    rocksdb: RocksDb | None = None
    """Keep the cluster's state on a volume of the head. Needs Ray 2.60."""

    @model_validator(mode="after")
    def _one_store(self) -> "FaultTolerance":
        if (self.redis is None) == (self.rocksdb is None):
            raise ValueError("expected either redis or rocksdb")
        return self


class Auth(Section):
    enabled: bool | None = None
    """Ray's token auth. By default on where Ray has it, from 2.52. `true` refuses an older one."""
    secret_name: ObjectName | None = None
    """A Secret whose key `auth_token` is the token. By default each generation gets a random one."""
    open_metrics: bool = False
    """Let Prometheus read the metrics port without the token."""


class Dashboard(Section):
    ingress: Ingress | None = None
    """An Ingress for the active generation's dashboard. Needs auth."""


class NetworkPolicy(Section):
    enabled: bool = True
    """Keep Ray's inner ports to the generation's own pods."""
    serve_from: tuple[Document, ...] = ()
    """Who may reach Serve's ports, as a NetworkPolicy's `from`. By default anyone."""
    metrics_from: tuple[Document, ...] = ()
    """Who may reach the metrics port and the ports that templates declare. By default anyone."""
    dashboard_from: tuple[Document, ...] = ()
    """Who may reach the dashboard. By default nobody, or anyone with `dashboard.ingress`."""
    ambient: bool | None = None
    """Admit the tunnel and the probes of Istio's ambient mode. By default off."""


class Monitoring(Section):
    pod_monitor: bool = False
    """Make a PodMonitor, with which the Prometheus Operator scrapes every generation's metrics and Ray's."""
    alerts: bool = False
    """Make a PrometheusRule with the service's alerts."""
    grafana: bool = False
    """Make a ConfigMap with the service's dashboard, labelled for Grafana's sidecar."""
    labels: dict[MetadataKey, LabelValue] = {}
    """Labels of those objects, such as the `release` by which kube-prometheus-stack selects them."""


class Autoscaler(Section):
    idle_timeout: Annotated[Duration, Field(gt=0)] = 60
    """How long a worker is idle before it is removed."""
    template: Document = {}
    """A pod template for the autoscaler's pod, merged as a strategic merge patch. Its container is named `ray`."""


class ServiceSpec(PodSettings):
    """A Ray Serve service."""

    name: Name | None = None
    """What Kubernetes names are made from. By default the service's key or resource name."""
    namespace: DnsLabel | None = None
    """By default the Kubernetes provider's."""
    labels: dict[MetadataKey, LabelValue] = {}
    """Labels of every object and pod."""
    image: Image
    """The Ray image. Required, here or in the defaults."""
    ray_version: RayVersionText | None = None
    """The image's Ray version. Never required: it lets validation check the config against that version."""
    code: Text | None = None
    """A small folder that is shipped to every pod and importable there."""
    serve: Document
    """Serve's own config, as a mapping or YAML text. `serveFile: PATH` reads it from a file."""
    service_account: ObjectName | None = None
    """The pods' ServiceAccount. Its token is mounted only when this or a template names it."""
    head: Head = Head()
    """The head pod."""
    workers: dict[DnsLabel, Workers] = {}
    """Worker groups, by name."""
    autoscaler: Autoscaler = Autoscaler()
    """What sizes the groups whose `replicas` is `{min, max}`."""
    scheduling: Scheduling | None = None
    """The batch scheduler and the queue that the pods go through."""
    pod_security: Literal["restricted", "image"] = "restricted"
    """Whether Ray's container gets the settings of Pod Security `restricted`, or runs as its image has it."""
    network_policy: NetworkPolicy = NetworkPolicy()
    """Who may reach the pods."""
    service: ServeService = ServeService()
    """The Service that carries requests."""
    ingress: Ingress | None = None
    """An Ingress in front of that Service."""
    route: Route | None = None
    """A Gateway API HTTPRoute in front of that Service, beside the Ingress or in its place."""
    rollout: Rollout = Rollout()
    """How updates run."""
    traffic: Traffic | None = None
    """Only under `standby`: which of the service's requests the standby gets. Changing it starts no pod."""
    recovery: Recovery = Recovery()
    """When an unhealthy generation is replaced."""
    fault_tolerance: FaultTolerance | None = None
    """Lets workers serve through the loss of the head."""
    cache: Cache | None = None
    """A volume at `/cache` in every pod, which outlasts generations and holds Hugging Face's and vLLM's caches."""
    tls: bool = False
    """Mutual TLS between Ray's nodes and the autoscaler, with an authority of each generation's own."""
    auth: Auth = Auth()
    """Access to Ray's dashboard and inner ports."""
    dashboard: Dashboard = Dashboard()
    """Ray's dashboard."""
    monitoring: Monitoring | None = None
    """Lets Prometheus scrape the pods. Changing it starts no pod."""
    suspend: bool = False
    """Drain and stop every pod, and keep the Services."""
    epoch: Text = ""
    """Any text. Changing it makes a fresh generation."""
    roll_on: tuple[Reference, ...] = ()
    """ConfigMaps and Secrets, as `configMap/NAME` or `secret/NAME`, whose change makes a new generation."""
    allow_keys: tuple[Text, ...] = ()
    """Keys of a newer Ray or Kubernetes, which pass unchecked in `serve`, `rayStartParams` and templates."""
