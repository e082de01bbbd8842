"""Who can reach a service, and what its pods can reach. No message here holds a variable's value."""

import re
from collections.abc import Iterator

from rayservice.model.ingress import has_certificate, hosts_of
from rayservice.model.secrets import HIDDEN
from rayservice.model.serve import application_name
from rayservice.model.unknown import UNKNOWN

from .rule import Rule, Settings, Subject, names, switch

_SECRET_NAME = re.compile(r"(?i)(?:TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(?:API|ACCESS|PRIVATE|SECRET)_?KEY)$")
_SECRET_TEXT = re.compile(r"://[^/\s:@]*:[^/\s@$]+@|PRIVATE KEY-----|^(?:hf_|sk-|ghp_)[-\w]{20,}$")
# A switch, a file's path, or a reference to another variable.
_HARMLESS = re.compile(r"(?i)|true|false|0|1|(?:/[-.\w]+)+|\$[({]\w+[)}]")


def _encrypted(subject: Subject, settings: Settings) -> Iterator[str]:
    spec = subject.service.spec
    for place, ingress in (("ingress", spec.ingress), ("dashboard.ingress", spec.dashboard.ingress)):
        if not ingress or any(ingress.annotations.get(key) for key in settings["certificateAnnotations"]):
            continue
        hosts = hosts_of(ingress)
        bare = [host for host in hosts if not has_certificate(ingress, host)]
        if bare:  # A host may be a secret, so none is named.
            yield f"{place} has no certificate" + (f" for {len(bare)} of its hosts" if bare != hosts else "")
    if spec.route and not spec.route.https:
        yield "route does not say that its listener has a certificate"
    elif spec.route and not spec.route.listener:
        yield "route names no listener, so it also attaches to those without TLS"


def _closed(subject: Subject, settings: Settings) -> Iterator[str]:
    if not subject.service.has_auth:
        yield subject.service.why_no_auth
    if subject.service.spec.dashboard.ingress and not settings["allowIngress"]:
        yield "dashboard.ingress exposes the dashboard"


def _plain_variables(subject: Subject) -> Iterator[tuple[str, str, str]]:
    service = subject.service
    for (place, _), group in zip(subject.pods(), service.groups, strict=False):
        for name, value in group.env.items():
            if not value.secret:
                yield "env" if service.spec.env.get(name) == value else f"{place}.env", name, value.value or ""
    for place, container in subject.containers():
        yield from ((place, entry["name"], entry.get("value", "")) for entry in container.get("env", []))
    for application in service.spec.serve["applications"]:
        for owner in (application, *(item.get("ray_actor_options", {}) for item in application.get("deployments", []))):
            for name, text in owner.get("runtime_env", {}).get("env_vars", {}).items():
                yield f"env_vars of application {application_name(application)}", name, text
    redis = service.spec.fault_tolerance and service.spec.fault_tolerance.redis
    if redis and redis.password and not redis.password.secret:
        yield "faultTolerance.redis", "password", redis.password.value or ""


def _no_plain_secrets(subject: Subject, settings: Settings) -> Iterator[str]:
    for place, name, text in _plain_variables(subject):
        if name in settings["allow"] or text in (HIDDEN, UNKNOWN) or _HARMLESS.fullmatch(text):
            continue
        if _SECRET_NAME.search(name) or _SECRET_TEXT.search(text):
            yield f"{place}: {name} looks like a secret, and is plain text"


def _unprivileged(subject: Subject, settings: Settings) -> Iterator[str]:
    if (cache := subject.service.spec.cache) and cache.host_path:
        yield "cache mounts a hostPath"
    for place, pod in subject.pods():
        yield from (f"{place} sets {key}" for key in ("hostNetwork", "hostPID", "hostIPC") if pod.get(key))
        yield from (f"{place} mounts a hostPath" for volume in pod.get("volumes", []) if "hostPath" in volume)
    for place, owner in (*subject.pods(), *subject.containers()):
        context = owner.get("securityContext", {})
        yield from (f"{place} sets {key}" for key in ("privileged", "allowPrivilegeEscalation") if context.get(key))
        if context.get("runAsUser") == 0:
            yield f"{place} runs as root"
        for capability in context.get("capabilities", {}).get("add", []):
            if capability not in settings["allowedCapabilities"]:
                yield f"{place} adds the capability {capability}"


RULES = (
    Rule(
        "ingress-tls",
        "Without TLS, requests and their credentials cross the network in the clear.",
        "Set tlsSecret or spec.tls on the Ingress, or your cloud's certificate annotation. "
        "On a route, name an HTTPS listener and set https: true.",
        "high",
        _encrypted,
        {
            "certificateAnnotations": names(
                "More annotations that name a certificate, beside AWS's, Google's and Azure's."
            )
        },
    ),
    Rule(
        "closed-dashboard",
        "Whoever reaches an open Ray dashboard can run any code in the cluster.",
        "Use Ray 2.52 or later, leave auth on, and reach the dashboard with `rayservice dashboard`.",
        "critical",
        _closed,
        {"allowIngress": switch("Allow an Ingress for a dashboard that has auth.")},
    ),
    Rule(
        "no-plain-secrets",
        "A plain variable shows in version control, in Pulumi's state and in every pod's spec.",
        "Use `pulumi config set --secret`, or valueFrom with a secretKeyRef.",
        "critical",
        _no_plain_secrets,
        {"allow": names("Variables that only look like secrets.")},
    ),
    Rule(
        "no-privileged-pods",
        "Code that breaks out of a privileged pod has the node, and every other pod on it.",
        "Remove the setting from the template.",
        "critical",
        _unprivileged,
        {"allowedCapabilities": names("Capabilities that a container may add.")},
    ),
)
