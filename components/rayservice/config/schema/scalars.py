"""The kinds of scalar."""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictStr, TypeAdapter
from pydantic_core import ErrorDetails

from rayservice.model.fields import Count, Port, Text, as_text, not_boolean
from rayservice.model.units import parse_quantity

ANY = "any"
"""Whatever JSON can carry."""
MODEL = "model"
"""Left to the config's model."""
TEXTS = {"text", "quantity"}


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _quantity(value: object) -> object:
    parse_quantity(value)
    return as_text(value)


def _number_or_name(value: object) -> object:
    value = int(value) if isinstance(value, str) and value.isascii() and value.isdecimal() else _whole(value)
    if isinstance(value, bool) or not isinstance(value, int | str):
        raise ValueError("expected a whole number or a name")
    return value


def _replicas(value: object) -> object:
    value = _whole(value) if not isinstance(value, str) else _number_or_name(value)
    if value != "auto" and (type(value) is not int or value < 1):
        raise ValueError("expected 1 or more, or auto")
    return value


def _queue_length(value: int) -> int:
    if value < 1 and value != -1:
        raise ValueError("expected 1 or more, or -1 for no limit")
    return value


def _number(**bounds: Any) -> Any:
    return Annotated[float, Field(allow_inf_nan=False, **bounds), BeforeValidator(not_boolean), AfterValidator(_whole)]


def _integer(**bounds: Any) -> Any:
    return Annotated[int, Field(**bounds), BeforeValidator(not_boolean)]


_TYPES: dict[str, Any] = {
    "text": Text,
    "bool": bool,
    "int": _integer(),
    "count": Count,
    "count>0": _integer(gt=0),
    "port": Port,
    "amount": _number(ge=0),
    "amount>0": _number(gt=0),
    "fraction": _number(ge=0, le=1),
    "percent": _number(ge=0, le=100),
    "quantity": Annotated[StrictStr, BeforeValidator(_quantity, json_schema_input_type=str | float)],
    "intOrText": Annotated[int | str, BeforeValidator(_number_or_name)],
    "replicas": Annotated[int | Literal["auto"], BeforeValidator(_replicas)],
    "queueLength": Annotated[_integer(), AfterValidator(_queue_length)],
}


@cache
def adapter(kind: str) -> TypeAdapter[Any]:
    literal: Any = Literal
    annotation = literal[tuple(kind.split("|"))] if "|" in kind else _TYPES[kind]
    return TypeAdapter(annotation)


def expectation(detail: ErrorDetails) -> str:
    """Rewrites a pydantic error as a message that says what was expected."""
    if detail["type"] in ("model_type", "dict_type"):
        return "expected a mapping"
    if detail["type"].startswith(("int_", "float_", "bool_", "string_", "tuple_")):
        names = {"int": "a whole number", "float": "a number", "bool": "true or false", "string": "text"}
        return f"expected {names.get(detail['type'].partition('_')[0], 'a list')}"
    return detail["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
