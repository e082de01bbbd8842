"""The kinds of value that the model's fields take. Each accepts the usual spellings and keeps one."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from .units import format_quantity, parse_duration, parse_quantity

# `<name>-<8 hex digits>-head` and `<name>-standby-svc` must fit a Service's 63 characters. KubeRay has the same limit.
MAX_NAME_LENGTH = 47
RAY_VERSION = r"[0-9]{1,4}\.[0-9]{1,4}\.[0-9]+\S*"


class Model(BaseModel):
    """Takes camelCase keys, as stack files have them, and snake_case ones, as Python has them."""

    model_config = ConfigDict(frozen=True, extra="forbid", alias_generator=to_camel, populate_by_name=True)


class Section(Model):
    """A part of the config that users write. Its attribute docstrings become the reference."""

    model_config = ConfigDict(use_attribute_docstrings=True)


def as_text(value: object) -> object:
    """Restores the text of a scalar that YAML or `pulumi config set --path` has read as a number or a boolean."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if isinstance(value, int | float) else value


def _matching(pattern: str, expected: str) -> Callable[[str], str]:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"expected {expected}")
        return value

    return check


def not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _cpu(value: object) -> str:
    return format_quantity(parse_quantity(value))


def check_bytes(value: object) -> str:
    """Normalises an amount of bytes of 1Mi or more. `m` is allowed, as Kubernetes prints 1.2Gi as 1288490188800m."""
    amount = parse_quantity(value)
    if amount < 2**20:
        if str(value).endswith("m"):
            raise ValueError("`m` means thousandths of a byte; write Mi or M")
        raise ValueError("expected an amount with its unit, such as 512Mi or 2Gi; a bare number is bytes")
    return format_quantity(amount)


def _flag(name: str) -> str:
    return _matching(r"[a-z][a-z0-9-]*", "the name of a `ray start` flag, such as num-cpus")(
        name.removeprefix("--").replace("_", "-")
    )


def _surge(value: object) -> str:
    expected = "a number of workers, 1 or more, or a percentage such as 25%"
    return _matching(r"[1-9][0-9]{0,5}%?", expected)(str(as_text(value)))


_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_SUBDOMAIN = rf"(?=.{{1,253}}$){_LABEL}(?:\.{_LABEL})*"
_LABEL_VALUE = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_CHARACTERS = "lower-case letters, digits and '-'"

check_name = _matching(
    rf"[a-z](?:[-a-z0-9]{{0,{MAX_NAME_LENGTH - 2}}}[a-z0-9])?",
    f"at most {MAX_NAME_LENGTH} {_CHARACTERS}, starting with a letter and not ending in '-', "
    "since Kubernetes names are made from it",
)

Text = Annotated[str, BeforeValidator(as_text)]
Name = Annotated[Text, AfterValidator(check_name)]
DnsLabel = Annotated[Text, AfterValidator(_matching(_LABEL, f"at most 63 {_CHARACTERS}, with no '-' at either end"))]
ServiceName = Annotated[
    Text, AfterValidator(_matching(rf"(?=[a-z]){_LABEL}", f"at most 63 {_CHARACTERS}, starting with a letter"))
]
ObjectName = Annotated[Text, AfterValidator(_matching(_SUBDOMAIN, f"a Kubernetes name: {_CHARACTERS} and '.'"))]
Host = Annotated[
    Text,
    AfterValidator(
        _matching(rf"(?:\*\.)?{_SUBDOMAIN}", "a lower-case host name such as shop.example.com, with no scheme or port")
    ),
]
MetadataKey = Annotated[
    Text,
    AfterValidator(_matching(rf"(?a)(?:{_LABEL}(?:\.{_LABEL})*/)?{_LABEL_VALUE}", "a key such as example.com/team")),
]
LabelValue = Annotated[
    Text, AfterValidator(_matching(rf"(?a)(?:{_LABEL_VALUE})?", "at most 63 letters, digits, '-', '_' and '.'"))
]
Image = Annotated[Text, AfterValidator(_matching(r"\S+", "an image such as rayproject/ray:2.61.0"))]
UrlPath = Annotated[Text, AfterValidator(_matching(r"/[!-~]*", "a path that starts with '/', in URL encoding"))]
Url = Annotated[
    Text,
    AfterValidator(
        _matching(
            r"(?a)https?://(?:[-\w]{1,63}(?:\.[-\w]{1,63})*\.?|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?(?:[/?][!-~]*)?",
            "a URL such as https://shop.example.com/fruit, in URL encoding. A login goes in headers",
        )
    ),
]
EnvName = Annotated[Text, AfterValidator(_matching(r"(?a)[-.A-Za-z_][-.\w]*", "a variable's name, such as LOG_LEVEL"))]
HeaderName = Annotated[Text, AfterValidator(_matching(r"(?a)[-\w!#$%&'*+.^`|~]+", "the name of an HTTP header"))]
HeaderValue = Annotated[
    Text, AfterValidator(_matching(r"[\t -~]*", "one line of ASCII text")), AfterValidator(str.strip)
]
Reference = Annotated[
    Text, AfterValidator(_matching(rf"(?:configMap|secret)/{_SUBDOMAIN}", "configMap/NAME or secret/NAME"))
]
RayVersionText = Annotated[Text, AfterValidator(_matching(RAY_VERSION, "a version with three parts, such as 2.61.0"))]
FlagName = Annotated[Text, AfterValidator(_flag)]
Count = Annotated[int, BeforeValidator(not_boolean), Field(ge=0)]
Port = Annotated[int, BeforeValidator(not_boolean), Field(ge=1, le=65535)]
Duration = Annotated[float, BeforeValidator(parse_duration, json_schema_input_type=str | float)]
Surge = Annotated[str, BeforeValidator(_surge, json_schema_input_type=str | int)]
Cpu = Annotated[str, BeforeValidator(_cpu, json_schema_input_type=str | float)]
Bytes = Annotated[str, BeforeValidator(check_bytes, json_schema_input_type=str | int)]
Document = dict[str, Any]
