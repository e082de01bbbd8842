"""`rayStartParams`, which KubeRay hands to a shell and we hand straight to Ray."""

import json
import math
import re
import shlex
from contextlib import suppress

from rayservice.config.validate.flags import custom_resources
from rayservice.model.devices import is_gpu
from rayservice.model.errors import KeyPath
from rayservice.model.fields import Document
from rayservice.model.units import parse_quantity

from .conversion import Conversion, ray_container_of

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\}|\((\w+)\))")
_SHELL = re.compile(r"[$`;|&<>]|^~")
_DERIVED = ("num-cpus", "num-gpus", "memory", "resources")


def convert_flags(result: Conversion, group: Document, origin: KeyPath) -> dict[str, str]:
    flags = {}
    for flag, value in group.get("rayStartParams", {}).items():
        place = (*origin, "rayStartParams", flag)
        if flag == "address":
            result.warn(place, "each generation has a head of its own, whose address is set for you. Remove it")
        elif flag not in ("block", "head"):
            flags[flag] = _without_shell(result, value, ray_container_of(group).get("env", []), place)
    if resources := group.get("resources"):
        if any(flag in flags for flag in _DERIVED):
            result.refuse((*origin, "resources"), "rayStartParams sets resources too. Keep one of the two")
        flags |= _from_resources(resources)
    if labels := group.get("labels"):
        if "labels" in flags:
            result.refuse((*origin, "labels"), "rayStartParams sets labels too. Keep one of the two")
        flags["labels"] = ",".join(f"{key}={value}" for key, value in sorted(labels.items()))
    return flags


def _without_shell(result: Conversion, given: str, variables: list[Document], place: KeyPath) -> str:
    value = given
    if re.search(r"[\"'\\]", given) and custom_resources(given) is None:
        with suppress(ValueError):
            (value,) = shlex.split(given)
            result.warn(place, "no shell reads this, so its quoting was taken off. Write the bare value")
    addresses = {
        entry.get("name")
        for entry in variables
        if entry.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath") == "status.podIP"
    }
    replaced = _VARIABLE.sub(
        lambda match: "{{podIP}}" if addresses & set(filter(None, match.groups())) else match[0], value
    )
    if replaced != value:
        result.warn(place, "no shell reads this, so the pod's address became {{podIP}}. Write that")
    if _SHELL.search(replaced):
        result.warn(place, "KubeRay's shell would expand this, and here it arrives as typed. Write the final value")
    return replaced


def _from_resources(resources: dict[str, str]) -> dict[str, str]:
    flags, custom = {}, {}
    for name, quantity in resources.items():
        amount = parse_quantity(quantity)
        flag = "num-gpus" if is_gpu(name.lower()) else {"cpu": "num-cpus", "memory": "memory"}.get(name.lower())
        if flag:
            flags[flag] = str(math.ceil(amount))
        else:
            custom[name] = float(amount) if amount % 1 else int(amount)
    return {**flags, **({"resources": json.dumps(custom, sort_keys=True)} if custom else {})}
