"""Reading YAML as people save it, within limits, and keeping the line of every key.

No message here quotes the text, which may be secret.

PyYAML parses, but the builder is ours: PyYAML's and ruamel.yaml's loaders accept alias bombs and cycles, read `1e-3` or
`0644` differently from Kubernetes, and either ignore a repeated key or quote its value. Overriding all that in a
subclass keeps every check of the builder, and their constructors still reorder the keys that `<<` merges.
"""

import json
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from rayservice.model.errors import KeyPath, Problem, dotted
from rayservice.model.fields import as_text

MAX_FILE_BYTES = 2**20
MAX_DEPTH = 50
MAX_VALUES = 100_000
TOO_DEEP = f"is nested over {MAX_DEPTH} levels deep, or holds itself. Flatten it"
TOO_MANY = f"holds over {MAX_VALUES:,} values, with each alias counted in full. Put large data in the image or a volume"

_TOO_BIG = f"is over {MAX_FILE_BYTES >> 20} MiB. Put large data in the image or a volume"
_CHARACTERS_PER_VALUE = 32  # Long text counts as many values, or aliases could multiply it without limit.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SHELL_PIPES = ("/dev/stdin", "/dev/fd/", "/proc/self/fd/")
_STANDARD_TAG = "tag:yaml.org,2002:"
_HINTS = {
    "```": "Remove the Markdown fence",
    "\xa0": "Replace the no-break spaces with ordinary ones",
    "\t": "Indent with spaces, not tabs",
    "{{": "If this is a Helm template, render it first",
}

# What unquoted scalars mean.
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


class YamlError(ValueError):
    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {message}" if line else message)
        self.message, self.line = message, line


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


@dataclass
class _Node:
    value: Any
    line: int
    children: "dict[str | int, tuple[int, _Node]]" = field(default_factory=dict)
    """Each child, with the line of its key."""
    size: int = 1
    height: int = 0
    is_block_text: bool = False


@dataclass(frozen=True)
class YamlDocument:
    _root: _Node
    duplicates: tuple[Problem, ...] = ()

    @property
    def data(self) -> Any:
        """Returns the parsed data, with `Unquoted` for each scalar whose meaning depends on the expected type."""
        return self._root.value

    def line_of(self, path: KeyPath) -> int:
        """Returns the line of a key, or of its nearest ancestor. The path may continue into YAML embedded as text."""
        line, node = self._root.line, self._root
        for depth, part in enumerate(path):
            if node.is_block_text:
                with suppress(YamlError):
                    return node.line + parse_document(node.value).line_of(path[depth:])
            if part not in node.children:
                break
            line, node = node.children[part]
        return line


def parse_yaml(text: str) -> Any:
    """Parses one document into plain data, reading scalars as Kubernetes does. Raises ValueError."""
    document = parse_document(text)
    for problem in document.duplicates:
        raise YamlError(f"{dotted(problem.path)}: {problem.message}", document.line_of(problem.path))
    return resolve_unquoted(document.data)


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path))


def resolve_unquoted(value: Any, words_are_text: bool = False) -> Any:
    """Returns a copy in which each `Unquoted` is replaced by its value."""
    if isinstance(value, dict):
        return {key: resolve_unquoted(item, words_are_text) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve_unquoted(item, words_are_text) for item in value]
    if isinstance(value, Unquoted):
        return value.text if words_are_text and value.is_word else value.value
    return value


def parse_document(text: str) -> YamlDocument:
    documents = parse_documents(text)
    if len(documents) > 1:
        raise YamlError("a second YAML document starts here. Expected one", documents[1].line_of(()))
    return documents[0] if documents else YamlDocument(_Node(None, 1))


def parse_documents(text: str) -> list[YamlDocument]:
    """Parses every document in the text, and skips the empty ones."""
    if len(text) > MAX_FILE_BYTES:
        raise YamlError(_TOO_BIG)
    text = text.lstrip("\ufeff").replace("\n\ufeff", "\n")  # Files that were joined keep their BOMs.
    try:
        return list(_Builder(yaml.parse(text, _LOADER)).documents())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, and may meet its own limit first.
            raise YamlError(TOO_DEEP, line) from None
        near = "".join(text.split("\n")[max(0, (line or 1) - 3) : line])  # The parser may notice a line or two late.
        hint = next((f". {fix}" for sign, fix in _HINTS.items() if sign in near), "")
        raise YamlError(f"not valid YAML: {error.problem}{hint}", line) from None
    except (yaml.YAMLError, UnicodeError):
        raise YamlError("not valid YAML: it holds control characters. Save it as UTF-8 text") from None


def read_text(path: Path, from_shell: bool = False) -> str:
    """Reads a regular file. A path `from_shell` may also be standard input, or what `<(command)` gives."""
    try:
        is_piped = from_shell and path.as_posix().startswith(_SHELL_PIPES)
        # Opening a named pipe waits for a writer, and reading a terminal waits for a person.
        if not (is_piped or stat.S_ISREG(path.stat().st_mode) or path.is_dir()):
            raise ValueError("it is a pipe, a socket or a device. Expected a regular file: save the text to one")
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise YamlError(f"cannot be read: {getattr(error, 'strerror', error)}") from None
    if len(content) > MAX_FILE_BYTES:
        raise YamlError(_TOO_BIG)
    encoding = json.detect_encoding(content)  # YAML tells its encoding as JSON does: by a BOM, or by null bytes.
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise YamlError(f"not {encoding.upper().removesuffix('-SIG')} text. Save the file as UTF-8", line) from None


class _Builder:
    """Builds documents from the parser's events, enforcing the limits and recording repeated keys."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, _Node] = {}
        self._duplicates: list[Problem] = []
        self._size = 0

    def documents(self) -> Iterator[YamlDocument]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors, self._duplicates = {}, []
                root = self._node(next(self._events), ())
                if root.value is not None:
                    yield YamlDocument(root, tuple(self._duplicates))

    def _node(self, event: Any, path: KeyPath) -> _Node:
        line, before = event.start_mark.line + 1, self._size
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise YamlError("this alias has no finished anchor above it. Quote text that starts with *", line)
            node = self._anchors[event.anchor]
            self._count(node.size, len(path) + node.height, line)
            return node
        if event.tag and event.tag.removeprefix(_STANDARD_TAG) not in ("str", "int", "float", "bool", "map", "seq"):
            raise YamlError("YAML tags are not supported. Quote text that starts with !", line)
        node = _Node(None, line)
        self._count(1 + len(getattr(event, "value", "")) // _CHARACTERS_PER_VALUE, len(path), line)
        if isinstance(event, yaml.ScalarEvent):
            is_text = event.tag == f"{_STANDARD_TAG}str" if event.tag else event.style
            node.value = event.value if is_text else read_unquoted(event.value)
            node.is_block_text = event.style == "|" and isinstance(node.value, str)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = [self._node(item, (*path, index)) for index, item in enumerate(self._until_end())]
            node.children = {index: (item.line, item) for index, item in enumerate(items)}
            node.value = [item.value for item in items]
        else:
            node.children = self._entries(path)
            node.value = {key: child.value for key, (_, child) in node.children.items()}
        node.size = self._size - before
        node.height = max((child.height + 1 for _, child in node.children.values()), default=0)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _entries(self, path: KeyPath) -> dict[str | int, tuple[int, _Node]]:
        own: dict[str | int, tuple[int, _Node]] = {}
        merged: dict[str | int, tuple[int, _Node]] = {}
        for event in self._until_end():
            name = self._node(event, (*path, ""))
            if isinstance(name.value, dict | list):
                raise YamlError("a key must be text. Quote {{...}}, or render the template first", name.line)
            key = str(getattr(event, "value", name.value))
            child = self._node(next(self._events), (*path, key))
            if key == "<<" and not getattr(event, "style", None):
                sources = [item for _, item in child.children.values()] if isinstance(child.value, list) else [child]
                if not all(isinstance(source.value, dict) for source in sources):
                    raise YamlError("<< takes a mapping or a list of mappings", name.line)
                for source in sources:
                    merged |= {key: entry for key, entry in source.children.items() if key not in merged}
                continue
            if key in own:
                self._duplicates.append(Problem((*path, key), "this key is set twice. Keep one"))
            own[key] = (name.line, child)
        return merged | own

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _count(self, size: int, depth: int, line: int) -> None:
        self._size += size
        if depth > MAX_DEPTH:
            raise YamlError(TOO_DEEP, line)
        if self._size > MAX_VALUES:
            raise YamlError(TOO_MANY, line)


def _number(text: str) -> int | float | None:
    if text[0] not in "+-.0123456789":
        return None
    for pattern, base in _INTEGERS:
        if re.fullmatch(pattern, text):
            return int(text, base)
    if re.fullmatch(_NOT_FINITE, text):
        return float(text.replace(".", ""))
    return float(text) if re.fullmatch(_FLOAT, text) else None
