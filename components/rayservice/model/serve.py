"""Reading and editing Serve's own config. Every edit returns a copy."""

import copy
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

from .errors import KeyPath
from .fields import Document

DEFAULT_PORT = 8000
DEFAULT_GRPC_PORT = 9000
# Serve reads these when it starts, and ignores or refuses a later change.
START_OPTIONS = ("http_options", "grpc_options", "proxy_location", "controller_options", "tracing_config")
_BOUNDS = ("min_replicas", "max_replicas", "initial_replicas")
_DEFAULTS: dict[str, Document] = {
    "serve": {"proxy_location": "EveryNode"},
    "http_options": {"host": "0.0.0.0", "port": DEFAULT_PORT, "root_path": "", "keep_alive_timeout_s": 90},
    "grpc_options": {"port": DEFAULT_GRPC_PORT},
    "application": {"name": "default", "route_prefix": "/"},
}


def http_port(config: Document) -> int:
    return int((config.get("http_options") or {}).get("port", DEFAULT_PORT))


def uses_tls(config: Document) -> bool:
    return bool((config.get("http_options") or {}).get("ssl_certfile"))


def grpc_port(config: Document) -> int | None:
    """None unless Serve starts its gRPC server."""
    options = config.get("grpc_options") or {}
    return int(options.get("port", DEFAULT_GRPC_PORT)) if options.get("grpc_servicer_functions") else None


def application_name(application: Document) -> str:
    return str(application.get("name", "default"))


def application_names(config: Document) -> list[str]:
    return [application_name(application) for application in config["applications"]]


def deployments(config: Document) -> Iterator[tuple[str, Document]]:
    """Each deployment that the config lists, with its application's name."""
    for application in config["applications"]:
        for deployment in application.get("deployments") or []:
            yield application_name(application), deployment


def runtime_envs(config: Document) -> Iterator[tuple[KeyPath, Document]]:
    """Yields the runtime environment of each application and deployment, with its path."""
    for outer, application in enumerate(config.get("applications") or []):
        path = ("applications", outer)
        yield (*path, "runtime_env"), application.get("runtime_env") or {}
        for inner, deployment in enumerate(application.get("deployments") or []):
            options = deployment.get("ray_actor_options") or {}
            yield (*path, "deployments", inner, "ray_actor_options", "runtime_env"), options.get("runtime_env") or {}


def listed_deployment(config: Document, application: str, name: str) -> Document:
    return next((item for app, item in deployments(config) if (app, item["name"]) == (application, name)), {})


def with_options(config: Document, application: str, name: str, options: Document) -> Document:
    """Sets options of one deployment, which need not be listed yet."""
    config = copy.deepcopy(config)
    for app in config["applications"]:
        if application_name(app) == application:
            if not listed_deployment(config, application, name):
                app["deployments"] = [*(app.get("deployments") or []), {"name": name}]
            listed_deployment(config, application, name).update(options)
    return config


def with_all_options(config: Document, options: Mapping[tuple[str, str], Document]) -> Document:
    for (application, name), values in options.items():
        config = with_options(config, application, name, values)
    return config


def with_min_replicas(config: Document, application: str, name: str, count: int) -> Document:
    listed = listed_deployment(config, application, name)
    if listed.get("num_replicas") == 0:
        return with_options(config, application, name, {"num_replicas": 1})
    bounds = {**(listed.get("autoscaling_config") or {"max_replicas": count}), "min_replicas": count}
    for key in ("initial_replicas", "max_replicas"):
        if bounds.get(key) is not None:
            bounds[key] = max(count, bounds[key])
    return with_options(config, application, name, {"autoscaling_config": bounds})


def autoscales(config: Document) -> bool:
    return any(isinstance(listed.get("autoscaling_config"), dict) for _, listed in deployments(config))


def pinned(config: Document, replicas: Mapping[str, Mapping[str, int]], exactly: bool = False) -> Document:
    """Keeps autoscaled deployments at these numbers or above, as far as their own bounds allow.

    Only those whose `autoscaling_config` is in the config: giving one to another would restart its replicas.
    """
    for application, listed in list(deployments(config)):
        own, wanted = listed.get("autoscaling_config"), replicas.get(application, {}).get(listed["name"])
        if not wanted or not isinstance(own, dict):
            continue
        minimum = own.get("min_replicas", 1)
        count = max(minimum, min(wanted, own.get("max_replicas", 100 if listed.get("num_replicas") == "auto" else 1)))
        if count > minimum or exactly:
            bounds = {**own, "min_replicas": count, **({"max_replicas": count} if exactly else {})}
            if own.get("initial_replicas") is not None:
                bounds["initial_replicas"] = count if exactly else max(count, own["initial_replicas"])
            config = with_options(config, application, listed["name"], {"autoscaling_config": bounds})
    return config


def at_capacity(config: Document, fraction: Fraction) -> Document:
    """Serve scales every deployment's replica count by `target_capacity`, and keeps at least one replica."""
    own = config.get("target_capacity")
    return config if fraction == 1 else {**config, "target_capacity": float(fraction) * (100 if own is None else own)}


def with_replicas_of(today: Document, past: Document) -> Document:
    """Gives a Serve config today's replica counts, for each deployment that both list and scale in the same way."""
    config = copy.deepcopy(past)
    for application, listed in deployments(config):
        current = listed_deployment(today, application, listed["name"])
        bounds, current_bounds = listed.get("autoscaling_config"), current.get("autoscaling_config")
        if not current or isinstance(bounds, dict) != isinstance(current_bounds, dict):
            continue
        _copy_keys(current, listed, "num_replicas")
        if isinstance(bounds, dict) and isinstance(current_bounds, dict):
            _copy_keys(current_bounds, bounds, *_BOUNDS)
    return config


def start_options(config: Document) -> Document:
    """The part that only a new cluster can change, without spelt-out defaults. It enters the cluster hash."""
    options = {key: config.get(key) for key in START_OPTIONS}
    for key in ("http_options", "grpc_options"):
        options[key] = _without_defaults(options[key] or {}, key)
    return _without_defaults(options, "serve")


def applications_without_sizes(config: Document) -> Document:
    """The rest, without replica counts, order and spelt-out defaults. It enters the applications hash."""
    rest = {key: value for key, value in config.items() if key not in (*START_OPTIONS, "applications")}
    applications = {}
    for application in config["applications"]:
        listed = {item["name"]: _without_sizes(item) for item in application.get("deployments") or []}
        changed = {name: options for name, options in listed.items() if options}
        plain = _without_defaults({**application, "deployments": changed}, "application")
        applications[application_name(application)] = plain
    return {**_without_defaults(rest, "serve"), "applications": applications}


def _without_sizes(deployment: Document) -> Document:
    options = {key: value for key, value in deployment.items() if key not in ("name", "num_replicas")}
    # The key itself stays: Serve restarts all of an application's replicas when one deployment gains or loses it.
    if isinstance(autoscaling := options.get("autoscaling_config"), dict):
        options["autoscaling_config"] = {key: value for key, value in autoscaling.items() if key not in _BOUNDS}
    return options


def _without_defaults(section: Document, kind: str) -> Document:
    def is_default(key: str, value: Any) -> bool:
        if key in _DEFAULTS[kind]:
            return bool(value == _DEFAULTS[kind][key]) or (value is None and key != "route_prefix")
        return value is None or value == {} or value == []

    return {key: value for key, value in section.items() if not is_default(key, value)}


def _copy_keys(source: Document, target: Document, *keys: str) -> None:
    for key in keys:
        target.pop(key, None)
        target |= {key: source[key]} if key in source else {}
