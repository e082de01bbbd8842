"""Ports and Services that would not get requests to Serve."""

from collections.abc import Iterator

from rayservice.model.errors import Problem, warning
from rayservice.model.groups import RAY_CONTAINER, Group
from rayservice.model.ports import GRPC_PORT_NAME, HEAD_PORTS, NODE_PORTS, SERVE_PORT_NAME
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.serve import deployments, grpc_port, http_port
from rayservice.model.unknown import UNKNOWN
from rayservice.pod.protocol import AGENT_PORT, METRICS_PORT
from rayservice.state.names import (
    GENERATION_LABEL,
    OVERLAP_LABEL,
    ROLE_LABEL,
    SERVICE_LABEL,
    head_service_name,
    standby_service_name,
)

from .places import all_settings, containers_in

_MESH_LABEL = "istio.io/dataplane-mode"


def routing_problems(service: ResolvedSpec) -> Iterator[Problem]:
    spec = service.spec
    http, grpc = http_port(spec.serve), grpc_port(spec.serve)
    if service.serve_service_name == head_service_name(service.name):
        yield Problem(("service", "name"), "this is the name of the head's Service. Choose another")
    if service.serve_service_name == standby_service_name(service.name):
        yield Problem(("service", "name"), "this is the name of a standby's Service. Choose another")
    if "selector" in spec.service.spec:
        yield Problem(("service", "spec", "selector"), "each update sets the selector. Remove it")
    taken = {port: user for group in service.groups for port, user in _ports_of(group).items()}
    for section, port in (("http_options", http), ("grpc_options", grpc)):
        if port in taken:
            yield Problem(("serve", section, "port"), f"{taken[port]} has this port. Choose another", port)
        elif port:
            taken[port] = f"Serve's {section}"
    disagrees = f"Serve listens on {http}. Make this and http_options.port agree"
    listed = spec.service.spec.get("ports")
    if listed and not any(entry.get("name") in (SERVE_PORT_NAME, UNKNOWN) for entry in listed):
        message = f"this list replaces the Service's own ports. Name the one for requests {SERVE_PORT_NAME}"
        yield Problem(("service", "spec", "ports"), message)
    yield from _extra_ports(service)
    yield from _reserved_labels(service)
    yield from _route_problems(service)
    yield from _ambient_problems(service)
    for index, entry in enumerate(listed or []):
        target = entry.get("targetPort", entry.get("port"))
        if entry.get("name") == SERVE_PORT_NAME and target not in (http, SERVE_PORT_NAME):
            yield Problem(("service", "spec", "ports", index, "targetPort"), disagrees, target)
    for path, settings in all_settings(spec):
        for inner, container in containers_in(settings.template):
            for index, entry in enumerate(container.get("ports") or []):
                place, port = (*path, "template", *inner, "ports", index, "containerPort"), entry.get("containerPort")
                if container.get("name") != RAY_CONTAINER:
                    if port in taken and port not in HEAD_PORTS.values():
                        yield warning(place, f"{taken[port]} has this port in the same pod. Choose another", port)
                elif entry.get("name") == SERVE_PORT_NAME and port not in (http, None):
                    yield Problem(place, disagrees, port)


def without_head_problems(service: ResolvedSpec) -> Iterator[Problem]:
    spec, path = service.spec, ("service", "excludeHead")
    if not spec.service.exclude_head:
        return
    listed = [item for _, item in deployments({"applications": [], **spec.serve})]
    if not any(workers.replicas.max for workers in spec.workers.values()):
        yield Problem(path, "there are no workers, so no pod would get traffic. Add workers, or remove this")
    elif service.groups[0].runs_replicas and not any(workers.replicas.min for workers in spec.workers.values()):
        message = "while the replicas fit the head no worker is started, and no pod would get traffic"
        yield Problem(path, f"{message}. Turn head.runReplicas off, or remove this")
    elif spec.serve.get("proxy_location") == "HeadOnly":
        yield Problem(path, "with proxy_location HeadOnly, only the head can take traffic. Remove one of the two")
    elif listed and all((item.get("autoscaling_config") or {}).get("min_replicas") == 0 for item in listed):
        yield Problem(
            path,
            "every deployment scales to zero, and then only the head has a proxy that can wake one. "
            "Give a deployment min_replicas: 1, or remove this",
        )


def _route_problems(service: ResolvedSpec) -> Iterator[Problem]:
    route, drain = service.spec.route, service.spec.rollout.drain_timeout
    if ("route", "gateway") in service.secrets:
        yield Problem(("route", "gateway"), "a secret cannot be a name, which Kubernetes shows to all. Use plain text")
    if route and isinstance(route.timeout, float) and 0 < route.timeout < drain:
        cut = f"the Gateway ends a request after {route.timeout:g}s, and the drain waits {drain:g}s for one"
        yield warning(("route", "timeout"), f"{cut}. Remove this, or lower rollout.drainTimeout")


def _ambient_problems(service: ResolvedSpec) -> Iterator[Problem]:
    """Sees only the pods' own label. A deployer may not read the namespace's."""
    policy = service.spec.network_policy
    labels = [{**service.spec.labels, **group.pod().get("metadata", {}).get("labels", {})} for group in service.groups]
    if policy.enabled and policy.ambient is None and any(item.get(_MESH_LABEL) == "ambient" for item in labels):
        message = f"the pods have {_MESH_LABEL}: ambient, and the NetworkPolicy blocks that mode's tunnel and probes"
        yield warning(("networkPolicy", "ambient"), f"{message}. Set this to true, or false if your own admits them")


def _extra_ports(service: ResolvedSpec) -> Iterator[Problem]:
    taken = {service.port, grpc_port(service.spec.serve)}
    for index, entry in enumerate(service.spec.service.extra_ports):
        place, port = ("service", "extraPorts", index, "port"), entry.get("port")
        if not isinstance(port, int):
            continue
        if not 1 <= port <= 65535:
            yield Problem(place, "expected a port from 1 to 65535", port)
        elif port in taken and entry.get("targetPort", SERVE_PORT_NAME) not in (SERVE_PORT_NAME, GRPC_PORT_NAME):
            yield warning(place, "the Service has this port already, so this entry is left out. Remove it", port)
        taken.add(port)


def _reserved_labels(service: ResolvedSpec) -> Iterator[Problem]:
    spec = service.spec
    sections = {
        (): spec,
        ("service",): spec.service,
        ("ingress",): spec.ingress,
        ("route",): spec.route,
        ("dashboard", "ingress"): spec.dashboard.ingress,
    }
    for path, section in sections.items():
        for key in getattr(section, "labels", ()):
            if key in (GENERATION_LABEL, SERVICE_LABEL, ROLE_LABEL, OVERLAP_LABEL):
                yield Problem((*path, "labels", key), "updates find their objects by this label. Remove it")


def _ports_of(group: Group) -> dict[int, str]:
    ports = {AGENT_PORT: "the pod's agent", METRICS_PORT: "the metrics of the pod's agent"}
    for flag, default in {**NODE_PORTS, **(HEAD_PORTS if group.is_head else {})}.items():
        given = group.ray_start_params.get(flag, "")
        ports[int(given) if given.isdecimal() else default] = f"Ray's --{flag}"
    return ports
