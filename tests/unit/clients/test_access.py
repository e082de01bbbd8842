import json
from contextlib import contextmanager

import pytest
import yaml

from rayservice.clients.kube.access import Permission, granted_by, permissions_for, require_access
from rayservice.clients.kube.api import Api
from rayservice.clients.kube.credentials import Connection
from rayservice.manifests.generation import generation_objects
from rayservice.manifests.hosts import extras
from rayservice.manifests.metadata import Placement
from rayservice.manifests.network import network_policy
from rayservice.manifests.scaler import hosts_access
from rayservice.manifests.shared import shared_objects
from rayservice.model.scheduling import SCHEDULERS
from rayservice.state.errors import ClusterError
from tests.unit.clients.kubeconfigs import kubeconfig
from tests.unit.local_server import serving
from tests.unit.raw_configs import ROOT, config, load

RULES = yaml.safe_load((ROOT / "examples/deployer-role.yaml").read_text())["rules"]
OPTIONAL = {Permission("", "events", "create"), Permission("", "pods/log", "get")}
EVERYTHING = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}


def objects(**keys):
    place = Placement(load(config(**keys)), "ml", "owner")
    generation = [*generation_objects(place, "shop-1", b"key").values(), network_policy(place, "shop-1")]
    of_hosts = {**extras(place, "shop-1", (), lambda _: None), **hosts_access(place, "shop-1", ())}
    return [*shared_objects(place).values(), *generation, *of_hosts.values()]


@contextmanager
def authorizing(rules, allows=lambda attributes: False):
    def answer(request):
        if request.path.partition("?")[0].endswith("/selfsubjectrulesreviews"):
            return (403, {}) if rules is None else (201, {"status": {"resourceRules": rules}})
        return 201, {"status": {"allowed": allows(json.loads(request.body)["spec"]["resourceAttributes"])}}

    with serving(answer) as server:
        yield Api(Connection(kubeconfig=json.dumps(kubeconfig(server)))), server.requests


def test_the_example_role_is_what_a_service_with_every_kind_needs_and_no_more():
    workers = {"cpu": {"replicas": {"min": 1, "max": 3}}}
    doors, monitoring = {"ingress": {}, "route": {"gateway": "public"}}, {"podMonitor": True, "alerts": True}
    fullest = objects(**doors, workers=workers, faultTolerance={"rocksdb": {}}, monitoring=monitoring)
    for scheduler in SCHEDULERS:
        fullest += objects(workers={"pair": {"hosts": 2}}, scheduling={"scheduler": scheduler, "queue": "ml"})
    assert set(granted_by(RULES)) == permissions_for(fullest) | OPTIONAL


@pytest.mark.parametrize("rules", [RULES, [EVERYTHING]], ids=["example", "admin"])
def test_a_role_that_is_enough_takes_one_call(rules):
    with authorizing(rules) as (api, requests):
        require_access(api, "ml", objects())
    assert len(requests) == 1


def test_all_that_neither_the_rules_nor_another_authorizer_allow_is_named():
    def allows(asked):
        return asked["subresource"] != "portforward" and (asked["resource"], asked["verb"]) != ("deployments", "watch")

    by_name = {**EVERYTHING, "resourceNames": ["other"]}
    with authorizing([by_name], allows) as (api, _), pytest.raises(ClusterError) as caught:
        require_access(api, "ml", objects())
    assert str(caught.value).splitlines()[1:] == ["  pods/portforward: create, get", "  deployments.apps: watch"]


def test_a_kind_that_the_service_lacks_need_only_be_listed():
    assert {item.verb for item in permissions_for(objects()) if item.resource == "ingresses"} == {"list"}


def test_a_server_that_will_not_say_stops_nothing():
    with authorizing(None) as (api, requests):
        require_access(api, "ml", objects())
    assert len(requests) == 1
