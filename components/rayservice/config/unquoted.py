"""What YAML's unquoted scalars mean."""

import re
from dataclasses import dataclass

from rayservice.model.fields import as_text

_NULLS = {"", "~", "null", "Null", "NULL"}
_BOOLEANS = {form(word): word == "true" for word in ("true", "false") for form in (str, str.title, str.upper)}
_WORDS = {
    form(word): word in ("yes", "on") for word in ("yes", "no", "on", "off") for form in (str, str.title, str.upper)
}
_DIGITS = r"[0-9](?:_?[0-9]){0,99}"
_INTEGERS = ((r"[-+]?0[0-7]{1,99}", 8), (rf"[-+]?{_DIGITS}", 10), (r"[-+]?0(?:x[0-9a-fA-F]{1,99}|o[0-7]{1,99})", 0))
_FLOAT = rf"[-+]?(?:{_DIGITS}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_DATE = r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}(?:[Tt ][0-9]{1,2}:[-+:.0-9Z]+)?"
_NOT_FINITE = r"(?i)[-+]?\.inf|\.nan"


@dataclass(frozen=True)
class Unquoted:
    """A scalar such as `no`, `1.10`, `007` or a date, which loses its spelling if it is not meant as text."""

    text: str
    value: bool | int | float | str

    @property
    def is_word(self) -> bool:
        """Tells whether this is yes, no, on or off, which Kubernetes and Ray read as booleans and Pulumi as text."""
        return self.text in _WORDS


def read_unquoted(text: str) -> object:
    """Reads a scalar as Kubernetes does: `1e-3` is a number, `0644` is octal, and dates and times are text."""
    if text in _NULLS:
        return None
    value = _BOOLEANS.get(text, _WORDS.get(text, _number(text)))
    if value is None:
        return Unquoted(text, text) if re.fullmatch(_DATE, text) else text
    return value if as_text(value) == text else Unquoted(text, value)


def _number(text: str) -> int | float | None:
    if text[0] not in "+-.0123456789":
        return None
    for pattern, base in _INTEGERS:
        if re.fullmatch(pattern, text):
            return int(text, base)
    if re.fullmatch(_NOT_FINITE, text):
        return float(text.replace(".", ""))
    return float(text) if re.fullmatch(_FLOAT, text) else None
