"""`autoscalerOptions`. KubeRay's autoscaler is a sidecar of the head, and ours has a pod of its own."""

import copy

from rayservice.model.errors import KeyPath
from rayservice.model.fields import Document
from rayservice.model.groups import RAY_CONTAINER

from .conversion import CLUSTER, CONTAINER, HEAD, Conversion

_OPTIONS: KeyPath = (*CLUSTER, "autoscalerOptions")
_OF_THE_CONTAINER = ("image", "imagePullPolicy", "resources", "securityContext", "env", "envFrom", "volumeMounts")
_OUR_COMMAND = "is left out: the autoscaler has a command of its own. Remove it"


def convert_autoscaler(result: Conversion, cluster: Document) -> None:
    if not cluster.get("enableInTreeAutoscaling"):
        message = "has no effect without enableInTreeAutoscaling. Set that, or remove this"
        result.warn_of(cluster, CLUSTER, {"autoscalerOptions": message})
        return
    options = cluster.get("autoscalerOptions", {})
    result.origins["autoscaler",] = _OPTIONS
    if (seconds := options.get("idleTimeoutSeconds")) is not None:
        result.set(("autoscaler", "idleTimeout"), f"{max(seconds, 1)}s", (*_OPTIONS, "idleTimeoutSeconds"))
    if options.get("version") == "v2":
        result.warn((*_OPTIONS, "version"), "Ray's autoscaler v1 runs, which does not read label selectors. Remove it")
    if options.get("upscalingMode") == "Conservative":
        result.warn((*_OPTIONS, "upscalingMode"), "all the pods that the demand needs are added at once. Remove it")
    result.warn_of(options, _OPTIONS, dict.fromkeys(("command", "args"), _OUR_COMMAND))
    _template(result, options, cluster.get("headGroupSpec", {}).get("template", {}).get("spec", {}))


def _template(result: Conversion, options: Document, head: Document) -> None:
    container = {key: options[key] for key in _OF_THE_CONTAINER if options.get(key)}
    if not container:
        return
    if "resources" in container:  # Or our own memory limit would stay, and might be below the request.
        container["resources"] = {"$patch": "replace", **container["resources"]}
    mounted = {mount.get("name") for mount in container.get("volumeMounts", [])}
    volumes = [copy.deepcopy(volume) for volume in head.get("volumes", []) if volume.get("name") in mounted]
    spec = {"containers": [{"name": RAY_CONTAINER, **container}], **({"volumes": volumes} if volumes else {})}
    result.set(("autoscaler", "template"), {"spec": spec}, _OPTIONS)
    result.origins["autoscaler", *CONTAINER] = _OPTIONS
    result.origins["autoscaler", "template", "spec", "volumes"] = (*HEAD, "template", "spec", "volumes")
