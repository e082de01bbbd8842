"""What the deployer tells its failsafe. Both run the same release of this package, so it is no stored format."""

from pydantic import Field

from rayservice.model.fields import Model

from .scope import Scope


class Settings(Model):
    name: str
    namespace: str
    service: str
    scope: Scope
    secrets: list[str] = Field(repr=False)
    """The config's, to be hidden in messages."""
    started_file: str
