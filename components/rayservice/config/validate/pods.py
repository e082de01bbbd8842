"""Pod settings that Kubernetes would refuse, or that would defeat the gate or the drain."""

from collections.abc import Iterator

from rayservice.model.errors import KeyPath, Problem, warning
from rayservice.model.fields import Document, check_bytes
from rayservice.model.groups import RAY_CONTAINER
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.scaler import scaler_pod
from rayservice.model.spec import PodSettings
from rayservice.model.units import format_duration, parse_quantity
from rayservice.model.unknown import UNKNOWN

from .places import SCALER, all_settings, containers_in, settings_of

_OUR_VOLUMES = "rayservice-"
_IN_BYTES = ("memory", "ephemeral-storage")
_NODES_JOB = (
    "Ray's container must run the agent that starts and drains Ray. "
    "Put flags in rayStartParams, and other steps in the image or an init container"
)
_SCALERS_JOB = "this container must run the autoscaler. Remove this, and put other steps in an init container"
_OUR_VARIABLES = {
    "RAY_AUTH_MODE": "Use auth.enabled",
    "RAY_AUTH_TOKEN": "Use auth.secretName",
}


def pod_problems(service: ResolvedSpec, is_partial: bool) -> Iterator[Problem]:
    for path, settings in all_settings(service.spec):
        yield from (problem.under(path) for problem in _as_written(service, settings))
    for group in service.groups:
        templates = [(path, settings.template) for path, settings in settings_of(service.spec, group)]
        yield from _merged_pod(group.pod(), templates, is_partial)
    if service.has_scaler and _has_ray(service.groups[0].pod()):
        template = service.spec.autoscaler.template
        yield from (problem.under(SCALER) for problem in (*_template(template, _SCALERS_JOB), *_of_scaler(template)))
        yield from _merged_pod(scaler_pod(service), [(SCALER, template)], is_partial)


def _has_ray(pod: Document) -> bool:
    return any(item.get("name") == RAY_CONTAINER for item in (pod.get("spec") or {}).get("containers") or [])


def _merged_pod(pod: Document, templates: list[tuple[KeyPath, Document]], is_partial: bool) -> Iterator[Problem]:
    """Checks a merged pod. `templates` are those that it was merged from, the most specific first."""
    if not _has_ray(pod):
        yield Problem((*templates[0][0], "template"), "expected a pod template that keeps the container named ray")
    elif not is_partial and not _has_unknown_names(pod):
        for _, container in containers_in(pod):
            place = _place(templates, container)
            yield from (problem.under(place) for problem in _as_merged(container, pod))


def _of_scaler(template: Document) -> Iterator[Problem]:
    spec = template.get("spec") or {}
    for key in ("serviceAccountName", "serviceAccount", "automountServiceAccountToken"):
        if spec.get(key, True) is not True:
            message = "the autoscaler needs the token of its own ServiceAccount, which is made for it. Remove this"
            yield Problem(("template", "spec", key), message)


def _has_unknown_names(pod: Document) -> bool:
    containers = [container for _, container in containers_in(pod)]
    mounts = [mount for container in containers for mount in container.get("volumeMounts", [])]
    return any(item.get("name") == UNKNOWN for item in (*containers, *mounts, *pod["spec"].get("volumes", [])))


def _as_written(service: ResolvedSpec, settings: PodSettings) -> Iterator[Problem]:
    for name in sorted(_OUR_VARIABLES.keys() & settings.env.keys()):
        yield Problem(("env", name), f"this variable is set for you. {_OUR_VARIABLES[name]}")
    grace = (settings.template.get("spec") or {}).get("terminationGracePeriodSeconds")
    if grace is not None and grace < (drain := service.spec.rollout.drain_timeout):
        message = f"an evicted pod is killed before its drain of up to {format_duration(drain)} ends. Remove it"
        yield warning(("template", "spec", "terminationGracePeriodSeconds"), message, grace)
    yield from _template(settings.template, _NODES_JOB)


def _template(template: Document, job: str) -> Iterator[Problem]:
    spec = template.get("spec") or {}
    if spec.get("restartPolicy") not in (None, "Always"):
        yield Problem(("template", "spec", "restartPolicy"), "a Deployment's pods always restart. Remove it")
    if spec.get("activeDeadlineSeconds"):
        yield Problem(("template", "spec", "activeDeadlineSeconds"), "a Deployment's pods cannot have it. Remove it")
    yield from _repeated([(("template", *path), item) for path, item in containers_in(template)])
    yield from _repeated(
        [(("template", "spec", "volumes", i), item) for i, item in enumerate(spec.get("volumes") or [])]
    )
    for path, container in containers_in(template):
        yield from (problem.under(("template", *path)) for problem in _container(container, job))


def _repeated(items: list[tuple[KeyPath, Document]]) -> Iterator[Problem]:
    seen = set()
    for path, item in items:
        if item.get("name") not in (None, UNKNOWN) and item["name"] in seen:
            yield Problem((*path, "name"), "this name is used twice in the pod. Give each its own", item["name"])
        seen.add(item.get("name"))


def _container(container: Document, job: str) -> Iterator[Problem]:
    for kind, name, amount in _amounts(container):
        if name in _IN_BYTES and parse_quantity(amount):
            try:
                check_bytes(amount)
            except ValueError as error:
                yield Problem(("resources", kind, name), str(error), amount)
        elif "/" in name and parse_quantity(amount) % 1:
            yield Problem(("resources", kind, name), "expected a whole number. Share a device with num_gpus", amount)
        elif "/" not in name and name not in ("cpu", *_IN_BYTES) and not name.startswith("hugepages-"):
            message = "expected cpu, memory, ephemeral-storage, or a name with a domain such as nvidia.com/gpu"
            yield Problem(("resources", kind, name), message)
    if container.get("name") != RAY_CONTAINER:
        return
    for key in ("command", "args"):
        if container.get(key):
            yield Problem((key,), job)
    for index, variable in enumerate(container.get("env") or []):
        if fix := _OUR_VARIABLES.get(variable.get("name"), ""):
            yield Problem(("env", index), f"this variable is set for you. {fix}")
    if stops_ray(container):
        yield warning(("lifecycle", "preStop"), "`ray stop` ends Ray before the pod has drained. Remove the hook")


def stops_ray(container: Document) -> bool:
    hook = ((container.get("lifecycle") or {}).get("preStop") or {}).get("exec") or {}
    return "ray stop" in " ".join(hook.get("command") or [])


def _amounts(container: Document) -> Iterator[tuple[str, str, str]]:
    for kind in ("requests", "limits"):
        for name, amount in ((container.get("resources") or {}).get(kind) or {}).items():
            if amount is not None and name != "$patch":
                yield kind, name, amount


def _as_merged(container: Document, pod: Document) -> Iterator[Problem]:
    if container.get("name") and not container.get("image"):
        yield Problem(("image",), f"is required in a container of your own. Ray's container is named {RAY_CONTAINER}")
    limits = {name: amount for kind, name, amount in _amounts(container) if kind == "limits"}
    for kind, name, amount in _amounts(container):
        if kind == "requests" and name in limits and parse_quantity(amount) > parse_quantity(limits[name]):
            message = f"the request of {amount} is above the limit of {limits[name]}. Raise the limit"
            yield Problem(("resources", "limits", name), message)
        elif kind == "requests" and name not in limits and "/" in name:
            yield Problem(("resources", "requests", name), "Kubernetes needs the same amount in limits. Add it there")
    volumes = {volume.get("name") for volume in pod["spec"].get("volumes", [])}
    for mount in container.get("volumeMounts", []):
        if (name := mount.get("name", "")) not in volumes and not name.startswith(_OUR_VOLUMES):
            yield Problem(("volumeMounts",), "the pod has no volume of this name. Add it to the volumes", name)


def _place(templates: list[tuple[KeyPath, Document]], container: Document) -> KeyPath:
    places = (
        (*path, "template", *inner)
        for path, template in templates
        for inner, written in containers_in(template)
        if written.get("name") == container.get("name")
    )
    return next(places, templates[0][0])
