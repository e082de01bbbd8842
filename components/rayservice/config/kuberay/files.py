"""Finding the RayServices in a file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rayservice.config.documents import YamlDocument
from rayservice.model.errors import KeyPath, Problem, warning
from rayservice.model.fields import Document

KIND = "RayService"


@dataclass(frozen=True)
class Manifest:
    data: Document
    file: str = ""
    document: YamlDocument | None = None
    start: KeyPath = ()
    """Where it lies in the document, which may be a list of objects."""

    @property
    def name(self) -> str:
        metadata = self.data.get("metadata")
        return str(metadata.get("name", "")) if isinstance(metadata, dict) else ""

    def locate(self, problem: Problem) -> Problem:
        if self.document is None:
            return problem
        return replace(problem, where=f"{self.file}:{self.document.line_of((*self.start, *problem.path))}")


def manifests_in(documents: Sequence[YamlDocument], file: str) -> tuple[list[Manifest], list[Problem]]:
    manifests: list[Manifest] = []
    problems: list[Problem] = []
    for document in documents:
        problems += map(Manifest({}, file, document).locate, document.duplicates)
        for start, data in _objects(document.data):
            found = Manifest(data if isinstance(data, dict) else {}, file, document, start)
            kind = found.data.get("kind")
            if kind == KIND:
                manifests.append(found)
            elif isinstance(kind, str):
                message = f"{kind} {found.name} is not a RayService, and is not deployed. Apply it by itself"
                problems.append(found.locate(warning((), message)))
            else:
                problems.append(found.locate(Problem((), "expected a Kubernetes object, with apiVersion and kind")))
    if not manifests:
        problems.append(Problem((), f"found no object with kind: {KIND}", where=file))
    return manifests, problems


def _objects(data: Any) -> Iterator[tuple[KeyPath, Any]]:
    """Yields a document's objects with their paths, unwrapping the List that `kubectl get` prints."""
    if isinstance(data, dict) and str(data.get("kind")).endswith("List") and isinstance(data.get("items"), list):
        yield from ((("items", index), item) for index, item in enumerate(data["items"]))
    else:
        yield (), data
