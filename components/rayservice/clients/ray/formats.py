"""The replies of Ray's dashboard and of the pods' agents as observations. Whole replies hold secrets; these do not."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rayservice.health.quoting import without_advice
from rayservice.model.fields import Document
from rayservice.pod.versions import parse_version
from rayservice.state.observations import (
    Application,
    Deployment,
    Latencies,
    RayNode,
    Report,
    Serve,
    SplitReport,
    Window,
)

Bundles = Sequence[Mapping[str, float]]

_IMPLICIT = "node:__internal_implicit_resource_"
_REPLICA_GROUP = "SERVE_REPLICA::"
_ACTOR_OPTIONS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}


class PlacementGroup(NamedTuple):
    bundles: Bundles
    nodes: frozenset[str]


def serve(reply: Document, placed: Mapping[str, PlacementGroup] | None = None) -> Serve:
    """`placed` is from `placement_groups`. Serve itself tells only the bundles that its config lists."""
    applications = {
        name: Application(
            name=name,
            status=item["status"],
            message=without_advice(item.get("message") or ""),
            deployments=tuple(_placed_deployment(name, item, key, placed or {}) for key in item.get("deployments", {})),
            deployed_at=item.get("last_deployed_time_s") or 0,
            has_route=item.get("route_prefix") is not None,
        )
        for name, item in reply["applications"].items()
    }
    return Serve(applications, tuple((proxy["node_ip"], proxy["status"]) for proxy in reply["proxies"].values()))


def placement_groups(reply: Document) -> dict[str, PlacementGroup]:
    """From Ray's placement groups, by replica id. Serve names a replica's group `SERVE_REPLICA::app#deployment#id`."""
    return {
        group["name"].rpartition("#")[2]: PlacementGroup(
            [bundle["unit_resources"] for bundle in group["bundles"]],
            frozenset(bundle["node_id"] for bundle in group["bundles"] if bundle.get("node_id")),
        )
        for group in reply["data"]["result"]["result"]
        if group["name"].startswith(_REPLICA_GROUP)
    }


def nodes(reply: Document) -> tuple[RayNode, ...]:
    listed = reply["data"]["result"]["result"]
    alive = (node for node in listed if node["state"] == "ALIVE")
    return tuple(RayNode(node["node_ip"], node["resources_total"], node.get("node_id", "")) for node in alive)


def report(reply: Document | None) -> Report | None:
    if reply is None:
        return None
    recent, waiting = reply.get("recent"), reply.get("waiting", {})
    return Report(
        in_flight=reply["inFlight"],
        quiet_for=reply["quietFor"],
        answered=reply["answered"],
        errors=reply["errors"],
        oldest=tuple(reply["oldest"]),
        oom_kills=reply["oomKills"],
        unhealthy_for={part: seconds for part, seconds in reply.get("sickFor", {}).items() if seconds is not None},
        replicas=reply.get("replicas"),
        term=reply.get("term", 0),
        routes=reply.get("routes", {}),
        waiting=tuple((route, float(age), count) for route, ages in waiting.items() for age, count in ages.items()),
        recent=recent
        and Window(recent["seconds"], recent["routes"], recent["longest"], _buckets(recent.get("latencies"))),
        unseen=tuple(reply.get("unseen", ())),
        routes_to=None if reply.get("routesTo") is None else frozenset(reply["routesTo"]),
        forwarding=reply.get("forwarding", False),
        ray=parse_version(reply["ray"]) if "ray" in reply else None,
        lacks_auth=reply.get("lacksAuth", False),
        latencies=_buckets(reply.get("latencies")),
        pending=_buckets(reply.get("pending")),
        can_split=reply.get("canSplit"),
        splits={
            kind: SplitReport(item["generation"], item["isOn"], item["weight"], item["counts"])
            for kind, item in reply.get("splits", {}).items()
        },
    )


def _buckets(routes: Document | None) -> Latencies:
    return {route: {int(key): count for key, count in counts.items()} for route, counts in (routes or {}).items()}


def _placed_deployment(name: str, application: Document, key: str, placed: Mapping[str, PlacementGroup]) -> Deployment:
    """Takes the newest replica's bundles. The config's may be ahead of the counts until the application runs."""
    item, configured = application["deployments"][key], application.get("deployed_app_config") or {}
    listed: Document = next((entry for entry in configured.get("deployments") or () if entry["name"] == key), {})
    staying = [replica for replica in item["replicas"] if replica["state"] != "STOPPING"]
    newest: Document = max(staying, key=lambda replica: replica.get("start_time_s") or 0, default={})
    bundles = group.bundles if (group := placed.get(newest.get("replica_id", ""))) else ()
    if application["status"] == "RUNNING":
        bundles = listed.get("placement_group_bundles") or bundles
    is_as_listed = list(bundles) == listed.get("placement_group_bundles")
    running = (placed.get(replica.get("replica_id", "")) for replica in staying if replica["state"] != "STARTING")
    return replace(
        _deployment(name, key, item, bundles),
        strategy=(is_as_listed and listed.get("placement_group_strategy")) or "PACK",
        spans=tuple(group.nodes for group in running if group and len(group.nodes) > 1),
    )


def _actor_needs(item: Document) -> Mapping[str, float]:
    """An older Ray has no `required_resources`."""
    options = (item.get("deployment_config") or {}).get("ray_actor_options") or {}
    given = {name: options.get(key) or 0 for name, key in _ACTOR_OPTIONS.items()} | (options.get("resources") or {})
    needs: Mapping[str, float] = item.get("required_resources") or given
    return needs


def _without_unneeded(resources: Mapping[str, float]) -> dict[str, float]:
    return {key: amount for key, amount in resources.items() if amount and not key.startswith(_IMPLICIT)}


def _deployment(application: str, name: str, item: Document, bundles: Bundles) -> Deployment:
    config = item.get("deployment_config") or {}
    # Ray 2.9 tells no target. It lists every replica that it wants, also those that find no room.
    target = item.get("target_num_replicas", sum(replica["state"] != "STOPPING" for replica in item["replicas"]))
    bounds: dict[str, int] = config.get("autoscaling_config") or {}
    needs = Counter[str]()
    for part in bundles or [_actor_needs(item)]:  # The actor takes its share out of the first bundle.
        needs.update(part)
    return Deployment(
        application=application,
        name=name,
        status=item["status"],
        message=without_advice(item.get("message") or ""),
        target=target,
        min_replicas=min(target, bounds["min_replicas"]) if "min_replicas" in bounds else target,
        replica_states=tuple(replica["state"] for replica in item["replicas"]),
        needs=_without_unneeded(needs),
        max_per_node=config.get("max_replicas_per_node"),
        shutdown_timeout=config.get("graceful_shutdown_timeout_s", 20),
        replica_ids=frozenset(replica.get("replica_id", "") for replica in item["replicas"]),
        max_replicas=bounds.get("max_replicas", 0),
        bundles=tuple(map(_without_unneeded, bundles)),
        unplaced=sum(replica["state"] == "STOPPING" and not replica.get("node_id") for replica in item["replicas"]),
    )
