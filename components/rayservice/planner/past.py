"""Finds the configs that a service ran before: a generation's, to compare with, and a revision's, to run again."""

import base64
from contextlib import suppress
from dataclasses import dataclass, field, replace

from rayservice.clients.kube.archive import Archive
from rayservice.clients.kube.client import KubeClient
from rayservice.config.code import code_in
from rayservice.config.revisions import lacks_files, resolved_config, restored
from rayservice.config.stack_file import REVISIONS
from rayservice.config.standby import as_standby
from rayservice.model.errors import RayServiceError, dotted, warning
from rayservice.model.fields import Document
from rayservice.model.groups import HEAD_GROUP, ray_container
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.spec import Bounds, Value
from rayservice.model.versions import version_in_tag
from rayservice.pod import protocol
from rayservice.state import names
from rayservice.state.generation import Generation, Runtime
from rayservice.state.history import History, code_part
from rayservice.state.identity import identity_of, is_keyed


@dataclass(frozen=True)
class PastConfig:
    service: ResolvedSpec
    references: dict[str, str] = field(default_factory=dict)
    is_stored: bool = True
    """If not, it was pieced together from live objects, and what those do not show is taken from today's config."""
    is_exact: bool = True
    """It has the generation's hashes."""


def config_of(
    cluster: KubeClient, history: History, generation: str, entry: Generation, today: ResolvedSpec, key: bytes
) -> PastConfig | None:
    """Returns what a generation last passed with. Its code is fetched only if that is not today's."""
    archive = Archive(cluster)
    stored = archive.config(history.running.get(generation))
    if stored and stored.identity == entry.identity:
        is_todays = not stored.code or (today.code and today.code.digest == stored.code)
        if service := resolved_config(today.name, stored, b"" if is_todays else archive.code_of(generation) or b""):
            return PastConfig(service, stored.references)
    with suppress(ValueError, LookupError, StopIteration):  # Its objects may have been deleted or edited.
        service = _from_live_objects(cluster, generation, entry, today)
        return PastConfig(service, is_stored=False, is_exact=identity_of(service, key, {}) == entry.identity)
    return None


def pinned_config(cluster: KubeClient, today: ResolvedSpec, name: str, revision: int) -> ResolvedSpec:
    """Returns the config of a service that is pinned under this name. Raises if the revision cannot be run."""
    archive, place = Archive(cluster), (REVISIONS, name)
    history = archive.history()
    attempt = history.revisions.get(revision) if revision in history.kept else None
    stored = archive.config(attempt.config) if attempt else None
    code = archive.read(code_part(stored.code)) if stored and stored.code else b""
    past = resolved_config(today.name, stored, code) if stored and code is not None else None
    if past is None or (past.code and code_in(past.code.archive) != past.code):
        why = "its Secrets are missing or cannot be read" if attempt else not_kept(history, revision)
        raise RayServiceError(
            f"{dotted(place)}: revision {revision} of {cluster.namespace}/{cluster.service} cannot be run: {why}. "
            f"Nothing was changed. Pin another, or run today's config: pulumi config rm --path {dotted(place)}"
        )
    return _with_standby(cluster, history, restored(past, today, place), today.standby)


def earlier_revision(history: History, stable: str | None) -> int:
    """Returns the last kept revision that ran something else than the one that serves.

    After a rollback it looks before the revision that was restored, so that a second one does not undo the first.
    """
    current = history.revision_of(stable) or next(reversed(history.revisions.values()), None)
    limit = (current.restores or current.revision) if current else 0
    for revision in sorted((number for number in history.kept if number < limit), reverse=True):
        if current and history.revisions[revision].identity != current.identity:
            return revision
    kept = ", ".join(map(str, history.kept)) or "none"
    raise RayServiceError(f"There is no earlier revision to go back to. Kept: {kept}.")


def not_kept(history: History, revision: int) -> str:
    why = "rollout.history no longer keeps it" if revision in history.revisions else "the history has no such revision"
    return f"{why}. Kept: {', '.join(map(str, history.kept)) or 'none'}"


def _with_standby(
    cluster: KubeClient, history: History, main: ResolvedSpec, standby: ResolvedSpec | None
) -> ResolvedSpec:
    """The standby is not pinned. If its files are gone, it stays as it runs."""
    if standby and lacks_files(standby):
        archive, record = Archive(cluster), cluster.record()
        generation = (record and record.standby) or ""
        stored = archive.config(history.running.get(generation))
        past = stored and resolved_config(main.name, stored, archive.code_of(generation) or b"")
        if not past or (past.code and not past.code.archive):
            problem = warning(("standby",), "its code or serveFile cannot be read, so there is none for now")
            return replace(main, warnings=(*main.warnings, problem))
        standby = restored(past, standby, ("standby",))
    return replace(main, standby=standby and as_standby(standby, main))


def _from_live_objects(cluster: KubeClient, generation: str, entry: Generation, today: ResolvedSpec) -> ResolvedSpec:
    """Reads the image, the variables, the Serve config, the code and the sizes of a generation with no history."""
    head = cluster.get("Deployment", names.deployment_name(generation, HEAD_GROUP)) or {}
    ray, spec, secrets = ray_container(head["spec"]["template"]), today.spec, dict(today.secrets)
    held = {key: base64.b64decode(value) for key, value in (cluster.content("Secret", generation) or {}).items()}
    serve = Runtime.model_validate_json(held[protocol.RUNTIME]).serve or spec.serve
    if serve != spec.serve:
        secrets = {path: text for path, text in secrets.items() if path[0] != "serve"}
        if is_keyed(entry.serve_digest):  # Nothing tells which of its values are the secret ones.
            secrets["serve",] = ""
    live = {item["name"]: item for item in ray["env"]}
    env = {name: value for name, value in spec.env.items() if name in spec.head.env}
    for name in (name for name in spec.env if name not in env):
        secrets = {path: text for path, text in secrets.items() if path[:2] != ("env", name)}
        if name in live:
            env[name] = _variable(live[name], generation, held)
            secrets |= {("env", name): env[name].value or ""} if env[name].secret else {}
    workers = {
        name: group.model_copy(update={"replicas": Bounds(min=size, max=entry.max_sizes.get(name, size))})
        for name, group in spec.workers.items()
        if (size := entry.sizes.get(name)) is not None
    }
    image = spec.image if spec.head.image else ray["image"]
    return replace(
        today,
        spec=spec.model_copy(update={"image": image, "env": env, "serve": serve, "workers": workers}),
        ray_version=spec.ray_version or version_in_tag(image),
        code=code_in(Archive(cluster).code_of(generation) or b""),
        secrets=secrets,
        standby=None,
    )


def _variable(live: Document, generation: str, held: dict[str, bytes]) -> Value:
    source = live.get("valueFrom")
    if source and source.get("secretKeyRef", {}).get("name") == generation:
        return Value(value=held[source["secretKeyRef"]["key"]].decode(), secret=True)
    return Value(value_from=source) if source else Value(value=live.get("value", "").replace("$$", "$"))
