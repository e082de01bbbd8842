"""One service's config. Attribute docstrings are the reference that users read."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from .cache import Cache
from .canary import Traffic
from .fields import (
    Bytes,
    Count,
    Cpu,
    DnsLabel,
    Document,
    Duration,
    EnvName,
    FlagName,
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
    Text,
    UrlPath,
)
from .rollout import Recovery, Rollout
from .route import GatewayName, RouteTimeout
from .scheduling import Scheduling
from .secrets import Secret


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
