"""Token auth and GCS fault tolerance, from their fields or from the variables that older manifests use."""

import re

from rayservice.model.errors import KeyPath
from rayservice.model.fields import Document
from rayservice.state.names import AUTH_TOKEN_KEY

from .conversion import ANNOTATIONS, CLUSTER, HEAD, Conversion, groups_in, take_variable

_OPTIONS: KeyPath = (*CLUSTER, "gcsFaultToleranceOptions")
_REDIS: KeyPath = ("faultTolerance", "redis")
_OWN_NAMESPACE = "each generation gets a namespace of its own in Redis, or it would read another's state. Remove it"
_OWN_VOLUME = "each generation gets a ReadWriteOnce volume of its own, which is deleted with it. Remove it"


def convert_auth(result: Conversion, cluster: Document) -> None:
    options, origin = cluster.get("authOptions", {}), (*CLUSTER, "authOptions")
    if "mode" in options:
        result.set(("auth", "enabled"), options["mode"] == "token", (*origin, "mode"))
    result.set(("auth", "secretName"), options.get("secretName"), (*origin, "secretName"))
    if options.get("enableK8sTokenAuth"):
        result.refuse((*origin, "enableK8sTokenAuth"), "Kubernetes' tokens are not supported. Use secretName")
    for path, group in groups_in(cluster):
        if mode := take_variable(group, "RAY_AUTH_MODE"):
            result.set(("auth", "enabled"), mode[1].get("value") != "disabled", (*path, *mode[0]))
        if token := take_variable(group, "RAY_AUTH_TOKEN"):
            source = token[1].get("valueFrom", {}).get("secretKeyRef", {})
            if source.get("key") == AUTH_TOKEN_KEY:
                result.set(("auth", "secretName"), source.get("name"), (*path, *token[0]))
            else:
                fix = f"To keep yours, put it in a Secret under the key {AUTH_TOKEN_KEY}, and set auth.secretName"
                result.warn((*path, *token[0]), f"a random token is used instead. {fix}")


def convert_fault_tolerance(result: Conversion, cluster: Document, annotations: dict[str, str]) -> None:
    options, head = cluster.get("gcsFaultToleranceOptions"), cluster.get("headGroupSpec", {})
    is_annotated = annotations.pop("ray.io/ft-enabled", "").lower() == "true"
    for key, message in {
        "ray.io/external-storage-namespace": _OWN_NAMESPACE,
        "ray.io/gcs-ft-deletion-timeout": "the head clears Redis as it stops, so nothing waits for it. Remove it",
    }.items():
        if annotations.pop(key, None):
            result.warn((*ANNOTATIONS, key), message)
    if namespace := take_variable(head, "RAY_external_storage_namespace"):
        result.warn((*HEAD, *namespace[0]), _OWN_NAMESPACE)
    address = take_variable(head, "RAY_REDIS_ADDRESS")
    if options is not None and (is_annotated or address):
        result.refuse(_OPTIONS, "ray.io/ft-enabled or RAY_REDIS_ADDRESS is set too. Keep only these options")
    if options is not None:
        (_rocksdb if options.get("backend") == "rocksdb" else _redis)(result, options)
    elif address and "value" in address[1]:
        result.set((*_REDIS, "address"), address[1]["value"], (*HEAD, *address[0]))
        _login_from_flags(result, head)
    elif address or is_annotated:
        origin = (*HEAD, *address[0]) if address else (*ANNOTATIONS, "ray.io/ft-enabled")
        result.refuse(origin, "Redis's address must be given as text. Set gcsFaultToleranceOptions.redisAddress")
    for path, group in groups_in(cluster):
        for flag in ("redis-username", "redis-password"):
            if group.get("rayStartParams", {}).pop(flag, None):
                message = "is left out: only the head logs in to Redis. Use gcsFaultToleranceOptions"
                result.warn((*path, "rayStartParams", flag), message)


def _redis(result: Conversion, options: Document) -> None:
    if not options.get("redisAddress"):
        result.refuse((*_OPTIONS, "redisAddress"), "is required")
        return
    result.set((*_REDIS, "address"), options["redisAddress"], (*_OPTIONS, "redisAddress"))
    for key, ours in (("redisUsername", "username"), ("redisPassword", "password")):
        _credential(result, ours, options.get(key, {}), (*_OPTIONS, key))
    messages = {"externalStorageNamespace": _OWN_NAMESPACE, "storage": "only the rocksdb backend reads it. Remove it"}
    result.warn_of(options, _OPTIONS, messages)


def _rocksdb(result: Conversion, options: Document) -> None:
    storage, origin, path = options.get("storage", {}), (*_OPTIONS, "storage"), ("faultTolerance", "rocksdb")
    result.origins[path] = _OPTIONS
    result.set((*path, "size"), storage.get("size", "1Gi"), (*origin, "size"))
    result.set((*path, "storageClass"), storage.get("storageClassName"), (*origin, "storageClassName"))
    usual = {"accessModes": ["ReadWriteOnce"], "deletionPolicy": "DeleteWithCluster"}
    unusual = {key: value for key, value in storage.items() if usual.get(key) != value}
    result.warn_of(unusual, origin, dict.fromkeys(("claimName", "subPath", *usual), _OWN_VOLUME))
    of_redis = ("redisAddress", "redisUsername", "redisPassword", "externalStorageNamespace")
    result.warn_of(options, _OPTIONS, dict.fromkeys(of_redis, "only the redis backend reads it. Remove it"))


def _login_from_flags(result: Conversion, head: Document) -> None:
    """Converts the Redis login flags, each of which holds either the text or the name of a variable."""
    for ours in ("username", "password"):
        flag = head.get("rayStartParams", {}).pop(f"redis-{ours}", "")
        origin = (*HEAD, "rayStartParams", f"redis-{ours}")
        reference = re.fullmatch(r'"?\$[{(]?(\w+)[})]?"?', flag)
        if flag and not reference:
            _credential(result, ours, {"value": flag}, origin)
        elif variable := take_variable(head, reference[1] if reference else f"REDIS_{ours.upper()}"):
            _credential(result, ours, variable[1], (*HEAD, *variable[0]))
        elif flag:
            result.refuse(origin, "the head's env does not have this variable. Use gcsFaultToleranceOptions")


def _credential(result: Conversion, name: str, given: Document, origin: KeyPath) -> None:
    if "valueFrom" in given:
        result.set((*_REDIS, name), {"valueFrom": given["valueFrom"]}, origin)
    elif given.get("value"):
        result.set((*_REDIS, name), {"value": given["value"], "secret": True}, origin)
