"""What a deployer and a pod's agent agree on. A stored format: a later release drains pods that this one made.

The agent takes `POST /v1` on AGENT_PORT, with the control token as a bearer token and a JSON body:

    {"action": ACTION, "pods": [IP, ...], "runtime": {...}, "term": 7}

It passes the action to the agent at each address, and answers `{IP: report, or null if it got none}`. One call thus
reaches a whole generation. Without `pods` it acts itself, and answers with its own report:

    {"inFlight": 2, "quietFor": 0.0, "answered": 120, "errors": 1, "oldest": ["POST /chat (93s)"], "closing": true,
     "oomKills": 0, "term": 7, "sickFor": {"applications": null, "dashboard": 12.5}, "replicas": {"shop": {"Model": 4}}}

Only a head reports `sickFor` and `replicas`. Readers ignore keys that they do not know.

A request is in flight until its client's kernel has the last byte. `answered` and `errors` add up `routes`. An agent of
format 1 reports none of these keys, and its `errors` are 5xx answers:

    {"routes": {"/chat": {"requests": 120, "5xx": 1}}, "waiting": {"/chat": {"93": 2}}, "unseen": [],
     "recent": {"seconds": 300, "routes": {...}, "longest": {"/chat": 95.2}}, "forwarding": false}

`routes` counts requests and each kind of failure since the agent started. `waiting` counts the requests in flight by
the seconds for which the application has sent them nothing. `recent` covers the last five minutes that had traffic,
with each route's longest such silence. `unseen` lists the ports on which Serve takes requests that nothing counts.
`routesTo` has the id of one replica from each of HAProxy's backends, and is null in a pod without HAProxy.

`latencies`, beside `routes` and in `recent`, counts each route's requests by the time to their first byte, in the
buckets of `latency.py`. `pending` does so for the requests that still wait for it. `canSplit` says whether the pod can
follow an order to split, and `splits` what came of each kind of order so far. A request that a split has handed over
is in flight here, and in no other count:

    {"latencies": {"/chat": {"97": 120}}, "canSplit": true,
     "splits": {"step": {"generation": NAME, "isOn": true, "weight": 0.1, "counts": {"requests": 12, "lost": 1}}}}

`ray` is the version of the image's Ray. `lacksAuth` is true if the pod has a token, and its Ray has no token auth.
Earlier agents report neither.

`replicas` holds each deployment's `target_num_replicas`, by application, as the watchdog last saw them. They are kept
while the dashboard is silent, Serve is empty, or an application lists no deployments. The key is absent until the
watchdog has seen any, and it looks only once the generation has a last good config.

`term` is optional in a request: the deployer's lease term, a whole number. The agent keeps the highest that it has seen
in any request, also across a restart of its container, and reports it (0 if none). A request with a lower term is
treated as REPORT, and relayed as one. A request with no term is always obeyed. The check and the effect are atomic.
An agent whose report has no `term` is of an earlier release: it ignores terms, and treats DEPLOY as REPORT.
"""

from __future__ import annotations

import hmac
import re
from typing import Any, Final

AGENT_PORT = 52400
AGENT_PATH = "/v1"
METRICS_PORT = 52401
METRICS_PATH = "/metrics"
RAY_METRICS_PATH = "/metrics/ray"
"""The agent's own metrics and Ray's. Where Ray wants its token, both take that or the service's metrics token."""

REPORT: Final = "report"
"""Changes nothing."""
OPEN = "open"
"""Answer requests, keep connections alive, and drain when the pod is stopped. A pod starts so."""
CLOSE = "close"
"""End each connection after its next answer, so that its client comes back through the Service."""
HANG_UP = "hang-up"
"""Also close idle connections and WebSockets now, and send GOAWAY on idle gRPC channels.

HAProxy closes its idle connections only by stopping, which it does if the order has `"final": true`.
"""
FORWARD = "forward"
"""Hand every request but the deployer's checks to other pods, or stop doing so if `forward` is null:

    {"action": "forward", "forward": {"addresses": [IP, ...], "httpPort": 8000, "grpcPort": null, "tls": false,
                                      "mark": MARK}}

The report's `forwarding` says whether the pod does. It does not if none of the addresses takes a connection. `mark` is
optional: the targets' `mark_of`, which makes them trust FORWARDED_HEADER.
"""
SPLIT = "split"
"""Hand a part of the requests to a canary for some seconds, or stop doing so if `split` is null:

    {"action": "split", "seconds": 20, "split": {...as `forward`, "generation": NAME, "weight": 0.1}}

A split may also have `headers`, `sticky` and `mirror`, as `standby.traffic` does. The standby's is the runtime's
`split`, which every new pod gets too. It does not lapse, and has a Service's `host` in place of `addresses`.
"""
STEP, STANDBY = SPLITS = ("step", "standby")
QUERY = "query"
"""Send an instant query to Prometheus: `{"action": "query", "url": BASE, "query": PROMQL, "headers": {...}}`.

The answer is no report, but `{"queried": {"status": 200, "text": BODY}}`. With status 0, `text` says why none came.
"""
MAX_TARGETS = 64
FINISH = "finish"
"""The whole generation is going: cut what the drain has left. When the pod is stopped, stop at once, and clear the
cluster's stored state."""
CONFIGURE = "configure"
"""Take `runtime` ahead of the kubelet's next update of the mounted Secret."""
DEPLOY = "deploy"
"""PUT a Serve config to the head's dashboard. Sent to the head, with no `pods`:

    {"action": "deploy", "term": 7, "serve": {...}}

The answer is no report, but `{"term": 7, "deployed": {"status": 200, "text": BODY}}`. The status is 0 if the dashboard
gave no answer in 90 s, and `deployed` is null if the term is stale. The PUT waits for another, or for the watchdog's
restore, to end; the term is then checked again. Other actions do not wait for it.
"""
LOGS = "logs"
"""Tell what the pod's applications have logged in the last `seconds`, in about `bytes` at most:

    {"action": "logs", "seconds": 120, "bytes": 65536}

The answer is no report, but `{"logs": [EVENT, ...]}`, oldest first. Tracebacks are kept before other events. An agent
of an earlier release answers with its report. An event is also one line of the container's output:

    {"time": "2026-01-31T12:00:00.000Z", "level": "ERROR", "application": "shop", "deployment": "Prices",
     "replica": "x1b7qk0d", "request": "5f0c", "route": "GET /price", "message": "Request failed.\\nTraceback ..."}

Only `time`, `level` and `message` are always there. Another actor's or a task's event has `source`, its name.
"""

CHECK_REQUEST_PREFIX = "rayservice-check-"
"""Of a check's request id, by which its events are found."""
CHECK_HEADER = "x-rayservice-check"
"""Marks the deployer's own requests, which are left out of the counts."""
FORWARDED_HEADER = "x-rayservice-forwarded"
"""`MARK PORT ADDRESS`, with the client's port and address. No application sees it, and it counts only with the mark."""
MIRROR_HEADER = "x-rayservice-mirror"
"""Tells an application that the request is a copy, whose answer is dropped. It is removed without the mark."""
PROBE_AGENTS = ("kube-probe/", "ELB-HealthChecker/", "GoogleHC/", "Envoy/HC")
HEALTH_PATHS = ("/-/healthz", "/-/routes")
HEALTH_SERVICES = ("/ray.serve.RayServeAPIService/", "/grpc.health.v1.Health/")

# The keys of a route's counts.
REQUESTS = "requests"
SERVER_ERROR = "5xx"
TIMED_OUT = "408"
BROKEN = "broken"
"""An answer began, and the application did not finish it."""
WEBSOCKET_ERROR = "websocket"
GRPC_ERROR = "grpc"
GAVE_UP = "gave-up"
"""The client left before an answer began."""
ABANDONED = "abandoned"
"""The client left in the middle of an upload or an answer."""
DROPPED = "dropped"
"""The application left a WebSocket without closing it. Serve shows that alike for a handler that returns or raises."""
ERRORS = (SERVER_ERROR, TIMED_OUT, BROKEN, WEBSOCKET_ERROR, GRPC_ERROR)
"""The kinds that are a failure on any service."""
OTHER_ROUTES = "other routes"
# The keys of a split's counts, beside REQUESTS.
LOST = "lost"
"""The other generation took the request, and its connection ended with no answer."""
RETURNED = "returned"
"""The other generation took no connection, so this one answered."""
MIRRORED, NOT_MIRRORED = "mirrored", "notMirrored"

BOUNDS_ANNOTATION = "pulumi-rayservice/bounds"
"""`MIN-MAX` on a worker group's Deployment. The scaler keeps within it, and leaves a Deployment without it alone."""

# Keys of the generation's Secret, and so files in SECRET_FOLDER.
CONTROL_TOKEN = "control_token"
RUNTIME = "runtime.json"
"""`{"version": n, "serve": the last good Serve config or null, "minDrain": seconds, "drainTimeout": seconds}`, and
perhaps `split`."""
EMPTY_RUNTIME: dict[str, Any] = {"version": 0, "serve": None, "minDrain": 0, "drainTimeout": 0}
REDACTED = "redacted.json"
"""What is hidden in logs: `{"texts": [...], "variables": [NAME, ...]}`."""

# Files of the service, which reach running pods through the kubelet.
RECORD_FOLDER = "/opt/rayservice/record"
RECORD = "record.json"
METRICS_FOLDER = "/opt/rayservice/metrics"
METRICS_TOKEN = "token"

PACKAGE = "rayservice_pod"
LIBRARY_FOLDER = "/opt/rayservice/lib"
LIBRARY_ARCHIVE = "pod.zip"
LIBRARY_PATH = f"{LIBRARY_FOLDER}/{LIBRARY_ARCHIVE}"
SECRET_FOLDER = "/opt/rayservice/secret"
CODE_FOLDER = "/opt/rayservice/code"
CODE_ARCHIVE = "code.tar.gz"
RUN_FOLDER = "/srv/ray"
"""Writable. `code:` is unpacked to `code` in it."""

POD_IP_VARIABLE = "RAYSERVICE_POD_IP"
GENERATION_VARIABLE = "RAYSERVICE_GENERATION"
LOGS_VARIABLE = "RAYSERVICE_LOGS"
"""Set by the user: `off` keeps applications' logs out of the container's output, and `access` adds every request."""
HEAD_VARIABLE = "RAYSERVICE_HEAD"
"""`host:port` of the generation's GCS."""
SERVE_PORTS_VARIABLE = "RAYSERVICE_SERVE_PORTS"
"""The ports that the Service leads to, with commas."""
CALLBACK_VARIABLE = "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH"
HAPROXY_VARIABLE = "RAY_SERVE_HAPROXY_BINARY_PATH"
# The agent sets those two for Ray, and passes on in these what the container had.
USERS_CALLBACK_VARIABLE = "RAYSERVICE_USERS_CALLBACK"
USERS_HAPROXY_VARIABLE = "RAYSERVICE_USERS_HAPROXY"
AUTH_REQUIRED_VARIABLE = "RAYSERVICE_AUTH_REQUIRED"
"""Set if the pod must not start on a Ray that has no token auth."""
SCALER_VARIABLE = "RAYSERVICE_SCALER"
"""The scaler's settings, as JSON."""
SCHEDULE_TIMEOUT_VARIABLE = "RAYSERVICE_UNSCHEDULED_SECONDS"
"""Set by the user on the scaler: how long a pod may stay unscheduled before other groups are tried."""
DASHBOARD_PORT_VARIABLE = "RAYSERVICE_DASHBOARD_PORT"
REDIS_USERNAME_VARIABLE = "RAYSERVICE_REDIS_USERNAME"
REDIS_PASSWORD_VARIABLE = "RAYSERVICE_REDIS_PASSWORD"


def mark_of(control_token: bytes) -> str:
    """Returns what another generation must know to forward requests to this one. It gives no control over it."""
    return hmac.new(control_token, FORWARDED_HEADER.encode(), "sha256").hexdigest()[:32]


def format_bounds(minimum: int, maximum: int) -> str:
    return f"{minimum}-{maximum}"


def parse_bounds(annotations: dict[str, str]) -> tuple[int, int] | None:
    match = re.fullmatch(r"([0-9]+)-([0-9]+)", annotations.get(BOUNDS_ANNOTATION, ""))
    return (int(match[1]), int(match[2])) if match else None
