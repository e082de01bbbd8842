"""The component's own inputs, which are what a policy and a diff see of it."""

import json
from typing import Any

import pulumi

from rayservice.model.errors import KeyPath
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.scaler import scaler_specs
from rayservice.model.secrets import HIDDEN, hiding_secret_variables, variable_at
from rayservice.model.unknown import UNKNOWN

KEYS = ("spec", "standby", "image", "images")


def policy_inputs(service: ResolvedSpec) -> dict[str, Any]:
    """The images stand apart, since a policy that touches an unknown value is skipped in a preview."""
    releases = [service, service.standby] if service.standby else [service]
    pods = [group.pod()["spec"] for release in releases for group in release.groups]
    pods += [spec for release in releases for spec in scaler_specs(release)]
    images = {str(item.get("image")) for pod in pods for item in (*pod["containers"], *pod.get("initContainers", ()))}
    values = {
        "spec": _document(service),
        "standby": service.standby and _document(service.standby),
        "image": service.spec.image,
        "images": UNKNOWN if UNKNOWN in images else sorted(images),
    }
    exposed = [path for release in releases for path in release.secrets if not variable_at(path)]
    secret = {key: any(path[-1] == "image" or not key.startswith("image") for path in exposed) for key in KEYS}
    return {key: pulumi.Output.secret(value) if value and secret[key] else value for key, value in values.items()}


def _document(service: ResolvedSpec) -> str:
    spec = service.spec.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    spec["serve"] = hiding_secret_variables(spec["serve"], service.secrets)
    return json.dumps(_hiding_values({**spec, "name": service.name, "rayVersion": service.ray_version}), sort_keys=True)


def _hiding_values(value: Any, path: KeyPath = ()) -> Any:
    if not isinstance(value, dict):
        return value
    if variable_at(path) == path and value.get("secret"):
        return {**value, "value": HIDDEN}
    return {key: _hiding_values(item, (*path, key)) for key, item in value.items()}
