"""The shared objects, which outlive generations: Services, Ingresses, the route, the record, monitoring, the cache."""

from rayservice.model.fields import Document
from rayservice.model.ingress import first_host, has_certificate, hosts_of, paths_of, tls_of
from rayservice.model.merge import overlay
from rayservice.model.ports import DASHBOARD_PORT_NAME, GRPC_PORT_NAME, SERVE_PORT_NAME
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.serve import grpc_port, uses_tls
from rayservice.model.spec import Ingress
from rayservice.state import names

from . import ray_start
from .cache import cache_objects
from .metadata import Placement
from .monitoring import monitoring_objects
from .route import http_route


def shared_objects(place: Placement) -> dict[str, Document]:
    """Returns the objects by role, which is the end of their names in Pulumi. The Services start with no pods."""
    service, spec = place.service, place.service.spec
    head_name = names.head_service_name(service.name)
    objects = {
        "record": place.object("ConfigMap", names.record_name(service.name)),
        "serve-svc": place.object(
            "Service",
            service.serve_service_name,
            labels={**spec.service.labels, names.ROLE_LABEL: "serve"},
            annotations=spec.service.annotations,
            spec=_serve_service_spec(service),
        ),
        "head-svc": place.object("Service", head_name, spec=head_service_spec(service, names.idle_selector(head_name))),
    }
    if service.standby:
        listed = _serve_service_spec(service.standby)["ports"]
        ports = [{key: value for key, value in port.items() if key != "nodePort"} for port in listed]
        standby_name = names.standby_service_name(service.name)
        standby = {"selector": names.idle_selector(standby_name), "ports": ports}
        objects["standby-svc"] = place.object("Service", standby_name, spec=standby)
    if spec.ingress:
        backend = (service.serve_service_name, SERVE_PORT_NAME)
        objects["ingress"] = _ingress(place, service.name, spec.ingress, *backend)
    if spec.route:
        objects["route"] = http_route(place, spec.route)
    if spec.dashboard.ingress:
        backend = (head_name, DASHBOARD_PORT_NAME)
        objects["dashboard"] = _ingress(place, f"{service.name}.dashboard", spec.dashboard.ingress, *backend)
    return objects | monitoring_objects(place) | cache_objects(place)


def head_service_spec(service: ResolvedSpec, selector: dict[str, str]) -> Document:
    """A head is ready only once Serve runs, and workers must find it before that."""
    ports = ray_start.ports(service, service.groups[0])
    return {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": selector,
        "ports": [{"name": name, "port": port, "targetPort": name} for name, port in ports.items()],
    }


def url_of(place: Placement) -> str:
    """The Ingress comes first, so that adding a route beside it moves no client."""
    service, ingress, route = place.service, place.service.spec.ingress, place.service.spec.route
    if ingress and (host := first_host(ingress)):
        return f"{'https' if has_certificate(ingress, host) else 'http'}://{host}"
    if route and (host := first_host(route)):
        return f"{'https' if route.https else 'http'}://{host}"
    scheme = "https" if uses_tls(service.spec.serve) else "http"
    return f"{scheme}://{service.serve_service_name}.{place.namespace}.svc.cluster.local:{service.port}"


def _serve_service_spec(service: ResolvedSpec) -> Document:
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


def _ingress(place: Placement, name: str, given: Ingress, service_name: str, port_name: str) -> Document:
    backend = {"service": {"name": service_name, "port": {"name": port_name}}}
    paths = [{"path": path, "pathType": "Prefix", "backend": backend} for path in paths_of(given)]
    rules = [{"http": {"paths": paths}, **({"host": host} if host else {})} for host in hosts_of(given)]
    parts = {"rules": rules, "ingressClassName": given.class_name, "tls": tls_of(given), **given.spec}
    spec = {key: value for key, value in parts.items() if value}
    return place.object("Ingress", name, labels=given.labels, annotations=given.annotations, spec=spec)
