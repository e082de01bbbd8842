"""How the code in `rayservice.pod` reaches a pod: a ConfigMap, and a volume that restores its folders."""

from collections.abc import Iterator
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable

from rayservice.model.fields import Document
from rayservice.pod import protocol

MOUNT_PATH = f"{protocol.LIBRARY_FOLDER}/{protocol.PACKAGE}"

# Ray starts its workers with bash, so every image has it; with -p it reads no startup file. If `ray` is a wrapper, this
# takes the Python beside it or on the PATH. It holds no `$(`, which Kubernetes would try to expand.
_AS_RAY = """\
ray=`type -P ray` && read -r line <"$ray"
[[ $line == '#!'*python* ]] && exec ${line:2} "$@"
exec "`PATH=${ray%/*}:$PATH type -P python || PATH=${ray%/*}:$PATH type -P python3 || echo python3`" "$@"
"""


def pod_sources() -> dict[str, str]:
    """Returns the ConfigMap's data."""
    return {_key(path): text for path, text in _files().items()}


def volume(generation: str) -> Document:
    items = [{"key": _key(path), "path": path} for path in _files()]
    return {"name": "rayservice-lib", "configMap": {"name": generation, "items": items}}


def command(module: str) -> list[str]:
    """Returns the container command that calls a module's `main`."""
    set_path = f"import sys; sys.path.insert(0, {protocol.LIBRARY_FOLDER!r})"
    return python("-c", f"{set_path}; from {protocol.PACKAGE}.{module} import main; main()")


def python(*arguments: str) -> list[str]:
    """Returns a command that runs the interpreter of the image's `ray` command."""
    return ["bash", "-pc", _AS_RAY, "rayservice", *arguments]


def _key(path: str) -> str:
    """A key cannot hold a slash. The prefix is for `__init__.py`: Pulumi takes a leading `__` for an internal key."""
    return f"pod/{path}".replace("/", ".")


@cache
def _files() -> dict[str, str]:
    return dict(sorted(sources_in(resources.files("rayservice.pod"), "")))


def sources_in(folder: Traversable, prefix: str) -> Iterator[tuple[str, str]]:
    """Yields the path and the text of each Python file."""
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from sources_in(entry, f"{prefix}{entry.name}/")
        elif entry.name.endswith(".py"):
            yield prefix + entry.name, entry.read_text("utf-8")
