import base64
import json
import re
from pathlib import Path

import pytest

from rayservice.config.load import load_service
from rayservice.manifests.generation import generation_objects
from rayservice.manifests.metadata import Placement
from rayservice.manifests.shared import shared_objects
from rayservice.model.fields import MAX_NAME_LENGTH
from rayservice.model.secrets import Secret

APPLICATIONS = [{"import_path": "fruit:app"}]
GENERATION = "shop-0123abcd"


def place(name="shop", **config):
    raw = {"image": "rayproject/ray:2.61.0", "serve": {"applications": APPLICATIONS}, **config}
    return Placement(load_service(name, raw, Path()), "ml", "owner")


def objects(**config):
    return generation_objects(place(**config), GENERATION, b"key")


def pod(role="head", **config):
    return objects(**config)[role]["spec"]["template"]["spec"]


def ray(role="head", **config):
    return by_name(pod(role, **config)["containers"])["ray"]


def worker_flags(**group):
    return ray("worker-w", workers={"w": group})["args"]


def by_name(items):
    return {item["name"]: item for item in items}


@pytest.mark.parametrize(
    ("group", "flag"),
    [
        ({"cpu": 4}, "--num-cpus=4"),
        ({"cpu": "1500m"}, "--num-cpus=2"),
        ({"memory": "2Gi"}, "--memory=2147483648"),
        ({"gpu": 2}, "--num-gpus=2"),
        ({}, "--num-gpus=0"),
        ({"tpu": 4}, '--resources={"TPU": 4}'),
        ({"tpu": 4, "rayStartParams": {"resources": '{"ssd": 1}'}}, '--resources={"TPU": 4, "ssd": 1}'),
        ({"cpu": 4, "rayStartParams": {"num-cpus": 9}}, "--num-cpus=9"),
        (
            {"cpu": 1, "template": {"spec": {"containers": [{"name": "ray", "resources": {"limits": {"cpu": 3}}}]}}},
            "--num-cpus=3",
        ),
        ({"rayStartParams": {"node-ip-address": "{{podIP}}"}}, "--node-ip-address=$(RAYSERVICE_POD_IP)"),
        ({}, f"--address={GENERATION}-head.ml.svc:6379"),
    ],
    ids=str,
)
def test_ray_start_flags_follow_from_the_group(group, flag):
    assert [item for item in worker_flags(**group) if item.split("=")[0] == flag.split("=")[0]] == [flag]


def test_true_and_false_flags_are_spelt_as_ray_wants_them():
    flags = worker_flags(rayStartParams={"disable-usage-stats": False, "include-log-monitor": False})
    assert "--include-log-monitor=false" in flags
    assert not any(flag.startswith("--disable-usage-stats") for flag in flags)
    assert "--disable-usage-stats" in worker_flags()


def test_a_head_with_workers_runs_no_replicas_unless_told_to():
    assert "--num-cpus=2" in ray(head={"cpu": 2})["args"]
    assert "--num-cpus=0" in ray(head={"cpu": 2}, workers={"w": {}})["args"]
    assert "--num-cpus=2" in ray(head={"cpu": 2, "runReplicas": True}, workers={"w": {}})["args"]


def test_cpu_is_a_request_memory_both_and_gpu_a_limit():
    assert ray(head={"cpu": 2, "memory": "4Gi", "gpu": 1})["resources"] == {
        "requests": {"cpu": "2", "memory": "4Gi"},
        "limits": {"memory": "4Gi", "nvidia.com/gpu": "1"},
    }


def test_shared_memory_is_as_large_as_the_pods():
    spec = pod(head={"memory": "4Gi"})
    (mount,) = [item for item in spec["containers"][0]["volumeMounts"] if item["mountPath"] == "/dev/shm"]
    assert by_name(spec["volumes"])[mount["name"]]["emptyDir"] == {"medium": "Memory", "sizeLimit": "4Gi"}


def test_a_template_may_bring_its_own_shared_memory():
    mount = {"name": "mine", "mountPath": "/dev/shm"}
    own = {"volumes": [{"name": "mine", "emptyDir": {}}], "containers": [{"name": "ray", "volumeMounts": [mount]}]}
    spec = pod(template={"spec": own})
    assert [item for item in spec["containers"][0]["volumeMounts"] if item["mountPath"] == "/dev/shm"] == [mount]
    assert "rayservice-shm" not in by_name(spec["volumes"])


def test_ready_means_the_proxy_and_alive_means_the_raylet():
    container = ray(rayStartParams={"dashboard-agent-listen-port": 5000})
    assert container["readinessProbe"]["httpGet"] == {"path": "/-/healthz", "port": "serve", "scheme": "HTTP"}
    for probe in ("startupProbe", "livenessProbe"):
        assert container[probe]["httpGet"] == {"path": "/api/local_raylet_healthz", "port": 5000}


def test_a_pod_gets_longer_to_stop_than_its_drain():
    assert pod(rollout={"drainTimeout": "1h"})["terminationGracePeriodSeconds"] == 3630


@pytest.mark.parametrize("hook", [{"sleep": {"seconds": 3}}, {"httpGet": {"port": 1}}, {"exec": {"command": ["true"]}}])
def test_a_templates_stop_hook_takes_the_place_of_ours(hook):
    template = {"spec": {"containers": [{"name": "ray", "lifecycle": {"preStop": hook}}]}}
    assert ray(template=template)["lifecycle"] == {"preStop": hook}


def test_templates_are_merged_by_name_with_the_groups_last():
    def template(level, **more):
        ray = {"name": "ray", "env": [{"name": "LEVEL", "value": level}]}
        return {"spec": {"containers": [{"name": "logs", "image": "fluent:1"}, ray], **more}}

    spec = pod(template=template("info", nodeSelector={"a": "1"}), head={"template": template("debug")})
    containers = by_name(spec["containers"])
    assert sorted(item["name"] for item in spec["containers"]) == ["logs", "ray"]
    assert by_name(containers["ray"]["env"])["LEVEL"]["value"] == "debug"
    assert "RAY_AUTH_MODE" in by_name(containers["ray"]["env"])
    assert spec["nodeSelector"] == {"a": "1"}


def test_deployments_start_empty_and_select_their_own_pods_only():
    found = [item["spec"] for item in objects(workers={"a": {}, "b": {}}).values() if item["kind"] == "Deployment"]
    assert [spec["replicas"] for spec in found] == [0, 0, 0]
    for spec in found:
        selector = spec["selector"]["matchLabels"].items()
        assert [other for other in found if selector <= other["template"]["metadata"]["labels"].items()] == [spec]


def test_another_serve_port_changes_the_pods_and_not_the_service():
    serve = {"applications": APPLICATIONS, "http_options": {"port": 9100}}
    assert by_name(ray(serve=serve)["ports"])["serve"]["containerPort"] == 9100
    ports = shared_objects(place(serve=serve))["serve-svc"]["spec"]["ports"]
    assert ports == [{"name": "serve", "port": 8000, "targetPort": "serve"}]


@pytest.mark.parametrize(
    ("config", "on"),
    [({"image": "ray:2.52.0"}, True), ({"image": "shop:4f1c9e2"}, True), ({"auth": {"enabled": False}}, False)],
    ids=str,
)
def test_pods_get_a_token_unless_auth_is_turned_off(config, on):
    container = ray(**config)
    env = by_name(container["env"])
    assert env["RAY_AUTH_MODE"]["value"] == ("token" if on else "disabled")
    token = {"name": "RAY_AUTH_TOKEN", "valueFrom": {"secretKeyRef": {"name": GENERATION, "key": "auth_token"}}}
    assert env.get("RAY_AUTH_TOKEN") == (token if on else None)
    assert not any(flag.startswith("--dashboard-host") for flag in container["args"])  # The agent chooses it.


@pytest.mark.parametrize("enabled", [None, True])
def test_only_auth_that_was_asked_for_is_required_of_the_image(enabled):
    assert ("RAYSERVICE_AUTH_REQUIRED" in by_name(ray(auth={"enabled": enabled})["env"])) == bool(enabled)


def test_no_service_account_token_is_mounted_unless_an_account_is_named():
    assert pod()["automountServiceAccountToken"] is False
    for config in ({"serviceAccount": "shop"}, {"template": {"spec": {"serviceAccountName": "shop"}}}):
        assert pod(**config)["serviceAccountName"] == "shop"
        assert "automountServiceAccountToken" not in pod(**config)


def test_what_looks_like_a_variable_stays_text():
    container = ray(env={"GREETING": "$(HOME) costs $$5"}, rayStartParams={"temp-dir": "/tmp/$(HOME)"})
    assert by_name(container["env"])["GREETING"]["value"] == "$$(HOME) costs $$$$5"
    assert "--temp-dir=/tmp/$$(HOME)" in container["args"]


def test_secrets_are_in_the_secret_only():
    config = {
        "env": {"TOKEN": Secret("hunter-env")},
        "serve": {"applications": [{**APPLICATIONS[0], "args": {"key": Secret("hunter-serve")}}]},
        "faultTolerance": {"redis": {"address": "redis:6379", "password": Secret("hunter-redis")}},
    }
    rendered = objects(**config)
    data = rendered.pop("secret")["data"]
    assert "hunter" not in json.dumps([rendered, shared_objects(place(**config))])
    env = by_name(ray(**config)["env"])
    for name, text in (("TOKEN", b"hunter-env"), ("RAYSERVICE_REDIS_PASSWORD", b"hunter-redis")):
        source = env[name]["valueFrom"]["secretKeyRef"]
        assert (source["name"], base64.b64decode(data[source["key"]])) == (GENERATION, text)


def test_the_longest_names_are_valid_and_distinct():
    name = "n" * MAX_NAME_LENGTH
    ingress = {"host": "shop.example.com"}
    placed = place(name, workers={"w" * 63: {}, "head": {}}, ingress=ingress, dashboard={"ingress": {"host": "a.b"}})
    items = [*generation_objects(placed, f"{name}-0123abcd", b"key").values(), *shared_objects(placed).values()]
    assert len({(item["kind"], item["metadata"]["name"]) for item in items}) == len(items) == 12
    for item in items:
        metadata = item["metadata"]
        assert re.fullmatch(r"[a-z]([-a-z0-9.]*[a-z0-9])?", metadata["name"])
        assert len(metadata["name"]) <= (63 if item["kind"] == "Service" else 253)
        assert max(map(len, metadata["labels"].values())) <= 63


@pytest.mark.parametrize("store", [{"redis": {"address": "redis:6379"}}, {"rocksdb": {}}])
def test_a_restarted_head_waits_for_replicas_whose_workers_are_slow_to_find_it(store):
    assert by_name(ray(faultTolerance=store)["env"])["SERVE_SLOW_STARTUP_WARNING_S"]["value"] == "120"
    assert "SERVE_SLOW_STARTUP_WARNING_S" not in by_name(ray()["env"])


def test_no_two_services_of_a_namespace_are_created_with_one_selector():
    made = []
    for name in ("shop", "bank"):
        placed = place(name, standby={"image": "my/shop:2.61.0"})
        made += shared_objects(placed).values()
        for generation in (f"{name}-0123abcd", f"{name}-4567abcd"):
            made += generation_objects(placed, generation, b"key").values()
    selectors = [frozenset(item["spec"]["selector"].items()) for item in made if item["kind"] == "Service"]
    assert len(set(selectors)) == len(selectors) == 14
