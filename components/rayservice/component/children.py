"""Registering Kubernetes objects with Pulumi."""

from collections.abc import Collection, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

import pulumi

from rayservice.model.fields import Document
from rayservice.model.unknown import UNKNOWN

FROZEN = ["metadata", "spec", "data", "binaryData", "rules", "roleRef", "subjects"]
"""A generation never changes under Pulumi, not even when a new release of this package would render it otherwise."""


class KubernetesObject(pulumi.CustomResource):
    """The resource that pulumi_kubernetes would register, without its seconds of imports or its renaming of keys."""

    metadata: pulumi.Output[Document]

    def __init__(self, name: str, manifest: Document, secrets: Collection[str], opts: pulumi.ResourceOptions) -> None:
        kind, api_version = manifest["kind"], manifest["apiVersion"]
        self.key = f"{kind}/{manifest['metadata']['name']}"
        props = {key: _marked(value, secrets) for key, value in manifest.items() if key in ("spec", "metadata")}
        # These say where the object is, and come from keys that may not be secret.
        props["metadata"] |= {key: manifest["metadata"][key] for key in ("name", "namespace", "labels")}
        defaults = pulumi.ResourceOptions(version=_provider_version())
        if kind == "Secret":
            # Each run draws other tokens, so a preview must not promise these. Those of a Secret that exists stay.
            is_drawn_again = pulumi.runtime.is_dry_run() and not opts.import_
            props["data"] = UNKNOWN if is_drawn_again else pulumi.Output.secret(manifest["data"])
            defaults.additional_secret_outputs = ["data"]
        elif kind == "RoleBinding" and pulumi.runtime.is_dry_run() and not opts.import_:
            # Unless the deployer may bind any Role, Kubernetes refuses a dry run while this one does not exist.
            props["roleRef"] = {**manifest["roleRef"], "name": UNKNOWN}
        elif opts.ignore_changes == FROZEN and not opts.import_:
            # The user's archive would bury a diff, and Pulumi leaves only secrets out of one.
            props |= {key: pulumi.Output.secret(manifest[key]) for key in ("data", "binaryData") if key in manifest}
        token = f"kubernetes:{'core/v1' if api_version == 'v1' else api_version}:{kind}"
        super().__init__(token, name, {**manifest, **props}, defaults.merge(opts))

    @property
    def uid(self) -> pulumi.Output[str]:
        """Unknown in a preview of its creation, which has no id. The uid of a dry run would break a saved plan."""
        uid = self.metadata.apply(lambda metadata: str(metadata.get("uid", "")))
        if pulumi.runtime.is_dry_run():
            uid = pulumi.Output.all(uid, self.id).apply(lambda known: known[0] or UNKNOWN)
        return pulumi.Output.unsecret(uid)


def uids(objects: Sequence[KubernetesObject]) -> dict[str, pulumi.Output[str]]:
    return {item.key: item.uid for item in objects}


def holds_secret(value: Any, secrets: Collection[str]) -> bool:
    if isinstance(value, dict | list):
        return any(holds_secret(item, secrets) for item in (value.values() if isinstance(value, dict) else value))
    return any(secret in str(value) or secret.replace("$", "$$") in str(value) for secret in secrets)


def _marked(value: Any, secrets: Collection[str]) -> Any:
    """Wraps whatever holds a secret's text, so that it is encrypted in the state and hidden in a diff."""
    if isinstance(value, dict):
        return {key: _marked(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_marked(item, secrets) for item in value]
    if isinstance(value, pulumi.Output):
        return value
    return pulumi.Output.secret(value) if holds_secret(value, secrets) else value


@cache
def _provider_version() -> str:
    return version("pulumi-kubernetes")
