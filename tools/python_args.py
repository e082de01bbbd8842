"""The component's arguments, as TypedDicts."""

import keyword
import textwrap

from pydantic.alias_generators import to_snake

from .sections import ROOT, SHORT_FORMS, Schema, element_of, section_in, sections

_HEADER = '''"""The arguments of `RayService`. Written by `python -m tools` from model/spec.py."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from pulumi import Input
'''
_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}


def render() -> str:
    parts = [_HEADER]
    for name, section in sections().items():
        if any(map(keyword.iskeyword, section["properties"])):
            parts.append(_as_call(name, section))
            continue
        lines = [f"class {_class_name(name)}(TypedDict, total=False):"]
        for key, field in section["properties"].items():
            lines.append(f"    {to_snake(key)}: {_input(field)}")
            lines += textwrap.wrap(
                f'"""{field["description"]}"""', 120, initial_indent="    ", subsequent_indent="    "
            )
        parts.append("\n".join(lines) + "\n")
    return "\n\n".join(parts)


def _as_call(name: str, section: Schema) -> str:
    """A class cannot have a key such as `for`."""
    keys = "".join(f'        "{to_snake(key)}": {_input(field)},\n' for key, field in section["properties"].items())
    return f'{_class_name(name)} = TypedDict(\n    "{_class_name(name)}",\n    {{\n{keys}    }},\n    total=False,\n)\n'


def _class_name(section: str) -> str:
    return "RayServiceArgs" if section == ROOT else f"{section}Args"


def _input(field: Schema) -> str:
    kind = _type(field)
    return kind if kind == "Any" else f"Input[{kind}]"


def _type(field: Schema) -> str:
    if "$ref" in field:
        name = str(section_in(field))
        return f"{_SCALARS[SHORT_FORMS[name]]} | {_class_name(name)}" if name in SHORT_FORMS else _class_name(name)
    if "anyOf" in field:
        return " | ".join(map(_type, field["anyOf"]))
    if "enum" in field:
        return "Literal[{}]".format(", ".join(f'"{choice}"' for choice in field["enum"]))
    if field.get("type") == "array":
        return f"Sequence[{_input(field['items'])}]"
    if field.get("type") == "object":
        return f"Mapping[str, {_input(element_of(field) or {})}]"
    return _SCALARS.get(field.get("type", ""), "Any")
