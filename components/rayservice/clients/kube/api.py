"""Calls to the Kubernetes API, as JSON, that ride out short outages and expired tokens."""

import copy
import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

import urllib3

from rayservice.state.errors import ClusterError, Refused

from .credentials import Connection, log_in
from .route import Route

MERGE_PATCH = "application/merge-patch+json"
_FIELD_MANAGER = "pulumi-rayservice"
_TIMEOUT = urllib3.Timeout(connect=4, read=15)
_SHORT_TIMEOUT = urllib3.Timeout(total=2)
_STREAM_TIMEOUT = urllib3.Timeout(connect=4, read=300)
_PASSING = (429, 500, 502, 503, 504)
# An API server that has just started refuses everyone until it has loaded its roles.
_WARM_UP = 15
_PAUSE = 0.5


def _nothing() -> None:
    return None


class Api:
    """`heartbeat` runs during every wait, and `before_write` before every change. Either may raise to stop the run."""

    def __init__(
        self,
        connection: Connection,
        timeout: float = 15,
        heartbeat: Callable[[], None] = _nothing,
        before_write: Callable[[], None] = _nothing,
    ) -> None:
        self.heartbeat, self.before_write = heartbeat, before_write
        self._connection, self._timeout = connection, timeout
        self.while_waiting: Callable[[], None] = _nothing
        """Also runs while a port-forward waits for an answer. Unlike `heartbeat`, it may call the API."""
        self.outage_seconds = 0.0
        """How long calls have waited for the API server to come back, in all."""
        self._last_outage = float("-inf")
        self.log_in()

    def log_in(self) -> None:
        login = log_in(self._connection)
        self._login, self.route = login, Route(login)
        self.server, self.default_namespace = self.route.server, login.namespace

    @property
    def is_warming_up(self) -> bool:
        return time.monotonic() < self._last_outage + _WARM_UP

    def expect_warm_up(self) -> None:
        """Has the next calls try again if they are refused, as they do after an outage."""
        self._last_outage = time.monotonic()

    def headers(self) -> list[tuple[str, str]]:
        """Those that log in. Call this before using `route`, which a renewed certificate replaces."""
        if self._login.is_due:
            self.log_in()
        return self._login.headers()

    def detached(self) -> "Api":
        """Returns a client for another thread. It has none of the hooks, and waits for no outage to end."""
        other = copy.copy(self)
        other.heartbeat = other.before_write = other.while_waiting = _nothing
        other._timeout = 0
        return other

    def get(self, path: str, **query: str) -> Any:
        """None if there is no such object."""
        body = self.read(path, **query)
        return None if body is None else json.loads(body)

    def read(self, path: str, **query: str) -> bytes | None:
        return self._call("GET", path, query)

    def lines(self, path: str, **query: str) -> Iterator[str]:
        """Yields the lines of an answer as they come. It tries once, and with `follow` it allows long silences."""
        url, headers = f"{self.server}{path}?{urlencode(query)}", urllib3.HTTPHeaderDict(self.headers())
        timeout = _STREAM_TIMEOUT if "follow" in query else _TIMEOUT
        try:
            with self.route.pool.request(
                "GET", url, headers=headers, timeout=timeout, retries=False, preload_content=False
            ) as response:
                if response.status >= 300:
                    raise self.refusal(response.status, response.data)
                partial = b""
                for chunk in response.stream():
                    *whole, partial = (partial + chunk).split(b"\n")
                    yield from (line.decode(errors="replace") for line in whole)
        except urllib3.exceptions.HTTPError as error:
            trouble = self.route.explain(error)
            raise ClusterError(f"The Kubernetes API at {self.route.name} is out of reach: {trouble}") from None

    def write(self, method: str, path: str, body: Any, content_type: str = "application/json") -> bool:
        """Returns False if there is no such object. A write may be sent twice, so that must be harmless."""
        query = {} if method == "DELETE" else {"fieldManager": _FIELD_MANAGER}
        return self._call(method, path, query, json.dumps(body), content_type) is not None

    def post_once(self, path: str, body: Any) -> None:
        """Creates an object that is not worth waiting for: one short try."""
        self._call("POST", path, {"fieldManager": _FIELD_MANAGER}, json.dumps(body), once=True)

    def ask(self, path: str, review: Any) -> Any:
        """Posts a question, which changes nothing."""
        return json.loads(self._call("POST", path, {}, json.dumps(review)) or b"{}")

    def _call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: str | None = None,
        content_type: str = "",
        once: bool = False,
    ) -> bytes | None:
        url = f"{self.server}{path}?{urlencode(query)}"
        deadline, logged_in_again = time.monotonic() + (0 if once else self._timeout), False
        timeout = _SHORT_TIMEOUT if once else _TIMEOUT
        while True:
            began, asked_to_wait = time.monotonic(), 0.0
            if method != "GET":
                self.before_write()
            headers = urllib3.HTTPHeaderDict([*self.headers(), ("Content-Type", content_type or "application/json")])
            try:
                response = self.route.pool.request(method, url, body, headers=headers, timeout=timeout, retries=False)
            except urllib3.exceptions.HTTPError as error:
                trouble = self.route.explain(error)
                self._last_outage = time.monotonic()
            else:
                if response.status < 300:
                    return bytes(response.data)
                if response.status == 404 and _is_about_an_object(response.data):
                    return None
                if response.status == 401 and not logged_in_again:
                    logged_in_again = True
                    self.log_in()
                    continue
                warming_up = response.status in (401, 403, 404) and self.is_warming_up
                if response.status not in _PASSING and not warming_up:
                    raise self.refusal(response.status, response.data)
                trouble, asked_to_wait = f"HTTP {response.status}", _retry_after(response)
                trouble += f", and it asks for a wait of {asked_to_wait:.0f}s" if asked_to_wait else ""
            if time.monotonic() + asked_to_wait >= deadline:
                raise ClusterError(f"The Kubernetes API at {self.route.name} is out of reach: {trouble}")
            for _ in range(max(1, math.ceil(asked_to_wait / _PAUSE))):
                self.heartbeat()
                time.sleep(_PAUSE)
            self.outage_seconds += time.monotonic() - began

    def refusal(self, status: int, body: bytes) -> Refused:
        if status == 401:
            why = self._login.why_refused()
            return Refused(status, f"The Kubernetes API at {self.server} does not accept the credentials: {why}.")
        message = _status_of(body).get("message") or f"HTTP {status}"
        advice = ". Grant that to the deployer's Role." if status == 403 and " cannot " in message else ""
        return Refused(status, f"The Kubernetes API refused a call: {message}{advice}")


def _retry_after(response: urllib3.BaseHTTPResponse) -> float:
    """Returns the seconds that a busy server asks to be left alone for, or 0."""
    try:
        return urllib3.Retry().get_retry_after(response) or 0
    except urllib3.exceptions.InvalidHeader:
        return 0


def _is_about_an_object(body: bytes) -> bool:
    """A 404 from a proxy in between, or for a path that is not served, does not say that an object is gone."""
    return bool(_status_of(body).get("details"))


def _status_of(body: bytes) -> dict[str, Any]:
    try:
        status = json.loads(body)
    except ValueError:
        return {}
    return status if isinstance(status, dict) else {}
