"""A service's HTTPRoute in the cluster: who reads it, and what the plan, the status and `watch` make of it."""

import asyncio
from types import SimpleNamespace

import pulumi
import pytest

from rayservice.cli.healer import judge
from rayservice.clients.kube.access import permissions_for
from rayservice.clients.ray.client import RayClient
from rayservice.component.graph import _plan
from rayservice.component.service import _status
from rayservice.manifests.metadata import Placement
from rayservice.manifests.shared import shared_objects
from rayservice.model.errors import RayServiceError
from rayservice.planner.healing import fingerprint
from rayservice.state.errors import ClusterError, Refused
from rayservice.state.names import DEPLOYED_KEY, OWNER_ANNOTATION
from rayservice.status.conditions import route_condition
from rayservice.status.read import read_status
from rayservice.status.report import is_healthy
from tests.unit.raw_configs import config, load
from tests.unit.status.test_watch import SHOP, step

ROUTE = {"gateway": "infra/public"}


@pytest.fixture(autouse=True)
def warned(world, monkeypatch):
    for item in world.objects.values():
        item["metadata"]["annotations"] = {OWNER_ANNOTATION: "owner"}
    said = []
    monkeypatch.setattr(pulumi.log, "warn", lambda text, *_: said.append(text))
    monkeypatch.setattr(pulumi.runtime, "is_dry_run", lambda: False)
    monkeypatch.setattr(RayClient, "tell", lambda *_: {})
    return said


def place(**keys):
    return Placement(load(config(**keys)), "ml", "owner")


def plan(world, **keys):
    placed = place(**keys)
    return asyncio.run(_plan(None, world.cluster, placed, shared_objects(placed)))


def add_route(world, *conditions, owner="owner"):
    world.add("httproutes", "shop", spec={}, status={"parents": [{"conditions": list(conditions)}]})
    world.objects["httproutes", "shop"]["metadata"] |= {"generation": 2, "annotations": {OWNER_ANNOTATION: owner}}


def deploy(world, **keys):
    world.stored[DEPLOYED_KEY] = plan(world, **keys)[1].model_dump_json(by_alias=True, exclude_none=True)


def refuse_gateway_api(world, status):
    """Returns the list of the calls that were refused."""
    get, refused = world.get, []

    def answer(path, **query):
        if "gateway.networking.k8s.io" not in path:
            return get(path, **query)
        refused.append(path)
        raise Refused(status, f"HTTP {status}")

    world.get = answer
    return refused


def verdict(kind="Accepted", status="True", reason="Accepted", generation=2):
    return {"type": kind, "status": status, "reason": reason, "message": "", "observedGeneration": generation}


def test_without_a_route_nothing_is_asked_of_gateway_api(world):
    refused = refuse_gateway_api(world, 403)
    deploy(world, ingress={})
    fingerprint(world.cluster, 0)
    assert route_condition(read_status(world.cluster)) == {}
    assert refused == []
    assert "route" not in world.stored[DEPLOYED_KEY]
    assert "httproutes" not in {item.resource for item in permissions_for(shared_objects(place(ingress={})).values())}


def test_a_cluster_without_the_kind_stops_an_update_and_warns_in_a_preview(world, warned, monkeypatch):
    refuse_gateway_api(world, 404)
    with pytest.raises(ClusterError, match=r"route: .* has no HTTPRoute .* Install Gateway API's CRDs") as caught:
        plan(world, route=ROUTE)
    monkeypatch.setattr(pulumi.runtime, "is_dry_run", lambda: True)
    plan(world, route=ROUTE)
    assert warned == [str(caught.value)]


def test_a_role_without_the_kind_is_told_every_verb(world):
    def ask(path, review):
        asked = review["spec"].get("resourceAttributes", {})
        return {"status": {"allowed": asked.get("resource") != "httproutes"}}

    refuse_gateway_api(world, 403)
    world.ask = ask
    with pytest.raises(ClusterError) as caught:
        plan(world, route=ROUTE)
    verbs = "create, delete, get, list, patch, watch"
    assert str(caught.value).splitlines()[1:] == [f"  httproutes.gateway.networking.k8s.io: {verbs}"]


def test_a_missing_route_is_drift_and_one_that_exists_is_imported(world):
    def seen():
        found, _ = plan(world, route=ROUTE)
        return "HTTPRoute/shop" in found.existing, "HTTPRoute/shop is missing" in [item.text for item in found.drift]

    assert seen() == (False, True)
    add_route(world)
    assert seen() == (True, False)


def test_anothers_route_is_taken_only_with_adopt(world):
    add_route(world, owner=None)
    with pytest.raises(RayServiceError, match="HTTPRoute ml/shop already exists"):
        plan(world, route=ROUTE)
    assert "HTTPRoute/shop" in plan(world, route=ROUTE, service={"adopt": True})[0].existing


@pytest.mark.parametrize(
    ("conditions", "status", "reason", "words"),
    [
        ([verdict(), verdict("ResolvedRefs")], "True", "Accepted", "has accepted"),
        ([verdict(status="False", reason="UnsupportedValue")], "False", "UnsupportedValue", "route.timeout: gateway"),
        ([verdict(), verdict("ResolvedRefs", "False", "BackendNotFound")], "False", "BackendNotFound", "refuses"),
        ([verdict(generation=1)], "Unknown", "Pending", "no Gateway has answered"),
        ([], "Unknown", "Pending", "check route.gateway"),
        (None, "False", "RouteNotFound", "has been deleted"),
    ],
)
def test_the_status_and_the_update_tell_the_gateways_verdict(world, warned, conditions, status, reason, words):
    deploy(world, route=ROUTE)
    if conditions is not None:
        add_route(world, *conditions)
    found = asyncio.run(_status(SimpleNamespace(cluster=world.cluster, place=place(route=ROUTE))))
    condition = route_condition(found)
    assert (condition["status"], condition["reason"], is_healthy(found)) == (status, reason, status != "False")
    assert words in condition["message"]
    assert [words in text for text in warned] == ([] if status == "True" else [True])


def test_a_reader_without_the_right_still_gets_the_status(world):
    deploy(world, route=ROUTE)
    refuse_gateway_api(world, 403)
    status = read_status(world.cluster)
    assert (route_condition(status)["reason"], is_healthy(status)) == ("RouteUnreadable", True)


def test_watch_notices_an_edit_or_a_deletion_and_heals_it(world):
    deploy(world, route=ROUTE)
    deleted = fingerprint(world.cluster, 0)
    add_route(world)
    before = fingerprint(world.cluster, 0)
    add_route(world, verdict())
    assert fingerprint(world.cluster, 0) == before != deleted
    world.objects["httproutes", "shop"]["spec"] = {"hostnames": ["other.example.com"]}
    assert fingerprint(world.cluster, 0) != before

    healing = judge([step("update", "kubernetes:gateway.networking.k8s.io/v1:HTTPRoute", "shop-route")], [SHOP])
    assert (healing.needs, healing.beyond) == (("update HTTPRoute shop-route",), ())
