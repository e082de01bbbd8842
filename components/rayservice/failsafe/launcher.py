"""Creates and removes a failsafe's objects, with the deployer's credentials."""

from collections.abc import Sequence
from contextlib import suppress

from rayservice.clients.kube import formats
from rayservice.clients.kube.client import KubeClient
from rayservice.manifests import failsafe as manifests
from rayservice.model.fields import Document
from rayservice.model.groups import HEAD_GROUP
from rayservice.state import names
from rayservice.state.errors import ClusterError, Conflict, Refused
from rayservice.state.observations import LiveObject
from rayservice.state.record import Record

from .bundle import bundle
from .scope import scope_of
from .settings import Settings

_TRIES = 3


class Launcher:
    def __init__(self, cluster: KubeClient, secrets: Sequence[str]) -> None:
        self._cluster, self._secrets = cluster, list(secrets)

    def create(self, name: str, generation: str) -> None:
        """The Deployment gets its pod last, so that the pod finds all that it needs."""
        cluster = self._cluster
        head = self._require("Deployment", names.deployment_name(generation, HEAD_GROUP))["spec"]["template"]
        record = self._require("ConfigMap", names.record_name(cluster.service))
        scope = scope_of(cluster.live(), cluster.service, name, self._secrets_of_pods())
        settings = Settings(
            name=name,
            namespace=cluster.namespace,
            service=cluster.service,
            scope=scope,
            secrets=self._secrets,
            started_file=manifests.STARTED_FILE,
        )
        files = {manifests.BUNDLE: bundle(), manifests.SETTINGS: settings.model_dump_json().encode()}
        self._create(manifests.deployment(name, cluster.service, head, record))
        made = self._require("Deployment", name)
        for manifest in manifests.dependents(made, scope.rules(), files, self._pull_secrets(head)):
            self._create(manifest)
        cluster.scale(LiveObject("Deployment", name), 1, None)

    def is_started(self, name: str) -> bool:
        """Raises if Kubernetes refuses to create its pod."""
        pods = self._cluster.listed("Pod", {names.FAILSAFE_LABEL: name})
        if not pods and (refusal := formats.replica_failure(self._require("Deployment", name))):
            raise ClusterError(refusal)
        return any(item.get("started") for pod in pods for item in pod.get("status", {}).get("containerStatuses", ()))

    def names(self) -> list[str]:
        listed = self._cluster.listed("Deployment", {names.FAILSAFE_LABEL: self._cluster.service})
        return [item["metadata"]["name"] for item in listed]

    def remove(self, name: str) -> None:
        self._cluster.delete_regardless("Deployment", name)

    def abandon(self, name: str) -> None:
        with suppress(ClusterError):
            self._detached().delete_regardless("Deployment", name)

    def cancel(self, runner: str) -> Record | None:
        cluster = self._detached()
        for _ in range(_TRIES):
            with suppress(ClusterError):
                record, version = cluster.versioned_record()
                if cancelled := record and record.cancelled_by(runner):
                    cluster.write_record(cancelled, version, {})
                return cancelled or record
        return None

    def _detached(self) -> KubeClient:
        """For a run that was told to stop: its own client makes no more writes, and this one waits for nothing."""
        return self._cluster.with_api(self._cluster.api.detached())

    def _create(self, manifest: Document) -> None:
        with suppress(Conflict):  # The answer to an earlier try was lost.
            self._cluster.create(manifest)

    def _require(self, kind: str, name: str) -> Document:
        if (item := self._cluster.get(kind, name)) is None:
            raise ClusterError(f"{kind} {name} has been deleted. Run `pulumi up --refresh`.")
        return item

    def _secrets_of_pods(self) -> set[str]:
        kinds = {item.kind for item in self._cluster.objects()} & {"Deployment", "StatefulSet"}
        templates = (item["spec"]["template"] for kind in kinds for item in self._cluster.listed(kind))
        return {name for template in templates for name, _ in formats.secret_refs(template["spec"])}

    def _pull_secrets(self, head: Document) -> list[Document]:
        """Returns those that the head gets from its ServiceAccount."""
        with suppress(Refused):
            account = self._cluster.get("ServiceAccount", head["spec"].get("serviceAccountName", "default"))
            return list((account or {}).get("imagePullSecrets", ()))
        return []
