"""How the code in `rayservice.pod` reaches a pod: as a zip file in a ConfigMap, from which Python imports directly."""

import base64
import io
import zipfile
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable

from rayservice.model.fields import Document
from rayservice.pod import protocol
from rayservice.state import names

_NOT_COPIED = ("kubectl.kubernetes.io/", "pulumi.com/")  # The last applied configuration holds a Secret's data.

# Ray starts its workers with bash, so every image has it; with -p it reads no startup file. If `ray` is a wrapper, this
# takes the Python beside it or on the PATH. It holds no `$(`, which Kubernetes would try to expand.
_AS_RAY = """\
ray=`type -P ray` && read -r line <"$ray"
[[ $line == '#!'*python* ]] && exec ${line:2} "$@"
exec "`PATH=${ray%/*}:$PATH type -P python || PATH=${ray%/*}:$PATH type -P python3 || echo python3`" "$@"
"""


def config_map(secret: Document) -> Document:
    """Returns the ConfigMap of the generation that has this live Secret, which owns it.

    It gets the Secret's labels and annotations, since an admission rule may ask those of every object.
    """
    owner = secret["metadata"]
    annotations = {key: text for key, text in owner.get("annotations", {}).items() if not key.startswith(_NOT_COPIED)}
    metadata = {
        "name": names.library_name(owner["name"]),
        "labels": owner["labels"],
        "annotations": annotations,
        "ownerReferences": [{"apiVersion": "v1", "kind": "Secret", "name": owner["name"], "uid": owner["uid"]}],
    }
    archive = {protocol.LIBRARY_ARCHIVE: base64.b64encode(zipped(pod_sources())).decode()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": True, "binaryData": archive}


def volume(generation: str) -> Document:
    return {"name": "rayservice-lib", "configMap": {"name": names.library_name(generation)}}


def command(module: str, *flags: str) -> list[str]:
    """Returns the container command that calls a module's `main`. The flags are Python's."""
    set_path = f"import sys; sys.path.insert(0, {protocol.LIBRARY_PATH!r})"
    return python(*flags, "-c", f"{set_path}; from {protocol.PACKAGE}.{module} import main; main()")


def python(*arguments: str) -> list[str]:
    """Returns a command that runs the interpreter of the image's `ray` command."""
    return ["bash", "-pc", _AS_RAY, "rayservice", *arguments]


@cache
def pod_sources() -> dict[str, str]:
    """By their paths in the zip file."""
    return dict(sources_in(resources.files("rayservice.pod"), f"{protocol.PACKAGE}/"))


def zipped(files: Mapping[str, str]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, text in sorted(files.items()):
            archive.writestr(path, text)
    return packed.getvalue()


def sources_in(folder: Traversable, prefix: str) -> Iterator[tuple[str, str]]:
    """Yields the path and the text of each Python file."""
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from sources_in(entry, f"{prefix}{entry.name}/")
        elif entry.name.endswith(".py"):
            yield prefix + entry.name, entry.read_text("utf-8")
