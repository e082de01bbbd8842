"""The config of canaries and their analysis. Attribute docstrings are the reference that users read."""

import re
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from .fields import Count, DnsLabel, Duration, HeaderName, HeaderValue, Section, Text, Url, UrlPath, not_boolean

PLACEHOLDERS = ("generation", "stable", "service", "namespace")
MAX_STEPS = 100
_MAX_QUERIES = 20


def ratio(percentage: str) -> Fraction:
    """Converts `12.5%` to 1/8."""
    return Fraction(percentage[:-1]) / 100


def percent(fraction: Fraction | float) -> str:
    return f"{float(fraction) * 100:.5g}%"


def _percentage(value: object) -> str:
    match = re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]{1,3})?) ?%", value) if isinstance(value, str) else None
    if match is None:
        raise ValueError("expected a percentage with its sign, such as 5% or 0.5%")
    return f"{Decimal(match[1]).normalize():f}%"


def _at_most_all(value: str) -> str:
    if ratio(value) > 1:
        raise ValueError("expected a percentage of at most 100%")
    return value


def _above_zero(value: str) -> str:
    if not ratio(value):
        raise ValueError("expected a percentage above 0%. To keep a release running with no traffic, use standby")
    return value


def _known_placeholders(query: str) -> str:
    if not query.strip():
        raise ValueError("expected a PromQL expression")
    if any(name not in PLACEHOLDERS for name in re.findall(r"\{\{([^{}]*)\}\}", query)):
        raise ValueError(f"expected no placeholder but {', '.join(f'{{{{{name}}}}}' for name in PLACEHOLDERS)}")
    return query


def _base_url(url: str) -> str:
    if "?" in url or "#" in url or "/api/v1" in url:
        raise ValueError("expected Prometheus' base URL, such as http://prometheus.monitoring:9090, with no /api/v1")
    return url


Percentage = Annotated[str, BeforeValidator(_percentage)]
Weight = Annotated[Percentage, AfterValidator(_at_most_all)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(not_boolean)]


class CanaryStep(Section):
    weight: Annotated[Weight, AfterValidator(_above_zero)]
    """The percentage of the requests that the new generation gets."""
    duration: Duration = Field(60, alias="for")
    """How long the step lasts at least."""
    min_requests: Count | None = None
    """Overrides `analysis.minRequests` for this step. With 0, the step can pass without any traffic."""


class Latency(Section):
    percentile: Annotated[Number, Field(gt=0, lt=100)] = 95
    """The percentile that the limits apply to. Latency is the time to a response's first byte, taken for each route."""
    max: Annotated[Duration, Field(gt=0)] | None = None
    """The highest latency that is allowed at that percentile."""
    max_increase: Percentage | None = None
    """By what percentage that latency may exceed the old generation's."""

    @model_validator(mode="after")
    def _has_a_limit(self) -> "Latency":
        if self.max is None and self.max_increase is None:
            raise ValueError("expected max, maxIncrease or both")
        return self


class Query(Section):
    name: DnsLabel
    """A name for the query, used in messages and in the history."""
    url: Annotated[Url, AfterValidator(_base_url)]
    """The base URL of Prometheus, as a pod of the service reaches it."""
    query: Annotated[Text, Field(max_length=10_000), AfterValidator(_known_placeholders)]
    """PromQL. `{{generation}}` is the new generation and `{{stable}}` the old one; `{{service}}` and `{{namespace}}`
    are the service's."""
    min: Number | None = None
    """The lowest value that is allowed, in every series of the result."""
    max: Number | None = None
    """The highest value that is allowed, in every series of the result."""
    headers: dict[HeaderName, HeaderValue] = {}
    """Headers to send, such as `Authorization`."""

    @model_validator(mode="after")
    def _has_a_limit(self) -> "Query":
        if self.min is None and self.max is None:
            raise ValueError("expected min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self


class Analysis(Section):
    min_requests: Count = 20
    """How many requests the new generation must have answered before a step or the bake can pass."""
    max_error_increase: Percentage = "1%"
    """By how many percentage points a route's rate of failures may exceed the old generation's."""
    latency: Latency | None = None
    """Limits on latency. Without them, latency is reported but cannot fail a release."""
    queries: Annotated[tuple[Query, ...], Field(max_length=_MAX_QUERIES)] = ()
    """Prometheus queries whose results must stay within their limits."""


class Mirror(Section):
    weight: Weight = "100%"
    """The percentage of the matching requests that are copied."""
    paths: Annotated[tuple[UrlPath, ...], Field(min_length=1)]
    """The path prefixes whose requests are copied. The standby repeats their side effects."""
    methods: tuple[Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"], ...] = ("GET", "POST")
    """The methods whose requests are copied. By default GET and POST."""


class Traffic(Section):
    weight: Weight = "0%"
    """The percentage of the service's requests that the standby answers."""
    headers: dict[HeaderName, HeaderValue] = {}
    """Requests that have all of these headers, with exactly these values, always go to the standby."""
    sticky: HeaderName | None = None
    """The name of a header, such as a session id. Requests with the same value all go to the standby, or all to the
    main release."""
    mirror: Mirror | None = None
    """Copies requests that the main release answers to the standby, and drops the standby's answers."""
