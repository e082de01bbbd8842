"""Where a service lives, and the metadata that all of its objects share."""

from dataclasses import dataclass

from rayservice.model.fields import Document
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.scheduling import SCHEDULERS
from rayservice.state import names


@dataclass(frozen=True)
class Placement:
    service: ResolvedSpec
    namespace: str
    owner: str
    """The stack and component that the objects belong to."""

    def labels(self, generation: str | None = None) -> dict[str, str]:
        return {
            **names.service_labels(self.service.name),
            **self.service.spec.labels,
            names.SERVICE_LABEL: self.service.name,
            **({names.GENERATION_LABEL: generation} if generation else {}),
        }

    def object(
        self,
        kind: str,
        name: str,
        generation: str | None = None,
        labels: dict[str, str] | None = None,
        annotations: dict[str, str] | None = None,
        **content: object,
    ) -> Document:
        """Pulumi awaits none of them: pods are the rollout's to wait for, and an idle worker is never ready."""
        metadata = {
            "name": name,
            "namespace": self.namespace,
            "labels": {**self.labels(generation), **(labels or {}), names.SERVICE_LABEL: self.service.name},
            "annotations": {
                **(annotations or {}),
                **(self._more_kinds() if generation else {}),
                names.OWNER_ANNOTATION: self.owner,
                "pulumi.com/skipAwait": "true",
                "pulumi.com/patchForce": "true",
                "pulumi.com/deletionPropagationPolicy": "background",
            },
        }
        version = names.ALL_API_VERSIONS[kind]
        return {"apiVersion": version, "kind": names.bare_kind(kind), "metadata": metadata, **content}

    def _more_kinds(self) -> dict[str, str]:
        if not self.service.multi_host_groups:
            return {}
        given = self.service.spec.scheduling
        kinds = ("StatefulSet", SCHEDULERS[given.scheduler].pod_group if given else "")
        return {names.KINDS_ANNOTATION: ",".join(filter(None, kinds))}
