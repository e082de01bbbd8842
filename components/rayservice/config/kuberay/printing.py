"""Converted configs, as the text of a stack file."""

from collections.abc import Mapping
from typing import Any

import yaml

from rayservice.config.documents import read_unquoted
from rayservice.config.stack_file import SERVICES, is_secure
from rayservice.model.fields import Document

_FIRST = ("namespace", "labels", "image", "rayVersion", "env", "serve", "head", "workers", "service")
_OTHER_LINE_BREAKS = set("\x85\u2028\u2029")  # Only an escape keeps these as they are.


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Quotes text that would be read as another type. PyYAML leaves `1e-3` unquoted, a number to Pulumi."""
        style = "|" if "\n" in text else None if read_unquoted(text) == text else '"'
        if not _OTHER_LINE_BREAKS.isdisjoint(text):
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_stack_file(configs: Mapping[str, Document]) -> str:
    return _dump({"config": {SERVICES: {name: _for_a_stack(config) for name, config in configs.items()}}})


def _for_a_stack(config: Document) -> Document:
    config = {key: config[key] for key in (*_FIRST, *config) if key in config and key != "name"}
    return {**config, "serve": _dump(config["serve"])} if _pulumi_would_change(config["serve"]) else config


def _pulumi_would_change(value: Any) -> bool:
    if isinstance(value, dict | list):
        return is_secure(value) or any(map(_pulumi_would_change, value.values() if isinstance(value, dict) else value))
    if isinstance(value, float):
        return value.is_integer()  # 1.0 would reach the application as 1.
    return value is None or (isinstance(value, int) and abs(value) > 2**53)


def _dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, width=1000, allow_unicode=True)
