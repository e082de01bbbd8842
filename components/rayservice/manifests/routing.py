"""How requests reach the pods: the Services' specs, the Ingresses, the Gateway API HTTPRoute, and the service's URL."""

from rayservice.model.fields import Document
from rayservice.model.ingress import first_host, has_certificate, hosts_of, paths_of, tls_of
from rayservice.model.merge import overlay
from rayservice.model.ports import GRPC_PORT_NAME, SERVE_PORT_NAME
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.route import MIN_DEFAULT_TIMEOUT, gateway_duration, split_gateway
from rayservice.model.serve import grpc_port, uses_tls
from rayservice.model.spec import Ingress, Route
from rayservice.state import names

from . import ray_start
from .metadata import Placement


def head_service_spec(service: ResolvedSpec, selector: dict[str, str]) -> Document:
    """A head is ready only once Serve runs, and workers must find it before that."""
    ports = ray_start.ports(service, service.groups[0])
    return {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": selector,
        "ports": [{"name": name, "port": port, "targetPort": name} for name, port in ports.items()],
    }


def http_route(place: Placement, given: Route) -> Document:
    """Spells out what the API server would fill in. Its lists are atomic, so a default would read as an edit."""
    service = place.service
    namespace, name = split_gateway(given.gateway)
    parent = {"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": name}
    parent |= {key: value for key, value in (("namespace", namespace), ("sectionName", given.listener)) if value}
    backend = {"group": "", "kind": "Service", "name": service.serve_service_name, "port": service.port, "weight": 1}
    rule: Document = {
        "matches": [{"path": {"type": "PathPrefix", "value": path}} for path in paths_of(given)],
        "backendRefs": [backend],
    }
    default_timeout = max(service.spec.rollout.drain_timeout, MIN_DEFAULT_TIMEOUT)
    if given.timeout != "gateway":
        rule["timeouts"] = {"request": gateway_duration(default_timeout if given.timeout is None else given.timeout)}
    hosts = [host for host in hosts_of(given) if host]
    spec = {"parentRefs": [parent], **({"hostnames": hosts} if hosts else {}), "rules": [rule]}
    return place.object("HTTPRoute", service.name, labels=given.labels, annotations=given.annotations, spec=spec)


def url_of(place: Placement) -> str:
    """The Ingress comes first, so that adding a route beside it moves no client."""
    service, ingress, route = place.service, place.service.spec.ingress, place.service.spec.route
    if ingress and (host := first_host(ingress)):
        return f"{'https' if has_certificate(ingress, host) else 'http'}://{host}"
    if route and (host := first_host(route)):
        return f"{'https' if route.https else 'http'}://{host}"
    scheme = "https" if uses_tls(service.spec.serve) else "http"
    return f"{scheme}://{service.serve_service_name}.{place.namespace}.svc.cluster.local:{service.port}"


def serve_service_spec(service: ResolvedSpec) -> Document:
    """Target ports go by name, so that two generations may listen on different numbers."""
    given = service.spec.service
    ports = [{"name": SERVE_PORT_NAME, "port": given.port, "targetPort": SERVE_PORT_NAME}]
    if grpc := grpc_port(service.spec.serve):
        ports.append(
            {"name": GRPC_PORT_NAME, "port": grpc, "targetPort": GRPC_PORT_NAME, "appProtocol": "kubernetes.io/h2c"}
        )
    spec = overlay({"type": given.type, "ports": ports}, given.spec)
    for extra in given.extra_ports:
        if all(port.get("port") != extra["port"] for port in spec["ports"]):
            is_free = "name" in extra and all(port.get("name") != extra["name"] for port in spec["ports"])
            name = extra["name"] if is_free else f"port-{extra['port']}"
            spec["ports"].append({"targetPort": SERVE_PORT_NAME, **extra, "name": name})
    return {**spec, "selector": names.idle_selector(service.serve_service_name)}


def ingress_object(place: Placement, name: str, given: Ingress, service_name: str, port_name: str) -> Document:
    backend = {"service": {"name": service_name, "port": {"name": port_name}}}
    paths = [{"path": path, "pathType": "Prefix", "backend": backend} for path in paths_of(given)]
    rules = [{"http": {"paths": paths}, **({"host": host} if host else {})} for host in hosts_of(given)]
    parts = {"rules": rules, "ingressClassName": given.class_name, "tls": tls_of(given), **given.spec}
    spec = {key: value for key, value in parts.items() if value}
    return place.object("Ingress", name, labels=given.labels, annotations=given.annotations, spec=spec)
