"""What one failsafe may touch: the objects that its update has, by name. Its Role and its client both follow this."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from rayservice.clients.kube.api import Api
from rayservice.clients.kube.client import KubeClient
from rayservice.model.fields import Document, Model
from rayservice.model.scheduling import KUEUE
from rayservice.state import names
from rayservice.state.errors import Conflict, Refused
from rayservice.state.history import EVIDENCE, INDEX
from rayservice.state.live import Live

_OF_A_GENERATION = ("Secret", "Deployment", "StatefulSet", "PodDisruptionBudget")
_FORBIDDEN = 403
# RBAC cannot name these, since their names are generated.
_UNNAMED = [
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "patch", "delete"]},
    {"apiGroups": [""], "resources": ["pods/portforward"], "verbs": ["get", "create"]},
    {"apiGroups": [""], "resources": ["events"], "verbs": ["list", "create"]},
    {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list"]},
]
_KUEUE = {"apiGroups": ["kueue.x-k8s.io"], "resources": ["workloads"], "verbs": ["list", "patch"]}
_LISTED = ("Pod", "Event", "EndpointSlice")


class Scope(Model):
    changed: dict[str, list[str]]
    """By kind, the objects that it may read and patch."""
    read_secrets: list[str]
    """Those of the user's that the pods read. It hides their values in its messages, and one may hold Ray's token."""
    deleted: list[str]
    """Its own Deployment, and those that only pull images."""
    has_kueue_gangs: bool
    """A gang that it stops must be taken out of the queue."""

    def names_of(self, kind: str) -> list[str]:
        more = {"Secret": self.read_secrets, "Deployment": self.deleted}
        return sorted({*self.changed.get(kind, ()), *more.get(kind, ())})

    def rules(self) -> list[Document]:
        named = [(kind, "", found, ["get", "patch"]) for kind, found in self.changed.items()]
        named += [
            ("StatefulSet", "/scale", self.changed.get("StatefulSet", []), ["patch"]),
            ("Secret", "", self.read_secrets, ["get"]),
            ("Deployment", "", self.deleted, ["get", "delete"]),
        ]
        rules = [
            {
                "apiGroups": [names.ALL_API_VERSIONS[kind].rpartition("/")[0]],
                "resources": [names.resource_of(kind) + subresource],
                "resourceNames": found,
                "verbs": verbs,
            }
            for kind, subresource, found, verbs in named
            if found  # A rule with no names is for every object.
        ]
        return [*rules, *_UNNAMED, *([_KUEUE] if self.has_kueue_gangs else [])]


def scope_of(live: Live, service: str, failsafe: str, read_secrets: Iterable[str]) -> Scope:
    changed = defaultdict(set, ConfigMap={names.record_name(service)})
    for item in live.objects:
        if item.kind == "Service" or (item.generation and item.kind in _OF_A_GENERATION):
            changed[item.kind].add(item.name)
    pullers = {names.puller_name(group.generation, group.name) for group in live.groups}
    changed["Deployment"] |= pullers
    changed["Secret"] |= {names.archive_name(service, part) for part in (INDEX, EVIDENCE)}
    return Scope(
        changed={kind: sorted(found) for kind, found in changed.items()},
        read_secrets=sorted(set(read_secrets) - changed["Secret"]),
        deleted=sorted({failsafe, *pullers}),
        has_kueue_gangs=any(group.members and group.queue.startswith(f"{KUEUE}/") for group in live.groups),
    )


class ScopedClient(KubeClient):
    """Reads each object by its name, since the right to list Secrets is the right to read all of them."""

    def __init__(self, api: Api, namespace: str, service: str, scope: Scope) -> None:
        super().__init__(api, namespace, service)
        self._scope = scope

    def with_api(self, api: Api) -> "ScopedClient":
        return ScopedClient(api, self.namespace, self.service, self._scope)

    def get(self, kind: str, name: str) -> Document | None:
        return super().get(kind, name) if name in self._scope.names_of(kind) else None

    def create(self, manifest: Document) -> None:
        if self.get(manifest["kind"], manifest["metadata"]["name"]):
            raise Conflict("it exists")
        raise Refused(_FORBIDDEN, "the failsafe creates nothing")

    def listed(self, kind: str, selector: Mapping[str, str] | None = None, **query: str) -> list[Document]:
        if kind in _LISTED:
            return super().listed(kind, selector, **query)
        wanted = (self._ours if selector is None else selector).items()
        found = filter(None, (self.get(kind, name) for name in self._scope.changed.get(kind, ())))
        return [item for item in found if wanted <= item["metadata"].get("labels", {}).items()]
