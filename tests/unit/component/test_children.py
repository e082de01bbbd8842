"""Logical names, types and pickled providers are in users' state. A change to a literal here replaces resources."""

import asyncio
import base64
import json
import pickletools
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pulumi
import pytest
from google.protobuf.json_format import MessageToDict
from pulumi.runtime.mocks import MockMonitor
from pulumi.runtime.stack import wait_for_rpcs

from rayservice import RayService
from rayservice.clients.kube.credentials import Connection
from rayservice.component import graph, providers, service
from rayservice.component.target import Target
from rayservice.model.unknown import UNKNOWN
from rayservice.planner.deployed import Deployed
from rayservice.planner.planner import make_plan_offline

CONFIG = {
    "image": "rayproject/ray:2.61.0",
    "serve": {"applications": [{"import_path": "fruit:app"}]},
    "workers": {"cpu": {"replicas": 2}},
    "ingress": {"host": "shop.example.com"},
}
RECORD, INGRESS = "shop-002939-record", "shop-32f528-ingress"
SERVE, HEAD = "shop-f99e47-serve-svc", "shop-683f3d-head-svc"
ID = "e3ccf98f"
GUARD, ROLLOUT = "pulumi-python:dynamic/rayservice:Guard", "pulumi-python:dynamic/rayservice:Rollout"
SECRET_SIGNATURE = "4dabf18193072939515e22adb298388d"


class Echo(pulumi.runtime.Mocks):
    def new_resource(self, args):
        metadata = {"metadata": {**args.inputs["metadata"], "uid": args.name}} if "metadata" in args.inputs else {}
        return "" if pulumi.runtime.is_dry_run() else args.name, {**args.inputs, **metadata}

    def call(self, args):
        return {}


class Recorder(MockMonitor):
    def __init__(self):
        super().__init__(Echo())
        self.requests, self.outputs = {}, {}

    def RegisterResource(self, request):
        if request.type != "pulumi:pulumi:Stack":
            self.requests[request.type, request.name] = request
        return super().RegisterResource(request)

    def ReadResource(self, request):
        self.requests["read", request.name] = request
        return super().ReadResource(request)

    def RegisterResourceOutputs(self, request):
        self.outputs[request.urn.rpartition("::")[2]] = MessageToDict(request.outputs)
        return super().RegisterResourceOutputs(request)


def register(changes=dict, preview=False, opts=None, recorder=None):
    """What the engine is sent, by type and name."""
    recorder = recorder or Recorder()

    async def program():
        pulumi.runtime.settings.set_root_resource(None)
        pulumi.runtime.set_mocks(recorder.mocks, "rayservice", "dev", preview, monitor=recorder)
        RayService("shop", {**CONFIG, **changes()}, opts)
        await wait_for_rpcs()

    asyncio.run(program())
    return recorder.requests


@pytest.fixture(scope="module")
def requests():
    return register()


def after(request):
    return {urn.rpartition("::")[2] for urn in request.dependencies}


def test_names_and_types(requests):
    assert set(requests) == {
        ("rayservice:index:RayService", "shop"),
        ("kubernetes:core/v1:ConfigMap", RECORD),
        ("kubernetes:core/v1:Secret", f"shop-{ID}-secret"),
        ("kubernetes:core/v1:Service", f"shop-{ID}-head-svc"),
        ("kubernetes:policy/v1:PodDisruptionBudget", f"shop-{ID}-budget"),
        ("kubernetes:apps/v1:Deployment", f"shop-{ID}-head"),
        ("kubernetes:apps/v1:Deployment", f"shop-{ID}-worker-cpu"),
        ("kubernetes:core/v1:Service", f"shop-{ID}-trial-svc"),
        ("kubernetes:networking.k8s.io/v1:NetworkPolicy", f"shop-{ID}-network"),
        (GUARD, f"shop-{ID}"),
        ("kubernetes:core/v1:Service", SERVE),
        ("kubernetes:core/v1:Service", HEAD),
        ("kubernetes:networking.k8s.io/v1:Ingress", INGRESS),
        (ROLLOUT, "shop"),
    }


@pytest.mark.parametrize(
    ("key", "provider"), [((GUARD, f"shop-{ID}"), "GuardProvider"), ((ROLLOUT, "shop"), "RolloutProvider")]
)
def test_providers_are_pickled_by_name_and_hold_nothing(requests, key, provider):
    pickled = base64.b64decode(requests[key].object["__provider"])
    texts = [argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str)]
    assert texts == ["rayservice.component.providers", provider]


def test_the_guard_stands_between_a_generation_and_the_services(requests):
    generation = {name for _, name in requests if name.startswith(f"shop-{ID}-")}
    assert after(requests[GUARD, f"shop-{ID}"]) >= {RECORD, *generation}
    assert f"shop-{ID}" in after(requests["kubernetes:core/v1:Service", SERVE])
    assert after(requests[ROLLOUT, "shop"]) >= {f"shop-{ID}", SERVE, HEAD, INGRESS}


def test_a_route_is_made_after_the_service_and_before_the_rollout():
    requests, route = register(lambda: {"route": {"gateway": "infra/public"}}), "shop-32f528-route"
    assert SERVE in after(requests["kubernetes:gateway.networking.k8s.io/v1:HTTPRoute", route])
    assert route in after(requests[ROLLOUT, "shop"])


def test_pulumi_leaves_alone_what_the_rollout_writes(requests):
    ignored = {name: set(request.ignoreChanges) for (_, name), request in requests.items()}
    assert ignored[SERVE] == ignored[HEAD] - {"spec.clusterIP"} == {"spec.selector"}
    assert ignored[RECORD] == {"data"}
    assert (
        ignored[f"shop-{ID}-head"]
        == ignored[f"shop-{ID}-secret"]
        == {"metadata", "spec", "data", "binaryData", "rules", "roleRef", "subjects"}
    )


def test_an_output_gives_the_same_generation_as_its_value(requests):
    assert set(register(lambda: {"image": pulumi.Output.from_input(CONFIG["image"])})) == set(requests)


def test_an_unknown_image_previews_as_a_new_generation():
    requests = register(lambda: {"image": pulumi.Output.from_input(UNKNOWN)}, preview=True)
    (guard,) = [name for kind, name in requests if kind == GUARD]
    assert guard != f"shop-{ID}"
    assert requests[ROLLOUT, "shop"].object["plan"] == UNKNOWN


def assert_as_planned(planned, actual):
    """As the engine compares an update with a saved plan: an unknown allows anything."""
    if isinstance(planned, dict):
        assert planned.keys() == actual.keys()
        for key, value in planned.items():
            assert_as_planned(value, actual[key])
    else:
        assert planned in (UNKNOWN, actual)


@pytest.fixture
def cluster(monkeypatch):
    """An empty one, behind a provider that has its own kubeconfig. Its status is never the same twice."""
    state = SimpleNamespace(connection=Connection(kubeconfig="hunter-kubeconfig"), deployed=Deployed(), looks=0)

    async def find_target(_provider):
        return Target(state.connection, SimpleNamespace(server="the cluster", get=lambda _: None), "ml")

    def read_status(*_):
        state.looks += 1
        return {"conditions": [], "looks": state.looks}

    monkeypatch.setattr(graph, "find_target", find_target)
    monkeypatch.setattr(graph, "make_plan", lambda _, __, spec, owner, *___: make_plan_offline(spec, "ml", owner))
    monkeypatch.setattr(graph, "require_access", lambda *_: None)
    monkeypatch.setattr(graph, "read_deployed", lambda _: state.deployed)
    monkeypatch.setattr(service, "read_status", read_status)
    return state


@pytest.mark.parametrize(
    "changes",
    [dict, lambda: {"env": {"TOKEN": pulumi.Output.secret("hunter")}}],
    ids=["plain", "with a keyed hash"],
)
def test_an_update_does_what_its_preview_planned(cluster, changes):
    def run(preview):
        recorder = Recorder()
        requests = register(changes, preview, recorder=recorder).items()
        inputs = {key: MessageToDict(request.object) for key, request in requests if key[0] != "read"}
        return {**inputs, "outputs": recorder.outputs["shop"]}

    planned = run(preview=True)
    assert_as_planned(planned, run(preview=False))
    assert set(planned[ROLLOUT, "shop"]["objects"].values()) == {UNKNOWN}
    assert (planned[ROLLOUT, "shop"]["plan"] == UNKNOWN) == (changes is not dict)


def test_each_update_still_draws_its_own_tokens(requests):
    key = "kubernetes:core/v1:Secret", f"shop-{ID}-secret"
    first, second = (MessageToDict(each[key].object)["data"]["value"] for each in (requests, register()))
    assert first["auth_token"] != second["auth_token"]


def test_a_preview_that_changes_nothing_shows_the_status(cluster):
    cluster.deployed, recorder = (
        Deployed.model_validate_json(register()[ROLLOUT, "shop"].object["deployed"]),
        Recorder(),
    )
    register(preview=True, recorder=recorder)
    assert recorder.outputs["shop"]["status"]["looks"] == 2


def test_a_providers_own_credentials_reach_the_guard_by_a_read_and_a_refresh_does_not_undo_that(cluster, monkeypatch):
    (read,) = (request for (kind, _), request in register().items() if kind == "read")
    sent = MessageToDict(read.properties)
    assert "RayService" not in read.parent
    assert SECRET_SIGNATURE in sent["connection"]
    monkeypatch.setattr(providers, "_connections_of_this_run", noted := {})

    stored = providers.GuardProvider().read("shop", {**sent, "connection": sent["connection"]["value"]}).outs
    providers.GuardProvider().read("shop", stored)

    assert noted == {("the cluster", "ml", "shop"): '{"kubeconfig":"hunter-kubeconfig"}'}
    assert "hunter" not in str(stored)


def test_no_secret_reaches_the_engine_unmarked():
    def secrets():
        secret = pulumi.Output.secret
        return {
            "env": {"TOKEN": secret("hunter-env")},
            "serve": {"applications": [{"import_path": "fruit:app", "args": {"key": secret("hunter-serve")}}]},
            "template": {"metadata": {"annotations": {"key": secret("hunter-template")}}},
            "rayStartParams": {"temp-dir": secret("/hunter-$flag")},
            "rollout": {"checks": [{"path": "/", "headers": {"Authorization": secret("hunter-check")}}]},
        }

    def without_secrets(item):
        return None if SECRET_SIGNATURE in item else item

    sent = json.dumps([MessageToDict(request.object) for request in register(secrets).values()])
    plain = json.dumps(json.loads(sent, object_hook=without_secrets))
    for text in ("hunter", base64.b64encode(b"hunter-env").decode()):
        assert text in sent
        assert text not in plain


def test_what_exists_is_imported(monkeypatch):
    def make_plan(*given):
        return replace(make_plan_offline(*given), existing=frozenset({"Service/shop-serve-svc"}))

    monkeypatch.setattr("rayservice.component.graph.make_plan_offline", make_plan)
    imported = {name: request.importId for (_, name), request in register().items() if request.importId}
    assert imported == {SERVE: "default/shop-serve-svc"}


def test_protection_leaves_out_the_generations():
    requests = register(opts=pulumi.ResourceOptions(protect=True))
    protected = {name for (_, name), request in requests.items() if request.protect}
    assert protected == {"shop", RECORD, SERVE, HEAD, INGRESS}


def test_a_refresh_does_not_wait_for_the_clients_or_the_model_to_load():
    script = "import sys, rayservice.component.providers; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"httpx", "kubernetes", "pydantic"}.isdisjoint(loaded)
