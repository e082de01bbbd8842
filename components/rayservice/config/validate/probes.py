"""Probes of Ray's own ports that can never pass. The kubelet would kill the pod after the update has succeeded."""

import re
from collections.abc import Iterator

from rayservice.model.errors import KeyPath, Problem, warning
from rayservice.model.fields import Document
from rayservice.model.groups import RAY_CONTAINER, Group
from rayservice.model.ports import DASHBOARD_PORT_NAME, HEAD_PORTS, NODE_PORTS
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.unknown import UNKNOWN
from rayservice.model.versions import version_in_tag
from rayservice.pod.versions import TOKEN_AUTH, parse_version

from .places import containers_in, settings_of

_PROBES = ("startupProbe", "livenessProbe", "readinessProbe")
_DASHBOARD, _AGENT = "dashboard-port", "dashboard-agent-listen-port"
_HEALTH_PATHS = {_DASHBOARD: "/api/gcs_healthz", _AGENT: "/api/local_raylet_healthz"}
_NEEDS_NO_TOKEN = re.compile(r"/?|/favicon\.ico|/static/.*|/api/authentication_mode|.*healthz")
_LOCAL_URL = re.compile(r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]):([0-9]{1,5})(/[-\w./]*)?")
_SENDS_TOKEN = re.compile(r"authorization", re.IGNORECASE)
_FAILS_ON_401 = re.compile(r"wget|grep|urlopen|--fail|\s-[A-Za-z]*f")  # A bare curl succeeds.
_NEXT_PIPELINE = re.compile(r"&&|;|\n")
_GOES_ON = re.compile(r"\|\|(?!\s*(?:exit [1-9]|false))|401")
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def probe_problems(service: ResolvedSpec) -> Iterator[Problem]:
    for group in service.groups:
        for _, container in containers_in(group.pod()):
            for kind in (kind for kind in _PROBES if kind in container):
                yield from _problems(service, group, container, kind)


def _problems(service: ResolvedSpec, group: Group, container: Document, kind: str) -> Iterator[Problem]:
    probe, ports = container[kind], _ports(group)
    dialled = probe.get("httpGet") or probe.get("tcpSocket") or {}
    if dialled and not dialled.get("host"):
        named = {port.get("name"): port.get("containerPort") for port in container.get("ports", [])}
        if container.get("name") == RAY_CONTAINER:
            named.setdefault(DASHBOARD_PORT_NAME, ports[_DASHBOARD])
        if named.get(dialled.get("port"), dialled.get("port")) == ports[_DASHBOARD]:
            if unreachable := _why_unreachable(service, group, container):
                yield Problem(_place(service, group, container, kind), unreachable)
                return
            dialled = {**dialled, "port": ports[_DASHBOARD]}
    for port, path in _requests_without_token(probe, dialled) if _may_have_auth(service, group) else ():
        for flag in (_DASHBOARD, _AGENT) if group.is_head else (_AGENT,):
            if port == ports[flag] and path != UNKNOWN and not _NEEDS_NO_TOKEN.fullmatch(path):
                fix = f"Probe {_HEALTH_PATHS[flag]}, which needs none, or remove the probe"
                shown = "this path" if any(path in text for text in service.secret_texts) else path
                refusal = f"401 to {shown} on port {port} without its token"
                place = _place(service, group, container, kind)
                if service.ray < TOKEN_AUTH and not version_in_tag(group.image):
                    yield warning(place, f"if the image's Ray is newer than rayVersion, it may answer {refusal}. {fix}")
                else:
                    yield Problem(place, f"Ray answers {refusal}, so this can never pass. {fix}")


def _why_unreachable(service: ResolvedSpec, group: Group, container: Document) -> str | None:
    if not group.is_head:
        is_rays = container.get("name") == RAY_CONTAINER
        return "a worker has no dashboard, so this can never pass. Move it to the head's template" if is_rays else None
    if group.ray_start_params.get("dashboard-host", None if _may_have_auth(service, group) else "::1") in _LOOPBACK:
        fix = "Use an exec probe of localhost, or set the head's rayStartParams.dashboard-host to 0.0.0.0"
        return f"the dashboard listens on loopback only, which the kubelet cannot reach. {fix}"
    return None


def _requests_without_token(probe: Document, dialled: Document) -> Iterator[tuple[object, str]]:
    """Yields the port and path of each request to the pod itself whose 401 would fail the probe."""
    headers = " ".join(header.get("name", "") for header in dialled.get("httpHeaders", []))
    if "httpGet" in probe and not dialled.get("host") and not _SENDS_TOKEN.search(headers):
        yield dialled.get("port"), dialled.get("path", "/").partition("?")[0]
    command = " ".join(probe.get("exec", {}).get("command", []))
    if not _SENDS_TOKEN.search(command) and not _GOES_ON.search(command):
        for pipeline in filter(_FAILS_ON_401.search, _NEXT_PIPELINE.split(command)):
            yield from ((int(port), path) for port, path in _LOCAL_URL.findall(pipeline))


def _may_have_auth(service: ResolvedSpec, group: Group) -> bool:
    """The pod's real Ray decides, and `rayVersion` may be stale."""
    tagged = version_in_tag(group.image)
    return service.wants_auth and not (tagged and parse_version(tagged) < TOKEN_AUTH)


def _ports(group: Group) -> dict[str, int]:
    defaults = {**HEAD_PORTS, **NODE_PORTS}
    return {flag: int(group.ray_start_params.get(flag, defaults[flag])) for flag in _HEALTH_PATHS}


def _place(service: ResolvedSpec, group: Group, container: Document, kind: str) -> KeyPath:
    return next(
        (*path, "template", *inner, kind)
        for path, settings in settings_of(service.spec, group)
        for inner, written in containers_in(settings.template)
        if written.get("name") == container.get("name") and written.get(kind) is not None
    )
