"""What Ray would refuse in a Serve config, or accept and then not serve."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from rayservice.model.errors import KeyPath, Problem, warning
from rayservice.model.fields import Document
from rayservice.model.serve import application_name
from rayservice.model.unknown import UNKNOWN

MAX_SERVE_BYTES = 256 * 2**10  # It is stored in a Secret, which holds 1 MiB.

_IMPORT_PATH = r"[^:]+:[^:]+|[^:.][^:]*\.[^:]*[^:.]"
_ROUTE = r"/|/[^{}]*[^/{}]"
_LOOPBACK = r"localhost|127(\.[0-9]+){3}|\[?::1\]?"
_EXCLUSIVE = (
    ("max_replicas_per_node", "placement_group_bundles"),
    ("max_replicas_per_node", "gang_scheduling_config"),
    ("placement_group_strategy", "gang_scheduling_config"),
)


def serve_problems(config: Document) -> Iterator[Problem]:
    if len(json.dumps(config)) > MAX_SERVE_BYTES:
        yield Problem((), f"takes over {MAX_SERVE_BYTES >> 10} KiB as JSON. Put large data in the image or a volume")
    if config.get("applications") == []:
        yield Problem(("applications",), "expected one or more applications")
    if config.get("target_capacity") == 0:
        yield Problem(("target_capacity",), "at 0 no replica runs and requests hang. Remove it, or use suspend")
    if config.get("proxy_location") == "Disabled":
        yield Problem(("proxy_location",), "with no proxy, no request reaches Serve. Use EveryNode or HeadOnly")
    http = config.get("http_options", {})
    if re.fullmatch(_LOOPBACK, http.get("host", "")):
        yield Problem(("http_options", "host"), "the Service cannot reach a loopback address. Remove it", http["host"])
    if bool(http.get("ssl_keyfile")) != bool(http.get("ssl_certfile")):
        yield Problem(("http_options",), "ssl_keyfile and ssl_certfile go together. Set both or neither")
    applications = config.get("applications", [])
    complete = {index: item for index, item in enumerate(applications) if "import_path" in item}
    yield from _repeated({i: application_name(item) for i, item in complete.items()}, ("applications",), "name")
    yield from _repeated(
        {i: item.get("route_prefix", "/") for i, item in complete.items()}, ("applications",), "route_prefix"
    )
    for index, application in enumerate(applications):
        yield from (problem.under(("applications", index)) for problem in _application(application))


def _repeated(values: dict[int, Any], path: KeyPath, key: str) -> Iterator[Problem]:
    first: dict[Any, int] = {}
    for index, value in values.items():
        if value not in (None, UNKNOWN) and first.setdefault(value, index) != index:
            yield Problem((*path, index, key), f"{path[-1]}[{first[value]}] has it too. Give each its own", value)


def _application(application: Document) -> Iterator[Problem]:
    def breaks(key: str, pattern: str) -> bool:
        return application.get(key) not in (None, UNKNOWN) and not re.fullmatch(pattern, application[key])

    if application.get("name") == "":
        yield Problem(("name",), "is empty. Give the application a name")
    if breaks("import_path", _IMPORT_PATH):
        yield Problem(("import_path",), "expected module:attribute, such as fruit:app", application["import_path"])
    if breaks("route_prefix", _ROUTE):
        message = "expected a path that starts with '/', does not end with one, and has no {wildcard}"
        yield Problem(("route_prefix",), message, application["route_prefix"])
    yield from _runtime_env(application, ())
    deployments = application.get("deployments", [])
    yield from _repeated({index: item.get("name") for index, item in enumerate(deployments)}, ("deployments",), "name")
    for index, deployment in enumerate(deployments):
        yield from (problem.under(("deployments", index)) for problem in _deployment(deployment))
        if application.get("external_scaler_enabled") and deployment.get("autoscaling_config"):
            yield Problem(("deployments", index, "autoscaling_config"), "external_scaler_enabled is set too. Keep one")


def _deployment(deployment: Document) -> Iterator[Problem]:
    options, scaling = deployment.get("ray_actor_options", {}), deployment.get("autoscaling_config")
    if isinstance(deployment.get("num_replicas"), int) and scaling is not None:
        yield Problem(("num_replicas",), "autoscaling_config is set too. Keep one of the two, or write auto")
    for key, other in _EXCLUSIVE:
        if deployment.get(key) and deployment.get(other):
            yield Problem((key,), f"{other} is set too. Keep one of the two")
    bounds = [key for key in ("min_replicas", "initial_replicas", "max_replicas") if key in (scaling or {})]
    for lower, upper in pairwise(bounds):
        if (low := deployment["autoscaling_config"][lower]) > deployment["autoscaling_config"][upper]:
            yield Problem(("autoscaling_config", lower), f"is above {upper}. Lower it, or raise that", low)
    if 0 < options.get("memory", 0) < 2**20:
        yield warning(("ray_actor_options", "memory"), "Ray reads this as bytes. Multiply it out", options["memory"])
    yield from _runtime_env(options, ("ray_actor_options",))


def _runtime_env(owner: Document, path: KeyPath) -> Iterator[Problem]:
    environment = owner.get("runtime_env", {})
    places: dict[KeyPath, str] = {("py_modules", i): uri for i, uri in enumerate(environment.get("py_modules", []))}
    if "working_dir" in environment:
        places["working_dir",] = environment["working_dir"]
    for place, uri in places.items():
        if "://" not in uri and uri != UNKNOWN:
            message = "Serve takes only a URI here, such as s3://bucket/app.zip. Ship a local folder with code instead"
            yield Problem((*path, "runtime_env", *place), message, uri)
