"""The config of how a service is updated and recovered. Attribute docstrings are the reference that users read."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from .canary import MAX_STEPS, Analysis, CanaryStep
from .fields import (
    Count,
    Duration,
    HeaderName,
    HeaderValue,
    Section,
    Surge,
    Text,
    Url,
    UrlPath,
)


def _not_canary(strategy: object) -> object:
    if strategy == "canary":
        raise ValueError("a canary is no strategy. Remove this, and set rollout.canary: [{weight: 10%, for: 5m}]")
    return strategy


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
    pull_ahead: bool = True
    """With `rolling` or `recreate`: pull the new images onto the old generation's nodes before any old pod stops."""
    serve_updates: Literal["new-cluster", "in-place"] = "new-cluster"
    """How a change to Serve's applications alone is deployed: on a new generation, or in place on the one that
    serves."""
    ready_timeout: Annotated[Duration, Field(gt=0)] | None = None
    """How long a generation may take to pass the gate. By default 15m, or 30m with GPUs or TPUs."""
    queue_timeout: Annotated[Duration, Field(gt=0)] = 3600
    """With `scheduling`: how long pods may wait in their queue. That time does not count towards `readyTimeout`."""
    checks: tuple[Check, ...] = ()
    """Requests that a release must answer correctly before it gets traffic, and during the bake."""
    canary: Annotated[tuple[CanaryStep, ...], Field(max_length=MAX_STEPS)] = ()
    """Steps between the gate and the switch, in which the new generation gets a percentage of the requests."""
    analysis: Analysis | None = None
    """Limits on errors, latency and Prometheus queries that the new generation must meet while it has traffic."""
    overlap: Duration | None = None
    """How long the Service selects both generations before the switch, so that a load balancer can register the new
    pods. By default 0s, or 60s or more behind a load balancer."""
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
    """How long applications get to shut down after the drain, before they are killed. With 0s they are killed at
    once."""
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
    """Overrides `unhealthyAfter` for unhealthy applications."""
    dashboard_unhealthy_after: Duration | None = None
    """Overrides `unhealthyAfter` for a dashboard that does not answer."""
