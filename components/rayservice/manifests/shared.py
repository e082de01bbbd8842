"""The shared objects, which outlive generations: Services, Ingresses, the route, the record, monitoring, the cache."""

from rayservice.model.fields import Document
from rayservice.model.ports import DASHBOARD_PORT_NAME, SERVE_PORT_NAME
from rayservice.state import names

from .cache import cache_objects
from .metadata import Placement
from .monitoring import monitoring_objects
from .routing import head_service_spec, http_route, ingress_object, serve_service_spec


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
            spec=serve_service_spec(service),
        ),
        "head-svc": place.object("Service", head_name, spec=head_service_spec(service, names.idle_selector(head_name))),
    }
    if service.standby:
        listed = serve_service_spec(service.standby)["ports"]
        ports = [{key: value for key, value in port.items() if key != "nodePort"} for port in listed]
        standby_name = names.standby_service_name(service.name)
        standby = {"selector": names.idle_selector(standby_name), "ports": ports}
        objects["standby-svc"] = place.object("Service", standby_name, spec=standby)
    if spec.ingress:
        backend = (service.serve_service_name, SERVE_PORT_NAME)
        objects["ingress"] = ingress_object(place, service.name, spec.ingress, *backend)
    if spec.route:
        objects["route"] = http_route(place, spec.route)
    if spec.dashboard.ingress:
        backend = (head_name, DASHBOARD_PORT_NAME)
        objects["dashboard"] = ingress_object(place, f"{service.name}.dashboard", spec.dashboard.ingress, *backend)
    return objects | monitoring_objects(place) | cache_objects(place)
