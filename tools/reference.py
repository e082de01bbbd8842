"""The tables of keys at the end of docs/config.md."""

import json

from rayservice.model.units import format_duration

from .sections import ROOT, SHORT_FORMS, Schema, element_of, section_in, sections

MARK = "<!-- `python -m tools` writes the rest of this page from the model. -->\n"

_HEADINGS = {
    ROOT: "A service",
    "Value": "A variable",
    "Workers": "A worker group",
    "Bounds": "Replicas",
    "ServeService": "The Service",
    "CanaryStep": "A canary step",
    "Query": "A query",
    "FaultTolerance": "Fault tolerance",
    "RocksDb": "RocksDB",
    "NetworkPolicy": "Network policy",
}
_TYPES = {"string": "text", "integer": "whole number", "boolean": "true or false", "object": "mapping"}
_EITHER = {
    "cpu": "quantity",
    "memory": "quantity",
    "size": "quantity",
    "serve": "mapping or text",
    "maxSurge": "number or percentage",
}


def render(page: str) -> str:
    parts = [page.partition(MARK)[0] + MARK]
    for name in _in_reading_order(ROOT, []):
        rows = [f"### {_HEADINGS.get(name, name)}", "", "| Key | Takes | Default | Meaning |", "|---|---|---|---|"]
        for key, field in sections()[name]["properties"].items():
            default = "required" if key in sections()[name]["required"] else _default(key, field)
            rows.append(f"| `{key}` | {_takes(key, field)} | {default} | {field['description']} |")
        parts.append("\n".join(rows) + "\n")
    return "\n".join(parts)


def _default(key: str, field: Schema) -> str:
    if "default" not in field:
        return ""
    value = field["default"]
    return f"`{format_duration(value) if _takes(key, field) == 'duration' else json.dumps(value).strip(chr(34))}`"


def _in_reading_order(name: str, seen: list[str]) -> list[str]:
    seen.append(name)
    for field in sections()[name]["properties"].values():
        if (inner := section_in(field)) and inner not in seen:
            _in_reading_order(inner, seen)
    return seen


def _takes(key: str, field: Schema) -> str:
    if "$ref" in field:
        name = str(section_in(field))
        heading = _HEADINGS.get(name, name)
        link = f"[{heading.lower().removeprefix('a ').removeprefix('the ')}](#{heading.lower().replace(' ', '-')})"
        return f"{_TYPES[SHORT_FORMS[name]]} or {link}" if name in SHORT_FORMS else link
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"])
    if "anyOf" in field:
        is_duration = key not in _EITHER and {"type": "number"} in field["anyOf"]
        return (
            "duration" if is_duration else _EITHER.get(key) or " or ".join(_takes(key, one) for one in field["anyOf"])
        )
    if element := element_of(field):
        return f"{'list' if 'items' in field else 'mapping'} of {_takes(key, element)}"
    kind: str = field.get("type", "anything")
    return _TYPES.get(kind, kind)
