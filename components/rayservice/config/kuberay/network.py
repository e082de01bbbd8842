"""`networkPolicy`. KubeRay lists rules for each group, and we list peers for each kind of port."""

import copy
from collections.abc import Iterator

from rayservice.model.errors import KeyPath
from rayservice.model.fields import Document
from rayservice.model.ports import DASHBOARD_PORT_NAME, HEAD_PORTS, NODE_PORTS, SERVE_PORT_NAME
from rayservice.state.names import NOTHING

from .conversion import CLUSTER, Conversion
from .routing import listening_port

_POLICY: KeyPath = (*CLUSTER, "networkPolicy")
_NOBODY = [{"podSelector": {"matchLabels": NOTHING}}]
_OWN_POLICY = "Write a NetworkPolicy that selects pulumi-rayservice/service"

Rules = list[tuple[KeyPath, Document]]
Port = tuple[str, object]
"""Its name and number."""


def convert_network_policy(result: Conversion, cluster: Document) -> None:
    policy = cluster.get("networkPolicy")
    if policy is None:
        return
    mode = policy.get("mode", "DenyAll")
    if mode != "DenyAllIngress":
        result.warn((*_POLICY, "mode"), f"what the pods reach is not limited, and no egressRules apply. {_OWN_POLICY}")
    if mode == "DenyAllEgress":
        return
    groups = list(_rules_by_group(policy, cluster))
    head = cluster.get("headGroupSpec", {})
    flags = {**NODE_PORTS, **HEAD_PORTS, **head.get("rayStartParams", {})}
    ports: dict[str, Port] = {
        "serveFrom": (SERVE_PORT_NAME, listening_port(result)),
        "metricsFrom": ("metrics", flags["metrics-export-port"]),
        "dashboardFrom": (DASHBOARD_PORT_NAME, flags["dashboard-port"]),
    }
    for key, port in ports.items():
        _peers(result, key, port, groups[:1] if key == "dashboardFrom" else groups, bool(head.get("enableIngress")))
    known = {str(part) for port in ports.values() for part in port}
    for origin, rule in dict(item for rules in groups for item in rules).items():
        if not all(entry.get("port") in known and "endPort" not in entry for entry in rule.get("ports") or [{}]):
            result.warn(origin, f"only opens the ports of Serve, the metrics and the dashboard. {_OWN_POLICY} for more")


def _rules_by_group(policy: Document, cluster: Document) -> Iterator[Rules]:
    """Yields each group's ingress rules, the head's first. A group's own entry replaces `worker`."""
    sections = {
        entry.get("groupName"): ((*_POLICY, "workerGroups", index), entry)
        for index, entry in enumerate(policy.get("workerGroups", []))
    }
    usual = (*_POLICY, "worker"), policy.get("worker", {})
    workers = (sections.get(group.get("groupName"), usual) for group in cluster.get("workerGroupSpecs", []))
    for origin, section in (((*_POLICY, "head"), policy.get("head", {})), *workers):
        yield [((*origin, "ingressRules", index), rule) for index, rule in enumerate(section.get("ingressRules", []))]


def _peers(result: Conversion, key: str, port: Port, groups: list[Rules], has_ingress: bool) -> None:
    each = [_admitted(rules, port) for rules in groups]
    peers = _admitted([item for rules in groups for item in rules], port)
    if any(own is not None and (peers is None or len(own) < len(peers)) for own in each):
        result.warn(_POLICY, f"whoever may reach one group's {port[0]} port may reach every group's. Make them agree")
    is_closed = key == "dashboardFrom" and not has_ingress  # Unless peers are listed.
    if is_closed and peers is None:
        result.warn(_POLICY, f"the dashboard is not opened to everyone. Give its rule a `from`, or set {key}")
    elif key == "serveFrom" and peers == []:
        result.warn(_POLICY, "no rule admits anyone to the serve port, so no client reaches the service. Add one")
    result.set(("networkPolicy", key), copy.deepcopy(_NOBODY) if peers == [] and not is_closed else peers, _POLICY)


def _admitted(rules: Rules, port: Port) -> list[Document] | None:
    """Returns the peers that the rules admit to a port, or None if they admit anyone."""
    peers: list[Document] = []
    for _, rule in rules:
        if any(_covers(entry, port) for entry in rule.get("ports") or [{}]):
            if not rule.get("from"):
                return None
            peers += (peer for peer in rule["from"] if peer not in peers)
    return peers


def _covers(entry: Document, port: Port) -> bool:
    given, number = entry.get("port"), str(port[1])
    if entry.get("protocol", "TCP") != "TCP":
        return False
    if given is not None and given.isdecimal() and number.isdecimal():
        return int(given) <= int(number) <= entry.get("endPort", int(given))
    return given in (None, port[0])
