"""A JSON Schema of stack files, for editors. It knows keys and kinds; `rayservice validate` knows the rest."""

import json

from rayservice.config.schema import bare
from rayservice.config.schema.config import SECTIONS, TABLE, foreign_kind
from rayservice.config.schema.scalars import ANY, adapter
from rayservice.config.stack_file import DEFAULTS, SERVICES

from .sections import ROOT, SHORT_FORMS, Schema, element_of, sections

_TEXT: Schema = {"type": ["string", "number", "boolean"]}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def render() -> str:
    definitions: dict[str, Schema] = {
        # Any value may be encrypted, or null to unset what the defaults give.
        "SecureOrNull": {
            "type": ["object", "null"],
            "properties": {"secure": {"type": "string"}},
            "required": ["secure"],
            "additionalProperties": False,
        }
    }
    for name, section in sections().items():
        definitions[name] = _structure({key: _field(name, key, field) for key, field in section["properties"].items()})
        if name in SHORT_FORMS:
            short = _TEXT if SHORT_FORMS[name] == "string" else {"type": SHORT_FORMS[name]}
            definitions[name] = {"anyOf": [short, definitions[name]]}
    for name, kinds in TABLE.items():
        if name not in SECTIONS:
            definitions[name] = _structure({key: _optional(_kind(bare(kind))) for key, kind in kinds.items()})
            if name.startswith("V1"):
                definitions[name]["properties"]["$patch"] = {"enum": ["replace", "delete"]}
    config = {SERVICES: {"type": "object", "additionalProperties": _ref(ROOT)}, DEFAULTS: _ref(ROOT)}
    head = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A stack of pulumi-rayservice",
        "type": "object",
        "properties": {"config": {"type": "object", "properties": config}},
    }
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(schema)}" for name, schema in definitions.items())
    return f'{json.dumps(head)[:-1]}, "$defs": {{\n{lines}\n}}}}\n'


def _structure(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _optional(schema: Schema) -> Schema:
    return {"anyOf": [schema, _ref("SecureOrNull")]} if schema else {}


def _field(section: str, key: str, field: Schema) -> Schema:
    foreign = foreign_kind(section, key)
    notes: Schema = {name: field[name] for name in ("description", "default") if name in field}
    schema = _kind(foreign) if foreign else _loosened(field)
    return {**_optional({"anyOf": [schema, {"type": "string"}]} if key == "serve" else schema), **notes}


def _loosened(field: Schema) -> Schema:
    schema = {key: value for key, value in field.items() if key not in ("description", "default")}
    if element := element_of(schema):
        schema["items" if "items" in schema else "additionalProperties"] = _optional(_loosened(element))
    return _TEXT if schema == {"type": "string"} else schema


def _kind(kind: str) -> Schema:
    if kind.startswith("["):
        return {"type": "array", "items": _optional(_kind(kind[1:-1]))}
    if kind.startswith("{"):
        return {"type": "object", "additionalProperties": _optional(_kind(bare(kind[1:-1])))}
    if kind in TABLE:
        return _ref(kind)
    return {} if kind == ANY else _loosened(adapter(kind).json_schema())
