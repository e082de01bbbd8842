"""What a deployer must be allowed, and asking the API server whether it is.

Found late, a missing verb stops a rollout half way. Pulumi's provider waits for ever on a kind that it cannot watch.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import groupby, product
from typing import NamedTuple

from rayservice.model.fields import Document
from rayservice.state import names
from rayservice.state.errors import ClusterError, Refused

from .api import Api

_REVIEWS = "/apis/authorization.k8s.io/v1"
_OF_OWN_KINDS = ("get", "list", "watch", "create", "patch", "delete")
_OF_OTHER_KINDS = {
    ("", "pods"): ("list", "patch", "delete"),
    ("", "pods/portforward"): ("get", "create"),
    ("", "events"): ("list", "watch"),
    ("discovery.k8s.io", "endpointslices"): ("list",),
}
_ASKED_AT_ONCE = 4


class Permission(NamedTuple):
    group: str
    resource: str
    verb: str


def permissions_for(objects: Iterable[Document]) -> set[Permission]:
    """To deploy a service of these objects. Only those who hold a Role's verbs may make it."""
    needed = {Permission(*place, verb) for place, verbs in _OF_OTHER_KINDS.items() for verb in verbs}
    needed |= {_permission(kind, "list") for kind in names.API_VERSIONS}
    for item in objects:
        needed |= {_permission(names.kind_of(item), verb) for verb in _OF_OWN_KINDS}
        needed |= set(granted_by(item.get("rules", ())))
    return needed


def granted_by(rules: Iterable[Document]) -> Iterator[Permission]:
    for rule in rules:
        yield from map(Permission._make, product(*(rule.get(key) or () for key in ("apiGroups", "resources", "verbs"))))


def require_access(api: Api, namespace: str, objects: Iterable[Document]) -> None:
    """Raises with all that is missing. A server that will not say is given the benefit of the doubt."""
    try:
        listed = _listed(api, namespace)
        unlisted = sorted(item for item in permissions_for(objects) if not _is_among(item, listed))
        # Only RBAC can list its rules. A cloud's own authorizer may allow more, and must be asked verb by verb.
        with ThreadPoolExecutor(_ASKED_AT_ONCE) as threads:
            allowed = list(threads.map(partial(_is_allowed, api, namespace), unlisted))
    except Refused:
        return
    if missing := [item for item, is_allowed in zip(unlisted, allowed, strict=True) if not is_allowed]:
        lines = [
            f"  {'.'.join(filter(None, (resource, group)))}: {', '.join(item.verb for item in items)}"
            for (group, resource), items in groupby(missing, lambda item: item[:2])
        ]
        heading = f"In namespace {namespace}, the deployer lacks these verbs. Grant them to its Role:"
        raise ClusterError("\n".join([heading, *lines]))


def _permission(kind: str, verb: str) -> Permission:
    return Permission(names.ALL_API_VERSIONS[kind].rpartition("/")[0], names.resource_of(kind), verb)


def _is_among(wanted: Permission, listed: frozenset[Permission]) -> bool:
    return any(Permission(*spelling) in listed for spelling in product(*((part, "*") for part in wanted)))


@cache
def _listed(api: Api, namespace: str) -> frozenset[Permission]:
    status = api.ask(f"{_REVIEWS}/selfsubjectrulesreviews", {"spec": {"namespace": namespace}})["status"]
    return frozenset(granted_by(rule for rule in status.get("resourceRules") or () if not rule.get("resourceNames")))


@cache
def _is_allowed(api: Api, namespace: str, wanted: Permission) -> bool:
    resource, _, subresource = wanted.resource.partition("/")
    attributes = {**wanted._asdict(), "namespace": namespace, "resource": resource, "subresource": subresource}
    review = api.ask(f"{_REVIEWS}/selfsubjectaccessreviews", {"spec": {"resourceAttributes": attributes}})
    return bool(review["status"]["allowed"])
