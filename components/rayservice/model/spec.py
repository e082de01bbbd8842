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
    """The variable's value. `NAME: text` is short for `NAME: {value: text}`."""
    value_from: Document | None = None
    """Where Kubernetes reads it from, such as `secretKeyRef`."""
    secret: bool = False
    """Store the value in the generation's Secret instead of the pod's spec. This is automatic for a Pulumi secret."""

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
    """Environment variables of Ray's container."""
    env_from: tuple[Document, ...] = ()
    """`envFrom` entries of Ray's container, as in Kubernetes."""
    ray_start_params: dict[FlagName, Text] = {}
    """Flags of `ray start`. They override those that are derived from the pod's resources. `{{podIP}}` stands for the
    pod's IP address."""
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
    """The maximum number of pods. If it is greater than `min`, the group autoscales."""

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
    """How many pods form one replica of the group, as in a TPU slice. These pods have stable names, and start, restart
    and stop together."""


class Metadata(Section):
    annotations: dict[MetadataKey, Text] = {}
    """Annotations of the object."""
    labels: dict[MetadataKey, LabelValue] = {}
    """Labels of the object."""


class ServeService(Metadata):
    name: ServiceName | None = None
    """The Service's name. By default `<name>-serve-svc`."""
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"
    """The Service's type."""
    port: Port = 8000
    """The port that clients call. It need not be the port that Serve listens on."""
    extra_ports: tuple[Document, ...] = ()
    """More ports of the Service, as in Kubernetes. `targetPort` is by default Serve's HTTP port."""
    spec: Document = {}
    """More of the Service's spec, such as `externalTrafficPolicy`."""
    exclude_head: bool = False
    """Send traffic to workers only."""
    adopt: bool = False
    """Take over existing Services and an HTTPRoute of the same name, such as KubeRay's, instead of failing. The
    Services keep their addresses."""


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
    """More fields of the Ingress's spec, such as `tls` or `defaultBackend`. A list here replaces the generated list."""


class Route(HostsAndPaths):
    gateway: GatewayName
    """The Gateway to attach to, as `NAME` or `NAMESPACE/NAME`."""
    listener: ObjectName | None = None
    """The name of one of the Gateway's listeners. By default all that admit the route."""
    https: bool = False
    """Set this if the Gateway's listener has a certificate for the hosts. It affects only the `url` output and the
    policies."""
    timeout: RouteTimeout | None = None
    """How long a request may take. By default `drainTimeout`, and at least 10m. `0s` means no limit. `gateway` sets no
    timeout on the route, as GKE's Gateway requires."""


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
    """Store Ray's cluster state in Redis. Each generation uses a separate Redis namespace."""
    rocksdb: RocksDb | None = None
    """Keep the cluster's state on a volume of the head. Needs Ray 2.60."""

    @model_validator(mode="after")
    def _one_store(self) -> "FaultTolerance":
        if (self.redis is None) == (self.rocksdb is None):
            raise ValueError("expected either redis or rocksdb")
        return self


class Auth(Section):
    enabled: bool | None = None
    """Require a token for Ray's dashboard and internal ports. By default on from Ray 2.52, which added it. With `true`,
    an older Ray is refused."""
    secret_name: ObjectName | None = None
    """A Secret whose key `auth_token` is the token. By default each generation gets a random one."""
    open_metrics: bool = False
    """Let Prometheus read the metrics port without the token."""


class Dashboard(Section):
    ingress: Ingress | None = None
    """An Ingress for the dashboard of the generation that serves. It requires token auth."""


class NetworkPolicy(Section):
    enabled: bool = True
    """Create a NetworkPolicy that lets only the generation's own pods reach Ray's internal ports."""
    serve_from: tuple[Document, ...] = ()
    """Who may reach Serve's ports, as a NetworkPolicy's `from`. By default anyone."""
    metrics_from: tuple[Document, ...] = ()
    """Who may reach the metrics port and the ports that templates declare. By default anyone."""
    dashboard_from: tuple[Document, ...] = ()
    """Who may reach the dashboard. By default nobody, or anyone with `dashboard.ingress`."""
    ambient: bool | None = None
    """Allow the traffic that Istio's ambient mode needs: its tunnel on port 15008, and the kubelet's probes. By default
    off."""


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
    """The prefix of the Kubernetes objects' names. By default the service's key in the stack's config, or its Pulumi
    resource name."""
    namespace: DnsLabel | None = None
    """The Kubernetes namespace. By default the Kubernetes provider's."""
    labels: dict[MetadataKey, LabelValue] = {}
    """Labels of every object and pod."""
    image: Image
    """The Ray image. Required, here or in the defaults."""
    ray_version: RayVersionText | None = None
    """The version of Ray in the image. It is optional, and lets validation check the config against that version."""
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
    """Settings of the autoscaler, which scales the worker groups whose `replicas` is `{min, max}`."""
    scheduling: Scheduling | None = None
    """The batch scheduler and the queue that the pods go through."""
    pod_security: Literal["restricted", "image"] = "restricted"
    """`restricted` makes Ray's container meet the Pod Security Standard of that name. `image` adds no security
    settings, for an image that runs as root."""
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
    """Valid only inside `standby`: which of the service's requests go to the standby. Changing it starts no pod."""
    recovery: Recovery = Recovery()
    """When an unhealthy generation is replaced."""
    fault_tolerance: FaultTolerance | None = None
    """Stores Ray's state outside the head's memory, so that workers keep serving while the head restarts."""
    cache: Cache | None = None
    """A volume at `/cache` in every pod, which outlasts generations and holds Hugging Face's and vLLM's caches."""
    tls: bool = False
    """Encrypt the traffic between Ray's pods with mutual TLS. Each generation gets its own certificate authority."""
    auth: Auth = Auth()
    """Access to Ray's dashboard and inner ports."""
    dashboard: Dashboard = Dashboard()
    """Ray's dashboard."""
    monitoring: Monitoring | None = None
    """Lets Prometheus scrape the pods. Changing it starts no pod."""
    suspend: bool = False
    """Drain and stop every pod, and keep the Services."""
    epoch: Text = ""
    """Any text. Change it to replace the running generation with a fresh one, when nothing else has changed."""
    roll_on: tuple[Reference, ...] = ()
    """ConfigMaps and Secrets, as `configMap/NAME` or `secret/NAME`. If the content of one has changed, `pulumi up`
    starts a new generation."""
    allow_keys: tuple[Text, ...] = ()
    """Keys that validation should accept without knowing them, in `serve`, `rayStartParams` and templates. Use it for a
    newer Ray or Kubernetes."""
