"""The Serve config of a manifest, in either of its two forms."""

from typing import Any

from pydantic.alias_generators import to_snake

from rayservice.config.documents import YamlError, parse_document
from rayservice.config.schema import serve
from rayservice.config.schema.walk import Walk
from rayservice.model.errors import KeyPath
from rayservice.model.fields import Document
from rayservice.model.unknown import UNKNOWN

from .conversion import SPEC, Conversion

_V1, _V2 = (*SPEC, "serveConfig"), (*SPEC, "serveConfigV2")
_YAML_TEXT = ("runtimeEnv", "userConfig", "autoscalingConfig", "resources")
_RENAMED = {"maxConcurrentQueries": "max_ongoing_requests"}
_APPLICATION: KeyPath = ("serve", "applications", 0)


def convert_serve(result: Conversion, spec: Document) -> None:
    # Old releases of KubeRay store `serveConfig: {importPath: ""}` beside serveConfigV2.
    old, new = {key: value for key, value in spec.get("serveConfig", {}).items() if value}, spec.get("serveConfigV2")
    if old and new and new != UNKNOWN:
        result.refuse(_V1, "serveConfigV2 is set too. Keep one of the two")
    if not (old or new):
        result.refuse(_V2, "is required: Serve's config, as YAML text")
    origin = _V1 if old and not new else _V2
    config = _one_application(result, old) if origin == _V1 else _parsed(result, new, _V2)
    if config not in (None, UNKNOWN) and not isinstance(config, dict):
        result.refuse(origin, "expected Serve's config, with applications")
    result.origins["serve",] = origin
    if not isinstance(config, dict):
        result.config["serve"] = UNKNOWN
        return
    # This only settles what each scalar means. Mistakes stay in, for the loader to report.
    walk = Walk(serve.TABLE, keep_invalid=True)
    result.config["serve"] = walk.conform(config, serve.ROOT, ("serve",)) or UNKNOWN
    for problem in walk.problems:
        if problem.is_warning:
            result.warn(result.origin_of(problem.path), problem.message)


def _parsed(result: Conversion, text: Any, origin: KeyPath) -> Any:
    if not isinstance(text, str):
        return text
    try:
        document = parse_document(text)
    except YamlError as error:
        result.refuse(origin, f"in this text, {error}")
        return None
    result.problems += (problem.under(origin) for problem in document.duplicates)
    return document.data


def _one_application(result: Conversion, old: Document) -> Document:
    port, deployments = old.pop("port", None), old.pop("deployments", [])
    application = _with_serve_keys(result, old, _APPLICATION, _V1)
    for index, deployment in enumerate(deployments):
        origin = (*_V1, "deployments", index)
        if route := deployment.pop("routePrefix", None):
            result.origins[*_APPLICATION, "route_prefix"] = (*origin, "routePrefix")
            if application.setdefault("route_prefix", route) != route:
                result.refuse((*origin, "routePrefix"), "an application has one route. Keep only the ingress's")
        options = _with_serve_keys(result, deployment, (*_APPLICATION, "deployments", index), origin)
        application.setdefault("deployments", []).append(options)
    result.origins["serve", "http_options"] = _V1
    return {"applications": [application], **({"http_options": {"port": port}} if port else {})}


def _with_serve_keys(result: Conversion, section: Document, path: KeyPath, origin: KeyPath) -> Document:
    result.origins[path] = origin
    converted = {}
    for key, value in section.items():
        name = _RENAMED.get(key, to_snake(key))
        result.origins[*path, name] = (*origin, key)
        if key == "rayActorOptions":
            value = _with_serve_keys(result, value, (*path, name), (*origin, key))
        elif key in _YAML_TEXT:
            value = _parsed(result, value, (*origin, key))
        if (
            key == "autoscalingConfig"
            and isinstance(value, dict)
            and "target_num_ongoing_requests_per_replica" in value
        ):
            value["target_ongoing_requests"] = value.pop("target_num_ongoing_requests_per_replica")
        if value not in (None, {}):
            converted[name] = value
    return converted
