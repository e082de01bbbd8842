"""One running service: what it exposes, and the changes that need no new generation."""

import base64
import json
import shutil
import urllib.error
import urllib.request

import pytest

from rayservice.model.merge import overlay
from testbed.load import Client
from tests.stack.configs import WORKER, application, service
from tests.stack.harness import ROOT, fetch, wait_for

SECRETS = {"env": "hunter2-env", "serve": "hunter2-serve", "header": "hunter2-header", "template": "hunter2-template"}
AWKWARD = """it's "quoted" $(HOSTNAME) $$ `id`; two  spaces"""
APART = {"max_replicas_per_node": 1}  # Ray spreads replicas only as a best effort.


@pytest.fixture(scope="module")
def running(shared_stack):
    stack, secret = shared_stack, {name: shared_stack.encrypted(text) for name, text in SECRETS.items()}
    app = {**application("v1", deployment=APART), "runtime_env": {"env_vars": {"FROM_SERVE": secret["serve"]}}}
    stack.config = service(
        app,
        env={"TOKEN": secret["env"], "AWKWARD": AWKWARD},
        template={"metadata": {"annotations": {"example.com/key": secret["template"]}}},
        workers={"cpu": WORKER},
        rollout={"checks": [{"path": "/?check", "headers": {"x-key": secret["header"]}}]},
    )
    stack.configure(stack.config)
    stack.said = stack.pulumi("up", "--yes", "--diff").output
    return stack


def test_outputs(running):
    shop = running.outputs()["services"]["shop"]

    assert (shop["serviceName"], shop["port"], shop["generation"]) == ("shop-serve-svc", 8000, running.selected())
    assert fetch(shop["url"].removeprefix("http://")).startswith("v1 ")
    assert (shop["status"]["serviceStatus"], shop["status"]["numServeEndpoints"]) == ("Running", 2)
    assert shop["status"]["activeServiceStatus"]["applicationStatuses"]["probe"]["status"] == "RUNNING"


def test_text_and_secrets_arrive_as_typed_and_replicas_run_on_workers(running):
    seen = {name: json.loads(fetch(running.address(), f"/?env={name}")) for name in ("TOKEN", "FROM_SERVE", "AWKWARD")}

    assert seen == {"TOKEN": SECRETS["env"], "FROM_SERVE": SECRETS["serve"], "AWKWARD": AWKWARD}
    assert "-worker-cpu-" in fetch(running.address())


def test_no_secret_shows(running):
    data = running.get("secret", running.selected())["data"]
    generated = [base64.b64decode(data[key]).decode() for key in ("auth_token", "control_token")]
    refreshed = running.pulumi("refresh", "--yes", "--diff").output
    plain = running.said + refreshed + json.dumps(running.state())
    in_cluster = json.dumps(running.get("deployments,configmaps,services,events"))

    assert [text for text in (*SECRETS.values(), *generated, *data.values()) if text in plain] == []
    assert [name for name, text in SECRETS.items() if text in in_cluster] == ["template"]


def test_closed_by_default(running):
    (head,) = running.pods("ray.io/node-type=head")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        fetch(f"{head['status']['podIP']}:8265", "/api/jobs/")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"http://{head['status']['podIP']}:52400/v1", b'{"action": "close"}', timeout=10)

    assert [port["name"] for port in running.get("service", "shop-serve-svc")["spec"]["ports"]] == ["serve"]
    assert not [volume for pod in running.pods() for volume in pod["spec"]["volumes"] if "projected" in volume]


def test_no_change_no_diff(running):
    running.up("--expect-no-changes")

    assert running.planned() == []


def test_a_change_to_our_pod_code_restarts_nothing(running, tmp_path):
    shutil.copytree(ROOT / "components/rayservice", tmp_path / "rayservice")
    for module, old, new in (
        ("pod/agent/main.py", "_TICK = ", "_TICK = 2 * "),
        ("manifests/pods.py", '"periodSeconds": 1,', '"periodSeconds": 3,'),
    ):
        source = tmp_path / "rayservice" / module
        assert old in source.read_text()
        source.write_text(source.read_text().replace(old, new))
    upgraded = {"PYTHONPATH": str(tmp_path)}
    pods = running.pod_ids()

    running.up("--expect-no-changes", env=upgraded)
    assert running.pod_ids() == pods

    running.configure(overlay(running.config, {"epoch": "next"}))
    plan, env = tmp_path / "plan.json", {**upgraded, "PULUMI_EXPERIMENTAL": "true"}
    running.pulumi("preview", "--save-plan", str(plan), "--show-secrets", env=env)
    assert '"periodSeconds": 3,' in plan.read_text()
    running.configure(running.config)


def test_our_pod_code_is_not_in_the_state_and_its_loss_is_drift(running):
    library = running.get("configmap", f"{running.selected()}-lib")
    assert [item["urn"] for item in running.state()["resources"] if item.get("id", "").endswith("-lib")] == []

    running.kubectl("delete", "configmap", library["metadata"]["name"])
    said = running.pulumi("preview").output
    running.create(overlay(library, {"metadata": {"resourceVersion": None, "uid": None}}))

    assert f"ConfigMap/{library['metadata']['name']} was deleted" in said


@pytest.mark.long
def test_settings_touch_no_pod(running):
    pods, address = running.pod_ids(), running.address()
    change = {
        "service": {"type": "NodePort", "annotations": {"example.com/team": "ml"}, "excludeHead": True},
        "ingress": {"host": running.host},
        "rollout": {"bake": "1m", "drainTimeout": "20m"},
    }
    with running.load() as load:
        running.deploy(overlay(running.config, change))
        with running.load(ingress=True) as through_both:
            assert running.get("service", "shop-serve-svc")["spec"]["selector"]["ray.io/node-type"] == "worker"
        running.deploy(running.config)

    assert load.lost == through_both.lost == []
    assert (running.pod_ids(), running.address()) == (pods, address)


@pytest.mark.long
def test_counts_resize_in_place_and_lose_nothing(running):
    generation, pods = running.selected(), running.pod_ids()
    (app,) = running.config["serve"]["applications"]
    app = {**app, "deployments": [{**app["deployments"][0], "num_replicas": 2}]}
    with running.load() as load:
        running.deploy(overlay(running.config, {"workers": {"cpu": {"replicas": 2}}, "serve": {"applications": [app]}}))
        assert pods < running.pod_ids()
        wait_for(
            lambda: len({result.answer.split()[1] for result in load.results if result.answer}) == 2,
            "both workers to answer",
        )

        for _ in range(6):  # Longer than the 20 seconds that Serve gives a stopping replica by default.
            load.once(Client("long", "/?sleep=35", ending="end"), 120)
        running.deploy(running.config)
        assert len(running.pods()) == 2
    print(load.summary())

    assert load.lost == []
    assert running.generations() == {generation}
    assert running.planned() == []
