"""Turning a raw config into a ResolvedSpec, or into a list of all its errors."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rayservice.model.errors import ConfigError, KeyPath, Problem, has_errors, warning
from rayservice.model.fields import RAY_VERSION, Document, as_text, check_name
from rayservice.model.resolved import Code, ResolvedSpec
from rayservice.model.secrets import is_sensitive, redact, reveal, secret_leaves
from rayservice.model.unknown import UNKNOWN, UNKNOWN_SERVE
from rayservice.model.versions import NEWEST_KNOWN, newest_of, version_in_tag
from rayservice.pod.versions import format_version

from . import code
from .build import build_spec
from .documents import YamlDocument, YamlError, parse_document, read_text
from .kuberay import manifest_layer
from .layers import Layer, layer_of, merge_layers, written_layer
from .schema.config import ROOT, config_walk
from .standby import as_standby, standby_layers
from .validate import problems_of
from .validate.canary import traffic_problems
from .validate.serve import serve_problems

_PUBLIC_KEYS = {"name", "namespace", "labels", "serviceAccount", "scheduling"}
_MAX_CODE_WARNINGS = 10


def load_service(
    name: str, raw: Mapping[str, Any], folder: Path, prefix: KeyPath = (), *, is_pinned: bool = False
) -> ResolvedSpec:
    """Checks a config, whose secrets are wrapped in `Secret`, and reads the files that it names from `folder`.

    Raises ConfigError, with paths under `prefix`.
    """
    return load_layers(name, [written_layer(raw, prefix)], folder, is_pinned=is_pinned)


def load_layers(name: str, layers: Sequence[Layer], folder: Path, *, is_pinned: bool = False) -> ResolvedSpec:
    """Merges and checks a service's layers, given lowest first. Raises ConfigError.

    A pinned service runs a stored revision, so its `code` and `serveFile` need not be there.
    """
    own, problems = _with_manifest(name, layers, folder)
    service = _load(name, own, folder, problems, is_pinned)
    if second := standby_layers(layers, own, problems):
        standby_own, more = _with_manifest(name, second, folder) if second[-1].data.get("manifest") else (second, [])
        problems += more
        standby = _load(name, standby_own, folder, problems, is_pinned)
        service = replace(service, standby=as_standby(standby, service))
    problems += (layer_of(problem.path, own).place(problem) for problem in traffic_problems(service))
    if has_errors(problems):
        raise ConfigError(problems)
    return replace(service, warnings=tuple(dict.fromkeys(problems)))


def _with_manifest(name: str, layers: Sequence[Layer], folder: Path) -> tuple[Sequence[Layer], list[Problem]]:
    """Inserts the converted manifest just below the last layer, which names it."""
    if layers[-1].data.get("manifest") is not None:
        converted, problems = manifest_layer(name, layers[-1], folder)
        return [*layers[:-1], converted, layers[-1]], problems
    if merge_layers(layers).get("manifest") is not None:
        return layers, [layers[0].place(Problem(("manifest",), "a manifest is one service. Move it to that service"))]
    return layers, []


def _load(name: str, layers: Sequence[Layer], folder: Path, problems: list[Problem], is_pinned: bool) -> ResolvedSpec:
    loader = _Loader(layers, folder, asks_git=code.ON_WINDOWS, needs_files=not is_pinned)
    service = loader.load(name)
    problems += loader.problems()
    if any(layer.earlier for layer in layers) or (service.code and code.ON_WINDOWS):
        earlier = [replace(layer, data=layer.earlier or layer.data) for layer in layers]
        return replace(service, earlier=_Loader(earlier, folder, asks_git=False).load(name))
    return service


class _Loader:
    """Loads one merged config. It drops each invalid value and continues, so that all errors are reported at once."""

    def __init__(self, layers: Sequence[Layer], folder: Path, asks_git: bool, needs_files: bool = True) -> None:
        config = {key: value for key, value in merge_layers(layers).items() if key not in ("manifest", "standby")}
        self._layers, self._folder, self._asks_git, self._needs_files = layers, folder, asks_git, needs_files
        self._secrets = {path: str(as_text(value)) for path, value in secret_leaves(config)}
        self._data: Document = {key: value for key, value in reveal(config).items() if value is not None}
        self._found = list(_secrets_in_names(self._secrets))
        self._serve_file: tuple[str, YamlDocument] | None = None

    def load(self, name: str) -> ResolvedSpec:
        data, found = self._data, self._found
        if "name" not in data:
            try:
                check_name(name)
            except ValueError as error:
                found.append(Problem((), f"{error}. Rename the service, or set name", name))
        data["serve"] = self._serve()
        version, image = self._ray_version(), str(data.get("image"))
        allowed = data["allowKeys"] if isinstance(data.get("allowKeys"), list) else []
        walk = config_walk(newest_of(version, image), allowed)
        data = walk.conform(data, ROOT)
        found += walk.problems
        if not data.get("serve") or (walk.unknown_paths and not data["serve"].get("applications")):
            data["serve"] = UNKNOWN_SERVE
        found += (problem.under(("serve",)) for problem in serve_problems(data["serve"]))
        spec, errors, is_partial = build_spec(data, self._secrets)
        found += (
            item for item in errors if not any(unknown[: len(item.path)] == item.path for unknown in walk.unknown_paths)
        )
        service = ResolvedSpec(spec.name or name, spec, version, self._code(), self._secrets)
        found += list(problems_of(service, tuple(found), bool(walk.unknown_paths) or is_partial))
        return service

    def problems(self) -> Iterator[Problem]:
        for problem in self._found:
            path = problem.path
            if any(path[: len(secret)] == secret[: len(path)] for secret in self._secrets if path):
                problem = replace(problem, got=None)
            elif isinstance(problem.got, str):
                problem = replace(problem, got=redact(problem.got, self._secrets.values()))
            problem = replace(problem, message=redact(problem.message, self._secrets.values())).with_value_shown()
            if self._serve_file and path[:1] == ("serve",):
                file, document = self._serve_file
                problem = replace(problem, path=("serveFile", *path[1:]), where=f"{file}:{document.line_of(path[1:])}")
            yield layer_of(problem.path, self._layers).place(problem)

    def _serve(self) -> Any:
        file, given = self._data.pop("serveFile", None), self._data.get("serve")
        if file is not None and given is not None:
            self._found.append(Problem(("serveFile",), "serve is set too. Keep one of the two"))
        elif file is None and given is None:
            self._found.append(Problem(("serve",), "is required: Serve's config, or serveFile with its path"))
        elif UNKNOWN not in (file, given):
            if file is None and not isinstance(given, str):
                return given
            return self._parse_serve(str(given)) if file is None else self._read_serve(str(file))
        return UNKNOWN_SERVE

    def _read_serve(self, file: str) -> Any:
        try:
            document = parse_document(read_text(self._folder / file))
        except YamlError as error:
            if self._needs_files:
                self._found.append(Problem(("serveFile",), str(error), file))
            return UNKNOWN_SERVE
        self._serve_file = (file, document)
        return self._serve_in(document)

    def _parse_serve(self, text: str) -> Any:
        try:
            config = self._serve_in(parse_document(text))
        except YamlError as error:
            self._found.append(Problem(("serve",), f"in this text, {error}"))
            return UNKNOWN_SERVE
        if ("serve",) in self._secrets:  # A traceback quotes a value of it, not the whole text.
            leaves = secret_leaves(config, ("serve",), secret=True)
            self._secrets |= {path: leaf for path, leaf in leaves if isinstance(leaf, str) and is_sensitive(path)}
        return config

    def _serve_in(self, document: YamlDocument) -> Any:
        self._found += (problem.under(("serve",)) for problem in document.duplicates)
        if isinstance(document.data, dict):
            return document.data
        self._found.append(Problem(("serve",), "expected Serve's config, with applications. A path goes in serveFile"))
        return UNKNOWN_SERVE

    def _ray_version(self) -> str | None:
        given, image = self._data.get("rayVersion"), self._data.get("image")
        if isinstance(given, str) and re.fullmatch(RAY_VERSION, given):
            return given
        if given is None and isinstance(image, str) and UNKNOWN not in image:
            return version_in_tag(image)
        # It is invalid, or a preview does not know it. The newest has every feature, so nothing more is refused.
        return f"{format_version(NEWEST_KNOWN)}.0"

    def _code(self) -> Code | None:
        path = as_text(self._data.get("code"))
        if not isinstance(path, str) or path == UNKNOWN:
            return None
        remarks: list[str] = []
        try:
            return code.read_code(self._folder / path, remarks.append, self._asks_git)
        except (ValueError, OSError) as error:
            if self._needs_files:
                self._found.append(Problem(("code",), str(error), path))
            return None
        finally:
            if more := remarks[_MAX_CODE_WARNINGS:]:
                remarks[_MAX_CODE_WARNINGS:] = [f"{len(more):,} more links or files are like those above"]
            self._found += (warning(("code",), text) for text in remarks)


def _secrets_in_names(secrets: Mapping[KeyPath, str]) -> Iterator[Problem]:
    for path in secrets:
        is_label = path[0] != "serve" and path[-2:-1] == ("labels",)
        if path[0] in _PUBLIC_KEYS or path[:2] == ("service", "name") or is_label:
            yield Problem(path, "a secret cannot be a name or a label, which Kubernetes shows to all. Use plain text")
