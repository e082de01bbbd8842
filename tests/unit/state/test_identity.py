"""The hashes are a stored format: a change to a literal here restarts every user's service."""

from pathlib import Path

import pytest

from rayservice.config.load import load_service
from rayservice.model.secrets import Secret
from rayservice.planner.planner import make_plan_offline
from rayservice.state.identity import identity_of, serve_digest

APP = {"name": "fruit", "route_prefix": "/fruit", "import_path": "fruit:app"}
CALC = {"name": "calc", "route_prefix": "/calc", "import_path": "calc:app"}
MINIMAL = {"image": "rayproject/ray:2.61.0", "serve": {"applications": [APP]}}
RICH = {
    "image": "rayproject/ray:2.61.0-gpu",
    "serve": {
        "http_options": {"port": 9100},
        "applications": [
            {**APP, "deployments": [{"name": "Stand", "num_replicas": 2, "user_config": {"price": 3}}]},
            {**CALC, "deployments": [{"name": "Adder", "autoscaling_config": {"min_replicas": 1, "max_replicas": 2}}]},
        ],
    },
    "labels": {"team": "ml"},
    "env": {"LEVEL": "info", "TOKEN": {"valueFrom": {"secretKeyRef": {"name": "hf", "key": "token"}}}},
    "envFrom": [{"configMapRef": {"name": "settings"}}],
    "serviceAccount": "shop",
    "head": {"cpu": 1, "memory": "4Gi", "rayStartParams": {"object-store-memory": "100000000"}},
    "workers": {
        "cpu": {"replicas": 2, "cpu": 4, "memory": "8Gi"},
        "gpu": {"cpu": 4, "memory": "8Gi", "gpu": 1, "template": {"spec": {"nodeSelector": {"pool": "a100"}}}},
    },
    "faultTolerance": {"redis": {"address": "redis:6379"}},
    "auth": {"secretName": "token"},
    "epoch": "2",
}


def load(config):
    return load_service("shop", config, Path())


def hashes(config, key=b"key", references=None):
    return identity_of(load(config), key, references or {}).model_dump()


def name_of(config, namespace="ml"):
    return make_plan_offline(load(config), namespace, "owner").plan.generation


def changed(before, after):
    return {part for part in before if before[part] != after[part]}


def application(**keys):
    return {"serve": {"applications": [{**APP, **keys}]}}


def stand(**options):
    return application(deployments=[{"name": "Stand", **options}])


def limits(memory):
    return {"template": {"spec": {"containers": [{"name": "ray", "resources": {"limits": {"memory": memory}}}]}}}


def test_the_hashes_of_a_minimal_config():
    assert hashes(MINIMAL) == {
        "cluster": "5675041444665453c6ecc21c5a557d36",
        "applications": "9e493b95c37f2bf77d013d31c024c838",
        "epoch": "12ae32cb1ec02d01eda3581b127c1fee",
    }
    assert serve_digest(load(MINIMAL), b"key") == "cbda88f43f9ed4417dc261a0e4bb52a3"
    assert name_of(MINIMAL) == "shop-5079808c"


def test_the_hashes_of_a_rich_config():
    assert hashes(RICH) == {
        "cluster": "75e6267f82819eca70a7ffee7f3f516f",
        "applications": "79e508857e42f090b36c22d69eba8a74",
        "epoch": "cc11310c456c3690d5a74c23aa31cc25",
    }
    assert serve_digest(load(RICH), b"key") == "fbc752f12682afe81ce7c6ad17485d9d"
    assert name_of(RICH) == "shop-94eb1c9c"


def test_the_hash_of_a_secret():
    assert hashes({**MINIMAL, "env": {"TOKEN": Secret("hunter2")}})["cluster"] == "k5e890742393cb9229bc77abba8d7ffd5"


def test_key_order_does_not_count():
    def backwards(value):
        if isinstance(value, dict):
            return {key: backwards(value[key]) for key in reversed(value)}
        return [backwards(item) for item in value] if isinstance(value, list) else value

    assert hashes(backwards(RICH)) == hashes(RICH)


SAME = {
    "snake case": ({"serviceAccount": "shop"}, {"service_account": "shop"}),
    "cpu": ({"head": {"cpu": 1}}, {"head": {"cpu": "1000m"}}),
    "memory": ({"head": {"memory": "4Gi"}}, {"head": {"memory": "4096Mi"}}),
    "a template's quantity": (limits("4Gi"), limits("4096Mi")),
    "a number as text": ({"env": {"N": 1}}, {"env": {"N": "1"}}),
    "a value in full": ({"env": {"N": "x"}}, {"env": {"N": {"value": "x"}}}),
    "a whole float": (stand(user_config={"price": 1}), stand(user_config={"price": 1.0})),
    "YAML text": ({}, {"serve": "applications:\n- {name: fruit, route_prefix: /fruit, import_path: 'fruit:app'}"}),
    "the order of applications": ({"serve": {"applications": [APP, CALC]}}, {"serve": {"applications": [CALC, APP]}}),
    "our defaults": ({}, {"rayVersion": "2.61.0", "auth": {"enabled": True}, "head": {"runReplicas": True, "gpu": 0}}),
    "Serve's defaults": (
        {},
        {"serve": {"applications": [APP], "proxy_location": "EveryNode", "http_options": {"port": 8000}}},
    ),
    "empty sections": ({}, {"env": {}, "template": {}, **application(runtime_env={}, deployments=[])}),
    "workers": ({"workers": {"cpu": {"replicas": 1}}}, {"workers": {"cpu": {"replicas": 7}}}),
    "replicas": ({}, stand(num_replicas=3)),
    "bounds": (stand(autoscaling_config={"max_replicas": 2}), stand(autoscaling_config={"max_replicas": 9})),
    "rollout": ({}, {"rollout": {"bake": "5m", "drainTimeout": "1h", "serveUpdates": "in-place"}}),
    "routing": ({}, {"service": {"type": "NodePort", "port": 80}, "ingress": {"host": "shop.example.com"}}),
    "between updates": ({}, {"recovery": {"unhealthyAfter": "15m"}, "suspend": True}),
}


@pytest.mark.parametrize(("one", "other"), SAME.values(), ids=SAME)
def test_what_does_not_count(one, other):
    assert hashes({**MINIMAL, **one}) == hashes({**MINIMAL, **other})


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"image": "rayproject/ray:2.61.0-gpu"}, "cluster"),
        ({"rayVersion": "2.61.1"}, "cluster"),
        ({"env": {"LEVEL": "debug"}}, "cluster"),
        ({"env": {"EMPTY": ""}}, "cluster"),
        ({"envFrom": [{"secretRef": {"name": "hf"}}]}, "cluster"),
        ({"rayStartParams": {"num-cpus": 3}}, "cluster"),
        ({"head": {"cpu": 2}}, "cluster"),
        ({"head": {"memory": "8Gi"}}, "cluster"),
        ({"head": {"gpu": 1}}, "cluster"),
        ({"workers": {"cpu": {}}}, "cluster"),
        ({"template": {"spec": {"nodeSelector": {"pool": "a"}}}}, "cluster"),
        ({"labels": {"team": "ml"}}, "cluster"),
        ({"serviceAccount": "shop"}, "cluster"),
        ({"auth": {"enabled": False}}, "cluster"),
        ({"auth": {"openMetrics": True}}, "cluster"),
        ({"faultTolerance": {"redis": {"address": "redis:6379"}}}, "cluster"),
        ({"faultTolerance": {"rocksdb": {}}}, "cluster"),
        ({"serve": {"applications": [APP], "http_options": {"port": 9100}}}, "cluster"),
        ({"serve": {"applications": [APP], "proxy_location": "HeadOnly"}}, "cluster"),
        ({"serve": {"applications": [APP, CALC]}}, "applications"),
        (application(import_path="fruit:other"), "applications"),
        (application(route_prefix="/"), "applications"),
        (application(args={"model": "large"}), "applications"),
        (stand(user_config={"price": 2}), "applications"),
        (stand(autoscaling_config={"max_replicas": 2}), "applications"),
        ({"epoch": "again"}, "epoch"),
    ],
    ids=str,
)
def test_what_runs_counts(change, part):
    assert changed(hashes(MINIMAL), hashes({**MINIMAL, **change})) == {part}
    assert name_of({**MINIMAL, **change}) != name_of(MINIMAL)


def test_code_counts_by_its_content_and_not_its_place(tmp_path):
    def with_code(folder, text):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "fruit.py").write_text(text)
        return hashes({**MINIMAL, "code": str(tmp_path / folder)})

    first = with_code("a", "app = 1")
    assert with_code("b", "app = 1") == first
    assert changed(first, with_code("c", "app = 2")) == {"cluster"}


def test_replica_counts_are_in_the_serve_digest():
    assert len({serve_digest(load({**MINIMAL, **stand(num_replicas=count)}), b"key") for count in (1, 2)}) == 2


@pytest.mark.parametrize(
    ("place", "part"),
    [
        (lambda value: {"env": {"TOKEN": value}}, "cluster"),
        (lambda value: {"template": {"metadata": {"annotations": {"token": value}}}}, "cluster"),
        (lambda value: stand(user_config={"token": value}), "applications"),
        (lambda value: {"epoch": value}, "epoch"),
    ],
    ids=["env", "template", "serve", "epoch"],
)
def test_a_secret_enters_by_a_keyed_hash_and_not_the_name(place, part):
    one, other = ({**MINIMAL, **place(Secret(text))} for text in ("hunter2", "hunter3"))
    assert changed(hashes(one), hashes(other)) == {part}
    assert changed(hashes(one), hashes(one, key=b"another")) == {part}
    assert name_of(one) == name_of(other)


def test_a_referenced_object_enters_by_a_keyed_hash():
    config, content = {**MINIMAL, "rollOn": ["secret/hf"]}, {"secret/hf": {"token": "YQ=="}}
    first = hashes(config, references=content)
    assert changed(first, hashes(config, references={"secret/hf": {"token": "Yg=="}})) == {"cluster"}
    assert changed(first, hashes(config, b"another", content)) == {"cluster"}
