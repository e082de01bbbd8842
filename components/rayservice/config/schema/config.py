"""A service's whole config: the model's own keys, with Serve's and Kubernetes' structures in their places."""

from collections.abc import Collection
from typing import Any, get_args, get_origin

from pydantic.alias_generators import to_camel

from rayservice.model.errors import Problem
from rayservice.model.fields import Section
from rayservice.model.spec import ServiceSpec
from rayservice.model.versions import NEWEST_KNOWN
from rayservice.pod.versions import Version

from . import Table, kubernetes, serve
from .scalars import ANY, MODEL
from .walk import Walk

ROOT = ServiceSpec.__name__
_FOREIGN_KEYS = {
    "template": kubernetes.POD_TEMPLATE,
    "envFrom": "[V1EnvFromSource]",
    "valueFrom": "V1EnvVarSource",
    "spec": "V1ServiceSpec",
    "extraPorts": "[V1ServicePort]",
    "serve": serve.ROOT,
    "json": ANY,
    **dict.fromkeys(["serveFrom", "metricsFrom", "dashboardFrom"], "[V1NetworkPolicyPeer]"),
}


def foreign_kind(section: str, key: str) -> str | None:
    """Returns the kind of a model key whose content Kubernetes or Serve defines, or None for any other key."""
    return "V1IngressSpec" if (section, key) == ("Ingress", "spec") else _FOREIGN_KEYS.get(key)


_REMARKS = {
    (ROOT, "serveConfigV2"): "this is KubeRay's key. Use serve, or give the whole RayService as manifest",
    (ROOT, "rayClusterConfig"): "this is KubeRay's key. Give the whole RayService as manifest",
    **dict.fromkeys(
        [("Head", "resources"), ("Workers", "resources")],
        "unknown key. Use cpu, memory and gpu, or set resources on the template's container named ray",
    ),
}


def _sections() -> Table:
    found: dict[str, dict[str, str]] = {}

    def kind_of(annotation: Any) -> str:
        if isinstance(annotation, type) and issubclass(annotation, Section):
            fields = {field.alias or key: field.annotation for key, field in annotation.model_fields.items()}
            name = annotation.__name__
            found[name] = {key: foreign_kind(name, key) or kind_of(item) for key, item in fields.items()}
            return name
        inner = next((kind for kind in map(kind_of, get_args(annotation)) if kind != MODEL), MODEL)
        return {dict: f"{{{inner}}}", tuple: f"[{inner}]"}.get(get_origin(annotation), inner)

    kind_of(ServiceSpec)
    found[ROOT] |= {"serveFile": MODEL, "manifest": MODEL, "standby": MODEL}
    return found


SECTIONS = _sections()
TABLE: Table = {**SECTIONS, **serve.TABLE, **kubernetes.TABLE}


def config_walk(ray: Version | None, allowed: Collection[str]) -> Walk:
    return Walk(
        TABLE,
        remarks={**serve.remarks(ray), **{place: Problem((), text) for place, text in _REMARKS.items()}},
        kept=serve.kept(ray),
        allowed=allowed,
        newer=serve.TABLE if ray and ray > NEWEST_KNOWN else (),
        hints={
            **dict.fromkeys(serve.TABLE, "If your Ray has it, list it in allowKeys."),
            **dict.fromkeys(kubernetes.TABLE, "If your Kubernetes has it, list it in allowKeys."),
        },
        patches=(kubernetes.POD_TEMPLATE,),
        short=("Value", "Bounds"),
    )


def in_camel_case(value: Any, kind: str = ROOT) -> Any:
    """Converts the model's keys to camelCase. A key given in both spellings keeps both, so that the walk refuses it."""
    if isinstance(value, list) and kind.startswith("["):
        return [in_camel_case(item, kind[1:-1]) for item in value]
    if isinstance(value, dict) and kind.startswith("{"):
        return {key: in_camel_case(item, kind[1:-1]) for key, item in value.items()}
    if not (isinstance(value, dict) and kind in SECTIONS):
        return value
    kinds, result = SECTIONS[kind], {}
    for key, item in value.items():
        if "_" in key and to_camel(key) in kinds and to_camel(key) not in value:
            key = to_camel(key)
        result[key] = in_camel_case(item, kinds.get(key, MODEL))
    return result
