"""Base classes of the stored formats."""

from enum import Enum
from typing import Any, TypeVar

from pydantic import ConfigDict

from rayservice.model.fields import Model

_Stored = TypeVar("_Stored", bound="Stored")


class Stored(Model):
    """A model that keeps the keys that a later release has added."""

    model_config = ConfigDict(extra="allow")

    def but(self: _Stored, **changes: Any) -> _Stored:
        return self.model_copy(update=changes)


class TextEnum(str, Enum):
    """`enum.StrEnum`, which Python 3.10 lacks."""

    def __str__(self) -> str:
        return str(self.value)
