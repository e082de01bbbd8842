"""The Services and the dashboard's Ingress."""

from rayservice.model.errors import KeyPath
from rayservice.model.fields import Document
from rayservice.model.ports import GRPC_PORT_NAME, SERVE_PORT_NAME
from rayservice.model.serve import DEFAULT_GRPC_PORT, DEFAULT_PORT

from .conversion import ANNOTATIONS, CLUSTER, CONTAINER, HEAD, SPEC, Conversion, ray_container_of

_SERVICE: KeyPath = (*SPEC, "serveService")
_INGRESS: KeyPath = ("dashboard", "ingress")
_HEADLESS = "the head's Service is always headless. Use `rayservice dashboard`, or make a Service of your own for it"
_WHY_IGNORED = {
    "ray.io/enable-serve-service": "the serve Service is always made. Remove it",
    "ray.io/overwrite-container-cmd": "Ray's container always runs our agent, which starts Ray. Remove it",
}


def convert_services(result: Conversion, spec: Document) -> None:
    cluster = spec.get("rayClusterConfig", {})
    head, service = cluster.get("headGroupSpec", {}), spec.get("serveService", {})
    metadata, given = service.get("metadata", {}), service.get("spec", {})
    result.origins["service",] = _SERVICE
    for key in ("name", "labels", "annotations"):
        result.set(("service", key), metadata.get(key), (*_SERVICE, "metadata", key))
    result.warn_of(metadata, (*_SERVICE, "metadata"), {"namespace": "the service's own namespace is used. Remove it"})
    result.warn_of(given, (*_SERVICE, "spec"), {"selector": "each update sets the selector. Remove it"})
    origin = (*_SERVICE, "spec", "type") if "type" in given else (*HEAD, "serviceType")
    if (kind := given.get("type") or head.get("serviceType")) != "ClusterIP":
        result.set(("service", "type"), kind, origin)
    rest = {key: value for key, value in given.items() if key not in ("type", "selector", "ports")}
    result.set(("service", "spec"), rest, (*_SERVICE, "spec"))
    _ports(result, ray_container_of(head).get("ports", []), given.get("ports", []))
    exclude = "excludeHeadPodFromServeSvc"
    result.set(("service", "excludeHead"), spec.get(exclude) or None, (*SPEC, exclude))

    if head.get("serviceType", "ClusterIP") != "ClusterIP":
        result.warn((*HEAD, "serviceType"), f"sets only the serve Service's type: {_HEADLESS}")
    result.warn_of(head, HEAD, {"headService": f"has no effect: {_HEADLESS}"})
    result.warn_of(cluster, CLUSTER, {"headServiceAnnotations": f"have no effect: {_HEADLESS}"})


def _ports(result: Conversion, declared: list[Document], given: list[Document]) -> None:
    """Converts the ports. KubeRay exposes the head's `serve` and `serve-*`, and serveService overrides them by name.

    If the head declares only other ports, KubeRay takes serveService's. Here they go beside `serve`.
    """
    ports: dict[str, Document] = {SERVE_PORT_NAME: {"port": DEFAULT_PORT}}
    origins: dict[str, KeyPath] = {}
    for index, port in enumerate(declared):
        if port.get("name", "").partition("-")[0] == SERVE_PORT_NAME and "containerPort" in port:
            ports[port["name"]] = {"port": port["containerPort"]}
            origins[port["name"]] = (*HEAD, *CONTAINER, "ports", index)
    takes_given = bool(declared) and not origins  # A head that declares no port at all gets `serve` by default.
    for index, port in enumerate(given):
        origin = (*_SERVICE, "spec", "ports", index)
        if port.get("name") in ports:
            ports[port["name"]] |= {key: value for key, value in port.items() if value not in (0, "TCP")}
            origins[port["name"]] = origin
        elif takes_given:
            _extra_port(result, port, declared, origin)
        else:
            result.warn(origin, "is ignored, as by KubeRay: the head has no serve port of this name. Name it serve")
    listed = [{"name": name, "targetPort": name, **port} for name, port in ports.items()]
    serve = listed[0]
    if serve["port"] != DEFAULT_PORT:
        result.set(("service", "port"), serve["port"], (*origins[SERVE_PORT_NAME], "port"))
    if serve["targetPort"] == listening_port(result):
        serve["targetPort"] = SERVE_PORT_NAME
    if listed != [{"name": SERVE_PORT_NAME, "targetPort": SERVE_PORT_NAME, "port": serve["port"]}]:
        result.set(("service", "spec", "ports"), listed, (*_SERVICE, "spec", "ports"))
        for index, name in enumerate(ports):
            result.origins["service", "spec", "ports", index] = origins.get(name, _SERVICE)


def _extra_port(result: Conversion, port: Document, declared: list[Document], origin: KeyPath) -> None:
    numbers = {item["name"]: item.get("containerPort") for item in declared if "name" in item}
    target = port.get("targetPort") or port.get("port")
    target, http = numbers.get(target, target), listening_port(result)
    if target not in (http, SERVE_PORT_NAME, _grpc_port(result)):
        fix = f"Set its targetPort to {http}, or list it in service.extraPorts"
        result.warn(origin, f"is left out, since Serve does not listen on its targetPort. {fix}")
    elif port.get("port") == DEFAULT_PORT:
        if port.get("name") or port.get("nodePort"):
            result.warn(origin, "is the Service's port named serve, with no fixed nodePort. Name it serve to set more")
    elif "port" in port:
        extra = {key: value for key, value in port.items() if value not in (0, "", "TCP") and key != "targetPort"}
        extras = result.config.setdefault("service", {}).setdefault("extraPorts", [])
        result.origins["service", "extraPorts", len(extras)] = origin
        extras.append(extra if target in (http, SERVE_PORT_NAME) else {**extra, "targetPort": GRPC_PORT_NAME})


def _grpc_port(result: Conversion) -> object:
    config = result.config["serve"]
    options = config.get("grpc_options") if isinstance(config, dict) else None
    has_grpc = isinstance(options, dict) and options.get("grpc_servicer_functions")
    return options.get("port", DEFAULT_GRPC_PORT) if options and has_grpc else None


def listening_port(result: Conversion) -> object:
    config = result.config["serve"]
    options = config.get("http_options") if isinstance(config, dict) else None
    return options.get("port", DEFAULT_PORT) if isinstance(options, dict) else DEFAULT_PORT


def convert_dashboard_ingress(result: Conversion, head: Document, annotations: dict[str, str]) -> None:
    """Converts the dashboard's Ingress, which gets the remaining annotations, as it does in KubeRay."""
    for key in sorted(annotations.keys() & _WHY_IGNORED.keys()):
        del annotations[key]
        result.warn((*ANNOTATIONS, key), _WHY_IGNORED[key])
    if not head.get("enableIngress"):
        result.warn_of(head, HEAD, {"ingressOptions": "has no effect without enableIngress. Set that, or remove this"})
        for key in annotations:
            result.warn(
                (*ANNOTATIONS, key), "is not copied. If something reads it, put it on a template or the Service"
            )
        return
    options, origin = head.get("ingressOptions", {}), (*HEAD, "ingressOptions")
    result.origins[_INGRESS] = (*HEAD, "enableIngress")
    result.config["dashboard"] = {"ingress": {}}
    class_key = "kubernetes.io/ingress.class"
    result.set((*_INGRESS, "className"), annotations.pop(class_key, None), (*ANNOTATIONS, class_key))
    result.set((*_INGRESS, "annotations"), annotations, ANNOTATIONS)
    for key in ("host", "path"):
        result.set((*_INGRESS, key), options.get(key), (*origin, key))
    if options.get("pathType", "Prefix") != "Prefix":
        result.warn((*origin, "pathType"), "the path is always a Prefix. Remove it")
    for index, entry in enumerate(options.get("tls", [])):
        if index == 0:
            result.set((*_INGRESS, "tlsSecret"), entry.get("secretName"), (*origin, "tls", 0, "secretName"))
        if index or set(entry.get("hosts", [])) - {options.get("host")}:
            result.warn((*origin, "tls", index), "the Ingress has one host, with one certificate. Keep only that")
