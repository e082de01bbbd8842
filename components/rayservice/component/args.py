"""The arguments of `RayService`. Written by `python -m tools` from model/spec.py."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from pulumi import Input


class ValueArgs(TypedDict, total=False):
    value: Input[str]
    """The variable's value. `NAME: text` is short for `NAME: {value: text}`."""
    value_from: Input[Mapping[str, Any]]
    """Where Kubernetes reads it from, such as `secretKeyRef`."""
    secret: Input[bool]
    """Store the value in the generation's Secret instead of the pod's spec. This is automatic for a Pulumi secret."""


class HeadArgs(TypedDict, total=False):
    image: Input[str]
    """The Ray image."""
    env: Input[Mapping[str, Input[str | ValueArgs]]]
    """Environment variables of Ray's container."""
    env_from: Input[Sequence[Input[Mapping[str, Any]]]]
    """`envFrom` entries of Ray's container, as in Kubernetes."""
    ray_start_params: Input[Mapping[str, Input[str]]]
    """Flags of `ray start`. They override those that are derived from the pod's resources. `{{podIP}}` stands for the
    pod's IP address."""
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
    """The maximum number of pods. If it is greater than `min`, the group autoscales."""


class WorkersArgs(TypedDict, total=False):
    image: Input[str]
    """The Ray image."""
    env: Input[Mapping[str, Input[str | ValueArgs]]]
    """Environment variables of Ray's container."""
    env_from: Input[Sequence[Input[Mapping[str, Any]]]]
    """`envFrom` entries of Ray's container, as in Kubernetes."""
    ray_start_params: Input[Mapping[str, Input[str]]]
    """Flags of `ray start`. They override those that are derived from the pod's resources. `{{podIP}}` stands for the
    pod's IP address."""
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
    """How many pods form one replica of the group, as in a TPU slice. These pods have stable names, and start, restart
    and stop together."""


class AutoscalerArgs(TypedDict, total=False):
    idle_timeout: Input[str | float]
    """How long a worker is idle before it is removed."""
    template: Input[Mapping[str, Any]]
    """A pod template for the autoscaler's pod, merged as a strategic merge patch. Its container is named `ray`."""


class SchedulingArgs(TypedDict, total=False):
    scheduler: Input[Literal["kueue", "volcano", "yunikorn", "kai", "coscheduling"]]
    """The queueing system or batch scheduler for the head and the workers. Each replica of a group with `hosts` is
    scheduled as one gang."""
    queue: Input[str]
    """The name of the queue, which for Kueue is a LocalQueue. Kueue and KAI require it."""
    priority_class: Input[str]
    """With Kueue a WorkloadPriorityClass, and with the others the pods' PriorityClass."""


class NetworkPolicyArgs(TypedDict, total=False):
    enabled: Input[bool]
    """Create a NetworkPolicy that lets only the generation's own pods reach Ray's internal ports."""
    serve_from: Input[Sequence[Input[Mapping[str, Any]]]]
    """Who may reach Serve's ports, as a NetworkPolicy's `from`. By default anyone."""
    metrics_from: Input[Sequence[Input[Mapping[str, Any]]]]
    """Who may reach the metrics port and the ports that templates declare. By default anyone."""
    dashboard_from: Input[Sequence[Input[Mapping[str, Any]]]]
    """Who may reach the dashboard. By default nobody, or anyone with `dashboard.ingress`."""
    ambient: Input[bool]
    """Allow the traffic that Istio's ambient mode needs: its tunnel on port 15008, and the kubelet's probes. By default
    off."""


class ServeServiceArgs(TypedDict, total=False):
    annotations: Input[Mapping[str, Input[str]]]
    """Annotations of the object."""
    labels: Input[Mapping[str, Input[str]]]
    """Labels of the object."""
    name: Input[str]
    """The Service's name. By default `<name>-serve-svc`."""
    type: Input[Literal["ClusterIP", "NodePort", "LoadBalancer"]]
    """The Service's type."""
    port: Input[int]
    """The port that clients call. It need not be the port that Serve listens on."""
    extra_ports: Input[Sequence[Input[Mapping[str, Any]]]]
    """More ports of the Service, as in Kubernetes. `targetPort` is by default Serve's HTTP port."""
    spec: Input[Mapping[str, Any]]
    """More of the Service's spec, such as `externalTrafficPolicy`."""
    exclude_head: Input[bool]
    """Send traffic to workers only."""
    adopt: Input[bool]
    """Take over existing Services and an HTTPRoute of the same name, such as KubeRay's, instead of failing. The
    Services keep their addresses."""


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
    """More fields of the Ingress's spec, such as `tls` or `defaultBackend`. A list here replaces the generated list."""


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
    """Set this if the Gateway's listener has a certificate for the hosts. It affects only the `url` output and the
    policies."""
    timeout: Input[str | float]
    """How long a request may take. By default `drainTimeout`, and at least 10m. `0s` means no limit. `gateway` sets no
    timeout on the route, as GKE's Gateway requires."""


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
    """The percentile that the limits apply to. Latency is the time to a response's first byte, taken for each route."""
    max: Input[str | float]
    """The highest latency that is allowed at that percentile."""
    max_increase: Input[str]
    """By what percentage that latency may exceed the old generation's."""


class QueryArgs(TypedDict, total=False):
    name: Input[str]
    """A name for the query, used in messages and in the history."""
    url: Input[str]
    """The base URL of Prometheus, as a pod of the service reaches it."""
    query: Input[str]
    """PromQL. `{{generation}}` is the new generation and `{{stable}}` the old one; `{{service}}` and `{{namespace}}`
    are the service's."""
    min: Input[float]
    """The lowest value that is allowed, in every series of the result."""
    max: Input[float]
    """The highest value that is allowed, in every series of the result."""
    headers: Input[Mapping[str, Input[str]]]
    """Headers to send, such as `Authorization`."""


class AnalysisArgs(TypedDict, total=False):
    min_requests: Input[int]
    """How many requests the new generation must have answered before a step or the bake can pass."""
    max_error_increase: Input[str]
    """By how many percentage points a route's rate of failures may exceed the old generation's."""
    latency: Input[LatencyArgs]
    """Limits on latency. Without them, latency is reported but cannot fail a release."""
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
    """How a change to Serve's applications alone is deployed: on a new generation, or in place on the one that
    serves."""
    ready_timeout: Input[str | float]
    """How long a generation may take to pass the gate. By default 15m, or 30m with GPUs or TPUs."""
    queue_timeout: Input[str | float]
    """With `scheduling`: how long pods may wait in their queue. That time does not count towards `readyTimeout`."""
    checks: Input[Sequence[Input[CheckArgs]]]
    """Requests that a release must answer correctly before it gets traffic, and during the bake."""
    canary: Input[Sequence[Input[CanaryStepArgs]]]
    """Steps between the gate and the switch, in which the new generation gets a percentage of the requests."""
    analysis: Input[AnalysisArgs]
    """Limits on errors, latency and Prometheus queries that the new generation must meet while it has traffic."""
    overlap: Input[str | float]
    """How long the Service selects both generations before the switch, so that a load balancer can register the new
    pods. By default 0s, or 60s or more behind a load balancer."""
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
    """How long applications get to shut down after the drain, before they are killed. With 0s they are killed at
    once."""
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
    """The name of a header, such as a session id. Requests with the same value all go to the standby, or all to the
    main release."""
    mirror: Input[MirrorArgs]
    """Copies requests that the main release answers to the standby, and drops the standby's answers."""


class RecoveryArgs(TypedDict, total=False):
    unhealthy_after: Input[str | float]
    """Replace a generation that has been unhealthy for this long. By default never."""
    applications_unhealthy_after: Input[str | float]
    """Overrides `unhealthyAfter` for unhealthy applications."""
    dashboard_unhealthy_after: Input[str | float]
    """Overrides `unhealthyAfter` for a dashboard that does not answer."""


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
    """Store Ray's cluster state in Redis. Each generation uses a separate Redis namespace."""
    rocksdb: Input[RocksDbArgs]
    """Keep the cluster's state on a volume of the head. Needs Ray 2.60."""


class CacheArgs(TypedDict, total=False):
    size: Input[str | int]
    """Create the PersistentVolumeClaim `<name>-cache` with this size. You can raise it later if the StorageClass allows
    expansion."""
    storage_class: Input[str]
    """With `size`: the claim's StorageClass. By default the cluster's."""
    access_mode: Input[Literal["ReadWriteMany", "ReadWriteOnce"]]
    """With `size`: the claim's access mode. `ReadWriteOnce` works only while all pods are on one node."""
    claim: Input[str]
    """In place of `size`: a PersistentVolumeClaim of yours."""
    host_path: Input[str]
    """In place of `size`: a folder of each node."""


class AuthArgs(TypedDict, total=False):
    enabled: Input[bool]
    """Require a token for Ray's dashboard and internal ports. By default on from Ray 2.52, which added it. With `true`,
    an older Ray is refused."""
    secret_name: Input[str]
    """A Secret whose key `auth_token` is the token. By default each generation gets a random one."""
    open_metrics: Input[bool]
    """Let Prometheus read the metrics port without the token."""


class DashboardArgs(TypedDict, total=False):
    ingress: Input[IngressArgs]
    """An Ingress for the dashboard of the generation that serves. It requires token auth."""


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
    """Environment variables of Ray's container."""
    env_from: Input[Sequence[Input[Mapping[str, Any]]]]
    """`envFrom` entries of Ray's container, as in Kubernetes."""
    ray_start_params: Input[Mapping[str, Input[str]]]
    """Flags of `ray start`. They override those that are derived from the pod's resources. `{{podIP}}` stands for the
    pod's IP address."""
    template: Input[Mapping[str, Any]]
    """A pod template, merged as a strategic merge patch. Ray's container is named `ray`."""
    name: Input[str]
    """The prefix of the Kubernetes objects' names. By default the service's key in the stack's config, or its Pulumi
    resource name."""
    namespace: Input[str]
    """The Kubernetes namespace. By default the Kubernetes provider's."""
    labels: Input[Mapping[str, Input[str]]]
    """Labels of every object and pod."""
    ray_version: Input[str]
    """The version of Ray in the image. It is optional, and lets validation check the config against that version."""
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
    """Settings of the autoscaler, which scales the worker groups whose `replicas` is `{min, max}`."""
    scheduling: Input[SchedulingArgs]
    """The batch scheduler and the queue that the pods go through."""
    pod_security: Input[Literal["restricted", "image"]]
    """`restricted` makes Ray's container meet the Pod Security Standard of that name. `image` adds no security
    settings, for an image that runs as root."""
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
    """Valid only inside `standby`: which of the service's requests go to the standby. Changing it starts no pod."""
    recovery: Input[RecoveryArgs]
    """When an unhealthy generation is replaced."""
    fault_tolerance: Input[FaultToleranceArgs]
    """Stores Ray's state outside the head's memory, so that workers keep serving while the head restarts."""
    cache: Input[CacheArgs]
    """A volume at `/cache` in every pod, which outlasts generations and holds Hugging Face's and vLLM's caches."""
    tls: Input[bool]
    """Encrypt the traffic between Ray's pods with mutual TLS. Each generation gets its own certificate authority."""
    auth: Input[AuthArgs]
    """Access to Ray's dashboard and inner ports."""
    dashboard: Input[DashboardArgs]
    """Ray's dashboard."""
    monitoring: Input[MonitoringArgs]
    """Lets Prometheus scrape the pods. Changing it starts no pod."""
    suspend: Input[bool]
    """Drain and stop every pod, and keep the Services."""
    epoch: Input[str]
    """Any text. Change it to replace the running generation with a fresh one, when nothing else has changed."""
    roll_on: Input[Sequence[Input[str]]]
    """ConfigMaps and Secrets, as `configMap/NAME` or `secret/NAME`. If the content of one has changed, `pulumi up`
    starts a new generation."""
    allow_keys: Input[Sequence[Input[str]]]
    """Keys that validation should accept without knowing them, in `serve`, `rayStartParams` and templates. Use it for a
    newer Ray or Kubernetes."""
    serve_file: Input[str]
    """A YAML or JSON file that holds `serve`."""
    manifest: Input[str | Mapping[str, Any]]
    """A KubeRay RayService manifest, as a file's path or as the object itself. The service's other keys override it."""
    standby: Input[Mapping[str, Any]]
    """A second release that is kept running beside the main one. Its keys override the service's; with `inherit: false`
    it takes none of the service's."""
