"""The model's sections as users write them, in JSON Schema, with the short forms that pydantic cannot see."""

from functools import cache
from typing import Any

from rayservice.model.spec import ServiceSpec

Schema = dict[str, Any]

ROOT = "ServiceSpec"
SHORT_FORMS = {"Value": "string", "Bounds": "integer"}
"""Sections that may be written as a scalar of this type."""

_READ_BY_THE_LOADER: dict[str, Schema] = {
    "serveFile": {"type": "string", "description": "A YAML or JSON file that holds `serve`."},
    "manifest": {
        "anyOf": [{"type": "string"}, {"type": "object"}],
        "description": "A KubeRay RayService manifest, as a file's path or as the object itself. The service's other "
        "keys override it.",
    },
    "standby": {
        "type": "object",
        "description": "A second release that is kept running beside the main one. Its keys override the service's; "
        "with `inherit: false` it takes none of the service's.",
    },
}


@cache
def sections() -> dict[str, Schema]:
    """Returns the sections by name, each after those that it refers to. Empty defaults are left out."""
    root = ServiceSpec.model_json_schema()
    found = {**root.pop("$defs"), ROOT: root}
    serve = {"anyOf": [{"type": "object"}, {"type": "string"}]}
    root["properties"]["serve"] = {**serve, "description": root["properties"]["serve"]["description"]}
    root["properties"] |= _READ_BY_THE_LOADER
    del root["required"]  # Defaults or a manifest may give them.
    ordered: dict[str, Schema] = {}

    def visit(name: str) -> None:
        properties = {key: _plain(field) for key, field in found[name]["properties"].items()}
        for field in properties.values():
            if inner := section_in(field):
                visit(inner)
        ordered.setdefault(name, {"properties": properties, "required": found[name].get("required", [])})

    visit(ROOT)
    return ordered


def section_in(field: Schema) -> str | None:
    """Returns the name of the section that a field holds, alone or in a collection."""
    inner = element_of(field) or field
    return inner["$ref"].rpartition("/")[2] if "$ref" in inner else None


def element_of(field: Schema) -> Schema | None:
    element = field.get("items", field.get("additionalProperties"))
    return element if isinstance(element, dict) else None


def _plain(field: Schema) -> Schema:
    field = {key: value for key, value in field.items() if key not in ("title", "propertyNames")}
    choices = [choice for choice in field.pop("anyOf", []) if choice.get("type") != "null"]
    if choices:
        field |= choices[0] if len(choices) == 1 else {"anyOf": choices}
    if "default" in field and (field["default"] in (None, "") or isinstance(field["default"], dict | list)):
        del field["default"]
    field.pop("gt", None)
    return {**field, "description": " ".join(field["description"].split())}
