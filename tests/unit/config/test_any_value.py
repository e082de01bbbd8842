"""Every value of a rich config and of a rich manifest, replaced in turn."""

import copy

import pytest

from rayservice.config.documents import read_yaml
from rayservice.manifests.generation import generation_objects
from rayservice.manifests.metadata import Placement
from rayservice.manifests.shared import shared_objects
from rayservice.model.errors import ConfigError
from rayservice.model.secrets import Secret
from rayservice.model.unknown import UNKNOWN
from tests.unit.raw_configs import ROOT, config, identity, load, manifest, ray

SOURCE = {"valueFrom": {"secretKeyRef": {"name": "keys", "key": "one"}}}
NATIVE = config(
    {"num_replicas": 2, "ray_actor_options": {"num_gpus": 1}, "user_config": {"a": [1]}},
    {"route_prefix": "/fruit", "runtime_env": {"env_vars": {"A": "b"}, "py_modules": ["s3://bucket/a.zip"]}},
    {"http_options": {"port": 8100}, "grpc_options": {"grpc_servicer_functions": ["a.b"]}},
    name="shop",
    rayVersion="2.61.0",
    code="examples/shop",
    labels={"team": "shop"},
    env={"A": "b", "B": SOURCE, "C": {"value": "d"}},
    envFrom=[{"secretRef": {"name": "keys"}}],
    head={"cpu": 1, "memory": "2Gi", "rayStartParams": {"port": 6380, "resources": '{"a": 1}'}},
    workers={"gpu": {"gpu": 1, "replicas": {"min": 2, "max": 2}}},
    template={
        "metadata": {"labels": {"a": "b"}},
        **ray(
            {"name": "log", "image": "busybox:1.37"},
            pod={"volumes": [{"name": "data", "emptyDir": {}}]},
            ports=[{"name": "serve", "containerPort": 8100}],
            volumeMounts=[{"name": "data", "mountPath": "/data"}],
            resources={"limits": {"cpu": 2}},
        ),
    },
    service={"excludeHead": True, "spec": {"ports": [{"name": "serve", "port": 80, "targetPort": 8100}]}},
    route={"gateway": "infra/public", "listener": "https", "hosts": ["a.example.com"], "https": True, "timeout": "1h"},
    dashboard={"ingress": {"host": "ray.example.com"}},
    rollout={"bake": "1m", "checks": [{"path": "/", "headers": {"A": "b"}, "expect": {"status": 200}}, {"path": "/b"}]},
    faultTolerance={"redis": {"address": "redis:6379", "password": "text"}},
    rollOn=["secret/keys"],
    allowKeys=["other"],
)
OLD = manifest(
    {
        "serveConfigV2": None,
        "serveConfig": {"importPath": "a.b", "deployments": [{"name": "A", "userConfig": "a: 1", "routePrefix": "/a"}]},
        "serveService": {"metadata": {"name": "door"}, "spec": {"ports": [{"name": "serve", "port": 80}]}},
        "upgradeStrategy": {"type": "None"},
    },
    {"gcsFaultToleranceOptions": {"redisAddress": "redis:6379", "redisPassword": SOURCE}},
    {"enableIngress": True, "ingressOptions": {"tls": [{"secretName": "tls"}]}},
    {"resources": {"cpu": 1}, "labels": {"zone": "a"}},
    {"annotations": {"ray.io/initializing-timeout": "5m"}},
)
CONFIGS = {
    "native": NATIVE,
    "old": {"manifest": OLD},
    "new": {"manifest": read_yaml(ROOT / "tests/manifests/shop.yaml")},
}


def paths(value, path=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*path, key)
        yield from paths(item, (*path, key))


def variations(raw, change):
    for path in paths(raw):
        holder = changed = copy.deepcopy(raw)
        for part in path[:-1]:
            holder = holder[part]
        holder[path[-1]] = change(holder[path[-1]])
        yield path, changed


def use(raw):
    service = load(raw)
    place = Placement(service, "default", "owner")
    return identity(service), generation_objects(place, "shop-1", b"key"), shared_objects(place)


def failures(raw, change, accepted=()):
    found = {}
    for path, changed in variations(raw, change):
        try:
            use(changed)
        except accepted:
            continue
        except Exception as error:
            found[path] = repr(error)
    return found


@pytest.mark.parametrize("name", CONFIGS)
def test_an_unknown_value_never_causes_an_error(name):
    assert failures(CONFIGS[name], lambda _: UNKNOWN) == {}


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("junk", [None, "x y", -1.5, [None], {"x": [1]}], ids=repr)
def test_a_wrong_value_gives_a_message_or_works(name, junk):
    assert failures(CONFIGS[name], lambda _: junk, ConfigError) == {}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_secret_gives_a_message_or_works(name):
    assert failures(CONFIGS[name], Secret, ConfigError) == {}
