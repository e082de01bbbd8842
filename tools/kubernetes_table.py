"""The table of Kubernetes' structures, from the models of the official client."""

import json
import re

from kubernetes import client

from rayservice.model.merge import MERGE_KEYS

_ROOTS = ("V1PodTemplateSpec", "V1ServiceSpec", "V1IngressSpec", "V1NetworkPolicyPeer")
_SCALARS = {"str": "text", "datetime": "text", "int": "int", "bool": "bool", "object": "intOrText"}
# The client has these as plain text, numbers or objects.
_BY_KEY = {
    "limits": "{quantity}",
    "requests": "{quantity}",
    "overhead": "{quantity}",
    "sizeLimit": "quantity",
    "divisor": "quantity",
    "containerPort": "port",
    "fieldsV1": "any",
    "imagePullPolicy": "Always|IfNotPresent|Never",
}


def render() -> str:
    table: dict[str, dict[str, str]] = {}
    required = {"V1ServicePort": "port"}

    def kind_of(name: str) -> str:
        if match := re.fullmatch(r"(?i)list\[(.+)\]", name):
            return f"[{kind_of(match[1])}]"
        if match := re.fullmatch(r"(?i)dict[(\[]str, (.+)[)\]]", name):
            return f"{{{kind_of(match[1])}}}"
        if name not in _SCALARS and name not in table:
            model = getattr(client, name)
            table[name] = {}
            for attribute, key in model.attribute_map.items():
                table[name][key] = kind = _BY_KEY.get(key) or kind_of(model.openapi_types[attribute])
                # A template is a patch, in which an item needs only the key that it merges by.
                if key in MERGE_KEYS and name in ("V1PodSpec", "V1Container"):
                    required[kind.strip("[]")] = MERGE_KEYS[key]
        return _SCALARS.get(name, name)

    for root in _ROOTS:
        kind_of(root)
    del required["V1LocalObjectReference"]  # Volumes use it too, where the name is optional.
    for name, key in required.items():
        table[name][key] += "!"
    return "{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(table[name])}" for name in sorted(table)) + "\n}\n"
