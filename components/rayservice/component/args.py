"""The arguments of `RayService`. Written by `python -m tools` from model/spec.py."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from pulumi import Input


class ValueArgs(TypedDict, total=False):
    value: Input[str]
    """The text. A bare scalar is short for this."""
    value_from: Input[Mapping[str, Any]]
    """Where Kubernetes reads it from, such as `secretKeyRef`."""
    secret: Input[bool]
    """Keep the text in the generation's Secret. Set for every Pulumi secret."""


class HeadArgs(TypedDict, total=False):
    image: Input[str]
    """The Ray image."""
    env: Input[Mapping[str, Input[str | ValueArgs]]]
    """Variables of Ray's container."""
    env_from: Input[Sequence[Input[Mapping[str, Any]]]]
    """`envFrom` entries of Ray's container, as in Kubernetes."""
    ray_start_params: Input[Mapping[str, Input[str]]]
    """Flags of `ray start`, over those that follow from the resources. `{{podIP}}` is the pod's address."""
    template: Input[Mapping[str, Any]]
    """A pod template, merged as a strategic merge patch. Ray's container is named `ray`."""
    cpu: Input[str | float]
    """The CPU request."""
    memory: Input[str | int]
    """The memory request and limit."""
    gpu: Input[int]
    """The limit of `nvidia.com/gpu`."""
    tpu: Input[int]
    """The limit of `google.com/tpu`."""
    run_replicas: Input[bool]
    """Whether Serve's replicas may run on the head. By default only when there are no workers."""


class BoundsArgs(TypedDict, total=False):
    min: Input[int]
    """The minimum number of pods."""
    max: Input[int]
    """The maximum number of pods. Above `min`, the group autoscales."""


class WorkersArgs(TypedDict, total=False):
    image: Input[str]
    """The Ray image."""
    env: Input[Mapping[str, Input[str | ValueArgs]]]
    """Variables of Ray's container."""
    env_from: Input[Sequence[Input[Mapping[str, Any]]]]
    """`envFrom` entries of Ray's container, as in Kubernetes."""
    ray_start_params: Input[Mapping[str, Input[str]]]
    """Flags of `ray start`, over those that follow from the resources. `{{podIP}}` is the pod's address."""
    template: Input[Mapping[str, Any]]
    """A pod template, merged as a strategic merge patch. Ray's container is named `ray`."""
    cpu: Input[str | float]
    """The CPU request."""
    memory: Input[str | int]
    """The memory request and limit."""
    gpu: Input[int]
    """The limit of `nvidia.com/gpu`."""
    tpu: Input[int]
    """The limit of `google.com/tpu`."""
    replicas: Input[int | BoundsArgs]
    """How many pods the group has, or with `hosts` how many sets of pods. By default 1."""
    hosts: Input[int]
    """How many pods make one replica of the group. They have stable names, and start, restart and stop together."""


class AutoscalerArgs(TypedDict, total=False):
    idle_timeout: Input[str | float]
    """How long a worker is idle before it is removed."""
    template: Input[Mapping[str, Any]]
    """A pod template for the autoscaler's pod, merged as a strategic merge patch. Its container is named `ray`."""


class SchedulingArgs(TypedDict, total=False):
    scheduler: Input[Literal["kueue", "volcano", "yunikorn", "kai", "coscheduling"]]
    """What admits or places the head and the workers. Each replica of a group with `hosts` is one gang."""
    queue: Input[str]
    """The queue's name. Kueue, where it is a LocalQueue, and KAI require one."""
    priority_class: Input[str]
    """With Kueue a WorkloadPriorityClass, and with the others the pods' PriorityClass."""


class NetworkPolicyArgs(TypedDict, total=False):
    enabled: Input[bool]
    """Keep Ray's inner ports to the generation's own pods."""
    serve_from: Input[Sequence[Input[Mapping[str, Any]]]]
    """Who may reach Serve's ports, as a NetworkPolicy's `from`. By default anyone."""
    metrics_from: Input[Sequence[Input[Mapping[str, Any]]]]
    """Who may reach the metrics port and the ports that templates declare. By default anyone."""
    dashboard_from: Input[Sequence[Input[Mapping[str, Any]]]]
    """Who may reach the dashboard. By default nobody, or anyone with `dashboard.ingress`."""
    ambient: Input[bool]
    """Admit the tunnel and the probes of Istio's ambient mode. By default off."""


class ServeServiceArgs(TypedDict, total=False):
    annotations: Input[Mapping[str, Input[str]]]
    """Annotations of the object."""
    labels: Input[Mapping[str, Input[str]]]
    """Labels of the object."""
    name: Input[str]
    """By default `<name>-serve-svc`."""
    type: Input[Literal["ClusterIP", "NodePort", "LoadBalancer"]]
    """The Service's type."""
    port: Input[int]
    """The Service's port, whichever port Serve listens on."""
    extra_ports: Input[Sequence[Input[Mapping[str, Any]]]]
    """More ports of the Service, as in Kubernetes. `targetPort` is by default Serve's HTTP port."""
    spec: Input[Mapping[str, Any]]
    """More of the Service's spec, such as `externalTrafficPolicy`."""
    exclude_head: Input[bool]
    """Send traffic to workers only."""
    adopt: Input[bool]
    """Take over Services of this name that something else made, and keep their addresses."""


class IngressArgs(TypedDict, total=False):
    annotations: Input[Mapping[str, Input[str]]]
    """Annotations of the object."""
    labels: Input[Mapping[str, Input[str]]]
    """Labels of the object."""
    host: Input[str]
    """The host to answer for. By default any."""
    path: Input[str]
    """The path prefix to answer for."""
    hosts: Input[Sequence[Input[str]]]
    """Several hosts, in place of `host`."""
    paths: Input[Sequence[Input[str]]]
    """Several path prefixes, in place of `path`."""
    class_name: Input[str]
    """The IngressClass. By default the cluster's."""
    tls_secret: Input[str]
    """The Secret that holds the hosts' certificate."""
    spec: Input[Mapping[str, Any]]
    """More of the Ingress's spec, such as `tls` or `defaultBackend`. A list replaces ours."""


class RouteArgs(TypedDict, total=False):
    annotations: Input[Mapping[str, Input[str]]]
    """Annotations of the object."""
    labels: Input[Mapping[str, Input[str]]]
    """Labels of the object."""
    host: Input[str]
    """The host to answer for. By default any."""
    path: Input[str]
    """The path prefix to answer for."""
    hosts: Input[Sequence[Input[str]]]
    """Several hosts, in place of `host`."""
    paths: Input[Sequence[Input[str]]]
    """Several path prefixes, in place of `path`."""
    gateway: Input[str]
    """The Gateway to attach to, as `NAME` or `NAMESPACE/NAME`."""
    listener: Input[str]
    """The name of one of the Gateway's listeners. By default all that admit the route."""
    https: Input[bool]
    """Whether the listener has a certificate for the hosts. Only `url` and the policies read this."""
    timeout: Input[str | float]
    """How long a request may take: by default `drainTimeout`, and at least 10m. 0s is no limit, and `gateway` leaves it
    to the Gateway, which GKE's requires."""


class ExpectArgs(TypedDict, total=False):
    status: Input[int]
    """The response's status code."""
    contains: Input[str]
    """Text that the response's body must contain."""


class CheckArgs(TypedDict, total=False):
    path: Input[str]
    """The path and query to request of the generation's own proxy."""
    url: Input[str]
    """In place of `path`: a URL that the deployer requests through the load balancer, during the bake only."""
    method: Input[Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]]
    """The HTTP method."""
    json: Any
    """A body to send as JSON."""
    headers: Input[Mapping[str, Input[str]]]
    """Headers to send."""
    timeout: Input[str | float]
    """How long the response may take."""
    expect: Input[ExpectArgs]
    """The expected response."""


CanaryStepArgs = TypedDict(
    "CanaryStepArgs",
    {
        "weight": Input[str],
        "for": Input[str | float],
        "min_requests": Input[int],
    },
    total=False,
)


class LatencyArgs(TypedDict, total=False):
    percentile: Input[float]
    """Which percentile of each route's time to the first byte is judged."""
    max: Input[str | float]
    """The most that it may be."""
    max_increase: Input[str]
    """By what percentage it may exceed the old generation's."""


class QueryArgs(TypedDict, total=False):
    name: Input[str]
    """What messages and the history call it."""
    url: Input[str]
    """The base URL of Prometheus, as a pod of the service reaches it."""
    query: Input[str]
    """PromQL. `{{generation}}` is the new generation and `{{stable}}` the old one; `{{service}}` and `{{namespace}}`
    are the service's."""
    min: Input[float]
    """The least that each series of the result may be."""
    max: Input[float]
    """The most that each series of the result may be."""
    headers: Input[Mapping[str, Input[str]]]
    """Headers to send, such as `Authorization`."""


class AnalysisArgs(TypedDict, total=False):
    min_requests: Input[int]
    """How many requests the new generation must have answered before a step or the bake can pass."""
    max_error_increase: Input[str]
    """By how many percentage points a route's rate of failures may exceed the old generation's."""
    latency: Input[LatencyArgs]
    """Limits on latency. By default it is shown, and not judged."""
    queries: Input[Sequence[Input[QueryArgs]]]
    """Prometheus queries whose results must stay within their limits."""


class RolloutArgs(TypedDict, total=False):
    strategy: Input[Literal["blue-green", "rolling", "recreate"]]
    """How a new generation takes over."""
    max_surge: Input[str | int]
    """With `rolling`: how many workers each group may have beyond its size, as a number or a percentage."""
    pull_ahead: Input[bool]
    """With `rolling` or `recreate`: pull the new images onto the old generation's nodes before any old pod stops."""
    serve_updates: Input[Literal["new-cluster", "in-place"]]
    """Where a change to the applications alone goes."""
    ready_timeout: Input[str | float]
    """How long a generation may take to pass the gate. By default 15m, or 30m with GPUs or TPUs."""
    queue_timeout: Input[str | float]
    """With `scheduling`: how long pods may wait in their queue. That time does not count towards `readyTimeout`."""
    checks: Input[Sequence[Input[CheckArgs]]]
    """Requests that a release must answer correctly before it gets traffic, and during the bake."""
    canary: Input[Sequence[Input[CanaryStepArgs]]]
    """Steps between the gate and the switch, in which the new generation gets a percentage of the requests."""
    analysis: Input[AnalysisArgs]
    """What else must hold while the new generation has traffic."""
    overlap: Input[str | float]
    """How long both generations are behind the Service. By default 0s, or 60s or more behind a load balancer."""
    bake: Input[str | float]
    """How long a new generation is watched under traffic while the old one stays at full size."""
    max_error_rate: Input[float]
    """The fraction of failed requests above which the bake fails: 5xx, 408, broken streams, hangs and the like."""
    min_drain: Input[str | float]
    """The minimum time that a pod keeps serving after it leaves the Service. By default 2s, or 30s or more behind a
    load balancer."""
    drain_timeout: Input[str | float]
    """How long requests in flight get to finish."""
    stop_timeout: Input[str | float]
    """How long applications get to shut down after the drain, before they are killed. With 0s they are not asked."""
    failsafe: Input[bool]
    """Run a small pod for the length of each update, which finishes or undoes it if the deployer dies."""
    keep_failed: Input[bool]
    """Leave a failed generation's pods running until the next `pulumi up`, for debugging."""
    history: Input[int]
    """How many revisions are kept to roll back to, the one that serves included. At most 50; 0 keeps none."""


class MirrorArgs(TypedDict, total=False):
    weight: Input[str]
    """The percentage of the matching requests that are copied."""
    paths: Input[Sequence[Input[str]]]
    """The path prefixes whose requests are copied. The standby repeats their side effects."""
    methods: Input[Sequence[Input[Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]]]]
    """The methods whose requests are copied. By default GET and POST."""


class TrafficArgs(TypedDict, total=False):
    weight: Input[str]
    """The percentage of the service's requests that the standby answers."""
    headers: Input[Mapping[str, Input[str]]]
    """Requests that have all of these headers, with exactly these values, always go to the standby."""
    sticky: Input[str]
    """A header such as a session's id. All requests with one value of it go to the same side."""
    mirror: Input[MirrorArgs]
    """Copies requests that the main release answers to the standby, and drops the standby's answers."""


class RecoveryArgs(TypedDict, total=False):
    unhealthy_after: Input[str | float]
    """Replace a generation that has been unhealthy for this long. By default never."""
    applications_unhealthy_after: Input[str | float]
    """The same, for the applications alone."""
    dashboard_unhealthy_after: Input[str | float]
    """The same, for the dashboard alone."""


class RedisArgs(TypedDict, total=False):
    address: Input[str]
    """`host:port`, or `rediss://host:port` for TLS."""
    username: Input[str | ValueArgs]
    """The Redis user."""
    password: Input[str | ValueArgs]
    """The Redis password."""


class RocksDbArgs(TypedDict, total=False):
    size: Input[str | int]
    """The size of each generation's volume."""
    storage_class: Input[str]
    """The volume's StorageClass. By default the cluster's."""


class FaultToleranceArgs(TypedDict, total=False):
    redis: Input[RedisArgs]
    """Keep the cluster's state in Redis, in a namespace of each generation's own."""
    rocksdb: Input[RocksDbArgs]
    """Keep the cluster's state on a volume of the head. Needs Ray 2.60."""


class CacheArgs(TypedDict, total=False):
    size: Input[str | int]
    """Make the claim `<name>-cache`, of this size. It can grow if its StorageClass allows that."""
    storage_class: Input[str]
    """With `size`: the claim's StorageClass. By default the cluster's."""
    access_mode: Input[Literal["ReadWriteMany", "ReadWriteOnce"]]
    """With `size`: the claim's access mode. `ReadWriteOnce` holds only while all pods are on one node."""
    claim: Input[str]
    """In place of `size`: a PersistentVolumeClaim of yours."""
    host_path: Input[str]
    """In place of `size`: a folder of each node."""


class AuthArgs(TypedDict, total=False):
    enabled: Input[bool]
    """Ray's token auth. By default on where Ray has it, from 2.52. `true` refuses an older one."""
    secret_name: Input[str]
    """A Secret whose key `auth_token` is the token. By default each generation gets a random one."""
    open_metrics: Input[bool]
    """Let Prometheus read the metrics port without the token."""


class DashboardArgs(TypedDict, total=False):
    ingress: Input[IngressArgs]
    """An Ingress for the active generation's dashboard. Needs auth."""


class MonitoringArgs(TypedDict, total=False):
    pod_monitor: Input[bool]
    """Make a PodMonitor, with which the Prometheus Operator scrapes every generation's metrics and Ray's."""
    alerts: Input[bool]
    """Make a PrometheusRule with the service's alerts."""
    grafana: Input[bool]
    """Make a ConfigMap with the service's dashboard, labelled for Grafana's sidecar."""
    labels: Input[Mapping[str, Input[str]]]
    """Labels of those objects, such as the `release` by which kube-prometheus-stack selects them."""


class RayServiceArgs(TypedDict, total=False):
    image: Input[str]
    """The Ray image. Required, here or in the defaults."""
    env: Input[Mapping[str, Input[str | ValueArgs]]]
    """Variables of Ray's container."""
    env_from: Input[Sequence[Input[Mapping[str, Any]]]]
    """`envFrom` entries of Ray's container, as in Kubernetes."""
    ray_start_params: Input[Mapping[str, Input[str]]]
    """Flags of `ray start`, over those that follow from the resources. `{{podIP}}` is the pod's address."""
    template: Input[Mapping[str, Any]]
    """A pod template, merged as a strategic merge patch. Ray's container is named `ray`."""
    name: Input[str]
    """What Kubernetes names are made from. By default the service's key or resource name."""
    namespace: Input[str]
    """By default the Kubernetes provider's."""
    labels: Input[Mapping[str, Input[str]]]
    """Labels of every object and pod."""
    ray_version: Input[str]
    """The image's Ray version. Never required: it lets validation check the config against that version."""
    code: Input[str]
    """A small folder that is shipped to every pod and importable there."""
    serve: Input[Mapping[str, Any] | str]
    """Serve's own config, as a mapping or YAML text. `serveFile: PATH` reads it from a file."""
    service_account: Input[str]
    """The pods' ServiceAccount. Its token is mounted only when this or a template names it."""
    head: Input[HeadArgs]
    """The head pod."""
    workers: Input[Mapping[str, Input[WorkersArgs]]]
    """Worker groups, by name."""
    autoscaler: Input[AutoscalerArgs]
    """What sizes the groups whose `replicas` is `{min, max}`."""
    scheduling: Input[SchedulingArgs]
    """The batch scheduler and the queue that the pods go through."""
    pod_security: Input[Literal["restricted", "image"]]
    """Whether Ray's container gets the settings of Pod Security `restricted`, or runs as its image has it."""
    network_policy: Input[NetworkPolicyArgs]
    """Who may reach the pods."""
    service: Input[ServeServiceArgs]
    """The Service that carries requests."""
    ingress: Input[IngressArgs]
    """An Ingress in front of that Service."""
    route: Input[RouteArgs]
    """A Gateway API HTTPRoute in front of that Service, beside the Ingress or in its place."""
    rollout: Input[RolloutArgs]
    """How updates run."""
    traffic: Input[TrafficArgs]
    """Only under `standby`: which of the service's requests the standby gets. Changing it starts no pod."""
    recovery: Input[RecoveryArgs]
    """When an unhealthy generation is replaced."""
    fault_tolerance: Input[FaultToleranceArgs]
    """Lets workers serve through the loss of the head."""
    cache: Input[CacheArgs]
    """A volume at `/cache` in every pod, which outlasts generations and holds Hugging Face's and vLLM's caches."""
    tls: Input[bool]
    """Mutual TLS between Ray's nodes and the autoscaler, with an authority of each generation's own."""
    auth: Input[AuthArgs]
    """Access to Ray's dashboard and inner ports."""
    dashboard: Input[DashboardArgs]
    """Ray's dashboard."""
    monitoring: Input[MonitoringArgs]
    """Lets Prometheus scrape the pods. Changing it starts no pod."""
    suspend: Input[bool]
    """Drain and stop every pod, and keep the Services."""
    epoch: Input[str]
    """Any text. Changing it makes a fresh generation."""
    roll_on: Input[Sequence[Input[str]]]
    """ConfigMaps and Secrets, as `configMap/NAME` or `secret/NAME`, whose change makes a new generation."""
    allow_keys: Input[Sequence[Input[str]]]
    """Keys of a newer Ray or Kubernetes, which pass unchecked in `serve`, `rayStartParams` and templates."""
    serve_file: Input[str]
    """A YAML or JSON file that holds `serve`."""
    manifest: Input[str | Mapping[str, Any]]
    """A KubeRay RayService: a file's path, or the object itself. Keys beside it override."""
    standby: Input[Mapping[str, Any]]
    """A second release, kept warm: keys that override the service's, or all of its own with `inherit: false`."""
