"""A group's pod template."""

from rayservice.model.cache import CACHE_FOLDER
from rayservice.model.fields import Document
from rayservice.model.groups import RAY_CONTAINER, Group, ray_container
from rayservice.model.kuberay_labels import RAY_NODE, app_name
from rayservice.model.ports import AGENT_METRICS_PORT_NAME, SERVE_PORT_NAME
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.serve import uses_tls
from rayservice.model.units import format_quantity
from rayservice.pod import protocol
from rayservice.state import names

from . import library, ray_start
from .cache import cache_access, cache_volume
from .environment import GCS_FOLDER, literal, variables
from .metadata import Placement
from .monitoring import token_secret_name
from .security import restrictions

_BEFORE_STOP = library.command("agent.before_stop", "-I", "-S")
_PROBE_HANDLERS = {"httpGet", "exec", "tcpSocket", "grpc"}
_USERS_GROUP = 100  # Of the user in Ray's images.
_STOP_MARGIN = 30  # The agent ends a drain by itself, at `drainTimeout`.


def selector(generation: str, group: Group) -> dict[str, str]:
    return {
        names.GENERATION_LABEL: generation,
        names.NODE_TYPE_LABEL: "head" if group.is_head else "worker",
        names.GROUP_LABEL: group.name,
    }


def pod_template(place: Placement, generation: str, group: Group) -> Document:
    service = place.service
    volumes, written = _volumes(service, generation, group), ray_container(group.pod())
    ports = {**ray_start.ports(service, group), AGENT_METRICS_PORT_NAME: protocol.METRICS_PORT}
    container = {
        "name": RAY_CONTAINER,
        "image": group.image,
        "command": library.command("agent.main"),
        "args": [
            literal(flag).replace("{{podIP}}", f"$({protocol.POD_IP_VARIABLE})")
            for flag in ray_start.flags(place, generation, group)
        ],
        "env": variables(place, generation, group),
        "envFrom": list(group.env_from),
        "resources": group.resources,
        "volumeMounts": [{"name": volume["name"], "mountPath": path} for path, volume in volumes.items()],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "lifecycle": {"preStop": {"exec": {"command": list(_BEFORE_STOP)}}},
        **{kind: _under(probe, written.get(kind), ports) for kind, probe in _probes(service, group).items()},
        **restrictions(service, group.pod()),
    }
    spec: Document = {
        "containers": [container],
        "volumes": list(volumes.values()),
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": int(service.spec.rollout.drain_timeout) + _STOP_MARGIN,
    }
    if service.spec.service_account:
        spec["serviceAccountName"] = service.spec.service_account
    elif "serviceAccountName" not in group.pod()["spec"]:
        spec["automountServiceAccountToken"] = False
    if GCS_FOLDER in volumes:
        spec["securityContext"] = {"fsGroup": _USERS_GROUP}
    if service.spec.cache:
        spec |= cache_access(service.spec.cache, group, _USERS_GROUP)
    annotations = {"kubectl.kubernetes.io/default-container": RAY_CONTAINER, **_for_autoscalers(group, volumes)}
    annotations[names.CONFIG_FORMAT_ANNOTATION] = "2"
    labels = {**place.labels(), **RAY_NODE, **app_name(service.groups), **service.spec.labels}
    pod = group.patched({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec})

    # What the rollout finds pods and ports by is not a template's to change.
    metadata = pod.setdefault("metadata", {})
    metadata["labels"] = {
        **metadata.get("labels", {}),
        names.SERVICE_LABEL: service.name,
        **selector(generation, group),
    }
    ray = ray_container(pod)
    ray["ports"] = [
        *({"name": name, "containerPort": port} for name, port in ports.items()),
        *(
            port
            for port in ray.get("ports", [])
            if port.get("name") not in ports and port["containerPort"] not in ports.values()
        ),
    ]
    return pod


def _for_autoscalers(group: Group, volumes: dict[str, Document]) -> dict[str, str]:
    """The head stays where it is. A worker may move, which the cluster autoscaler would refuse for its volumes."""
    if group.is_head:
        return {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    scratch = ",".join(volume["name"] for volume in volumes.values() if volume.keys() & {"emptyDir", "hostPath"})
    return {"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": scratch}


def _probes(service: ResolvedSpec, group: Group) -> Document:
    """Ready means that this pod's proxy takes requests, so a worker with no replica is never ready."""
    raylet = {
        "httpGet": {
            "path": "/api/local_raylet_healthz",
            "port": int(ray_start.params(service, group)["dashboard-agent-listen-port"]),
        },
        "timeoutSeconds": 10,
    }
    proxy = {
        "path": "/-/healthz",
        "port": SERVE_PORT_NAME,
        "scheme": "HTTPS" if uses_tls(service.spec.serve) else "HTTP",
    }
    return {
        "startupProbe": {**raylet, "periodSeconds": 2, "failureThreshold": 3600},
        "livenessProbe": {**raylet, "periodSeconds": 10, "failureThreshold": 60},
        "readinessProbe": {"httpGet": proxy, "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 2},
    }


def _under(ours: Document, written: Document | None, ports: dict[str, int]) -> Document:
    """Returns what a template's probe inherits. One with a handler gets Kubernetes' defaults; any other tunes ours."""
    if not written or not written.keys() & _PROBE_HANDLERS:
        return ours
    request = ours["httpGet"]  # Its scheme and path hold only for its port.
    same_port = written.get("httpGet", {}).get("port") in (None, request["port"], ports.get(request["port"]))
    return {"httpGet": request} if same_port else {}


def _volumes(service: ResolvedSpec, generation: str, group: Group) -> dict[str, Document]:
    """By mount path."""
    shared_memory = {"medium": "Memory"}
    if memory := group.amounts().get("memory"):
        shared_memory["sizeLimit"] = format_quantity(memory)
    secret_files = [{"key": key, "path": key} for key in (protocol.CONTROL_TOKEN, protocol.RUNTIME, protocol.REDACTED)]
    record_file = {"key": names.RECORD_KEY, "path": protocol.RECORD}
    volumes: dict[str, Document] = {
        protocol.LIBRARY_FOLDER: library.volume(generation),
        protocol.SECRET_FOLDER: {
            "name": "rayservice-secret",
            "secret": {"secretName": generation, "items": secret_files},
        },
        protocol.RECORD_FOLDER: {
            "name": "rayservice-record",
            "configMap": {"name": names.record_name(service.name), "items": [record_file], "optional": True},
        },
        # Always there, so that turning `monitoring` on needs no new pods.
        protocol.METRICS_FOLDER: {
            "name": "rayservice-metrics",
            "secret": {"secretName": token_secret_name(service.name), "optional": True},
        },
        protocol.RUN_FOLDER: {"name": "rayservice-run", "emptyDir": {}},
        "/dev/shm": {"name": "rayservice-shm", "emptyDir": shared_memory},
    }
    if service.code:
        volumes[protocol.CODE_FOLDER] = {"name": "rayservice-code", "configMap": {"name": names.code_name(generation)}}
    if group.is_head and service.spec.fault_tolerance and service.spec.fault_tolerance.rocksdb:
        volumes[GCS_FOLDER] = {"name": "rayservice-gcs", "persistentVolumeClaim": {"claimName": generation}}
    if service.spec.cache:
        volumes[CACHE_FOLDER] = cache_volume(service, service.spec.cache)
    taken = {mount.get("mountPath") for mount in ray_container(group.pod()).get("volumeMounts", [])}
    return {path: volume for path, volume in volumes.items() if path not in taken}
