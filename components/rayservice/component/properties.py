"""What the program hands to the dynamic providers. A stored format, as providers.py explains."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pulumi

from rayservice.manifests.metadata import Placement
from rayservice.model.unknown import UNKNOWN
from rayservice.planner.deployed import Deployed
from rayservice.planner.planner import PlanResult
from rayservice.state.history import Release
from rayservice.state.names import GUARD_TYPE

from .children import KubernetesObject, uids
from .providers import FORMAT, Props
from .target import Target

ROLLOUT_KEYS = (
    *("format", "namespace", "service", "generation", "server", "connection"),
    *("plan", "secrets", "repairs", "reasons", "recovery", "deployed", "releases", "objects", "row"),
)
"""The Rollout is registered before their values are known."""


@dataclass(frozen=True)
class Properties:
    component_urn: str
    place: Placement
    target: Target

    def of_guard(self, name: str, generation: str, objects: Sequence[KubernetesObject]) -> Props:
        row = pulumi.create_urn(name, GUARD_TYPE, self.component_urn)
        return self._shared(row, generation, objects)

    def of_rollout(
        self,
        found: PlanResult,
        deployed: Deployed,
        releases: Mapping[str, Release],
        objects: Sequence[KubernetesObject],
        has_unknowns: bool,
    ) -> Props:
        """The plan is one JSON text, since Pulumi turns whole numbers into floats."""
        service = self.place.service
        plan = json.dumps(found.plan.model_dump(mode="json", by_alias=True), sort_keys=True)
        told = {name: release.model_dump(mode="json", by_alias=True) for name, release in releases.items()}
        paths = [path for release in service.releases for path in release.secrets]
        is_secret = any(path[0] in ("serve", "rollout", "traffic") or "replicas" in path[-2:] for path in paths)
        # The update draws another key than its preview did, and so gets other hashes.
        is_keyed = any(release.secrets or release.spec.roll_on for release in service.releases)
        has_unknowns |= is_keyed and found.is_key_new and pulumi.runtime.is_dry_run()
        return {
            # On the Rollout's own row, Pulumi's list of changed properties would push the progress off the screen.
            **self._shared(self.component_urn, found.plan.generation, objects),
            "plan": UNKNOWN if has_unknowns else pulumi.Output.secret(plan) if is_secret else plan,
            "secrets": pulumi.Output.secret(service.secret_texts) if service.secret_texts else [],
            "repairs": [item.text for item in found.drift],
            "reasons": [item.reason.value for item in found.drift],
            "recovery": found.recovery,
            "deployed": UNKNOWN if has_unknowns else deployed.model_dump_json(by_alias=True, exclude_none=True),
            "releases": UNKNOWN if has_unknowns else pulumi.Output.secret(json.dumps(told, sort_keys=True)),
        }

    def _shared(self, row: pulumi.Input[str], generation: str, objects: Sequence[KubernetesObject]) -> Props:
        """`row` is the URN of the resource that shows the progress. A provider is told no URN."""
        return {**self.of_login(), "generation": generation, "objects": uids(objects), "row": row}

    def of_login(self) -> Props:
        target = self.target
        connection = target.connection.model_dump_json(exclude_none=True)
        return {
            "format": FORMAT,
            "namespace": self.place.namespace,
            "service": self.place.service.name,
            "server": target.api.server if target.api else UNKNOWN,
            "connection": pulumi.Output.secret(connection) if target.connection.kubeconfig else connection,
        }
