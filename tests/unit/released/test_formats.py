"""What each released commit stored and ran, today's code reads. tests/released/capture.py makes the fixtures."""

import asyncio
import base64
import json
import pickle
import secrets
import shutil
from dataclasses import asdict, replace
from decimal import Decimal
from pathlib import Path

import pulumi
import pytest
from pulumi.runtime.stack import wait_for_rpcs

from rayservice import RayService
from rayservice.clients.kube import formats as kube_formats
from rayservice.clients.kube.credentials import Connection
from rayservice.clients.ray import formats as ray_formats
from rayservice.component.providers import GuardProvider, RolloutProvider
from rayservice.planner.deployed import Deployed
from rayservice.planner.planner import make_plan_offline
from rayservice.pod.files import PodFiles
from rayservice.state.plan import Plan
from rayservice.state.timeline import Timeline

RELEASES = sorted(path.parent for path in Path(__file__).parents[2].glob("released/*/program.json"))
ROLES = pytest.mark.parametrize(("role", "group"), [("head", "headgroup"), ("worker", "cpu")])


class Release:
    def __init__(self, folder):
        self.folder = folder
        self.rollout, self.guard = self.read("rollout")["outputs"], self.read("guard")["outputs"]
        self.generation = self.rollout["generation"]

    def text(self, name):
        return (self.folder / f"{name}.json").read_text()

    def read(self, name):
        return json.loads(self.text(name))


class Engine(pulumi.runtime.Mocks):
    """Gives each object the uid that it had under the release, and keeps the dynamic resources' inputs."""

    def __init__(self, uids):
        self.uids, self.inputs = uids, {}

    def new_resource(self, args):
        outputs = dict(args.inputs)
        if "metadata" in outputs:
            key = f"{outputs['kind']}/{outputs['metadata']['name']}"
            outputs["metadata"] = {**outputs["metadata"], "uid": self.uids.get(key, "new")}
        else:
            self.inputs[args.typ.rpartition(":")[2]] = args.inputs
        return args.name, outputs

    def call(self, args):
        return {}


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return Release(request.param)


@pytest.fixture
def today(release, monkeypatch):
    """The properties that today's code gives its Rollout and its Guard, for the release's program, objects and key."""
    program, engine = release.read("program"), Engine(release.rollout["objects"])
    monkeypatch.chdir(release.folder)
    monkeypatch.setattr(secrets, "token_bytes", lambda _count=None: bytes.fromhex(program["hashKey"]))

    def make_plan(*given):
        return replace(make_plan_offline(*given), existing=frozenset(release.rollout["objects"]))

    monkeypatch.setattr("rayservice.component.graph.make_plan_offline", make_plan)

    async def run():
        pulumi.runtime.settings.set_root_resource(None)
        pulumi.runtime.set_mocks(engine, "rayservice", program["stack"], False, organization="organization")
        args = program["args"]
        args["env"]["TOKEN"] = pulumi.Output.secret(args["env"]["TOKEN"])
        RayService("shop", args)
        await wait_for_rpcs()

    asyncio.run(run())
    return engine.inputs


def assert_keeps(stored, parsed):
    """Every stored value survives parsing. Today's code may have added keys."""
    if isinstance(stored, dict):
        assert stored.keys() <= parsed.keys()
        for key, value in stored.items():
            assert_keeps(value, parsed[key])
    elif isinstance(stored, list):
        for before, after in zip(stored, parsed, strict=True):
            assert_keeps(before, after)
    else:
        assert parsed == stored


def test_the_first_release_is_frozen():
    assert "063d03c" in [folder.name for folder in RELEASES]


@pytest.mark.parametrize(("name", "provider"), [("rollout", RolloutProvider), ("guard", GuardProvider)])
def test_a_stored_provider_loads_and_a_refresh_finds_no_change(release, name, provider):
    stored = release.read(name)
    loaded = pickle.loads(base64.b64decode(stored["outputs"]["__provider"]))
    assert type(loaded) is provider

    refreshed = loaded.read(stored["id"], stored["outputs"])
    result = loaded.diff(stored["id"], stored["outputs"], refreshed.outs)

    assert (refreshed.id, refreshed.outs) == (stored["id"], stored["outputs"])
    assert (result.changes, result.replaces) == (False, [])
    assert Connection.model_validate_json(stored["outputs"]["connection"]) == Connection()


def test_the_stored_plan_parses_whole(release):
    plan = Plan.model_validate_json(release.rollout["plan"])

    assert_keeps(json.loads(release.rollout["plan"]), plan.model_dump(mode="json", by_alias=True))


def test_the_same_program_means_the_same_generation_and_hashes(release, today):
    stored, planned = (Plan.model_validate_json(props["plan"]) for props in (release.rollout, today["Rollout"]))

    assert today["Rollout"]["generation"] == today["Guard"]["generation"] == release.generation
    assert (planned.identity, planned.serve_digest) == (stored.identity, stored.serve_digest)
    assert planned == stored


def test_the_same_program_has_the_digest_that_lets_an_unattended_run_heal(release, today):
    assert Deployed.model_validate_json(today["Rollout"]["deployed"]) == Deployed(**release.read("deployed"))


def test_the_same_program_neither_replaces_the_guard_nor_runs_the_rollout(release, today):
    # The mocks have no API server and spell URNs in their own way.
    guard = {**today["Guard"], "server": release.guard["server"], "row": release.guard["row"]}
    results = [
        GuardProvider().diff(release.read("guard")["id"], release.guard, guard),
        RolloutProvider().diff(release.read("rollout")["id"], release.rollout, today["Rollout"]),
    ]

    assert [(result.changes, result.replaces) for result in results] == [(False, []), (False, [])]
    assert (guard["objects"], today["Rollout"]["objects"]) == (release.guard["objects"], release.rollout["objects"])


@ROLES
def test_a_pod_is_seen_to_serve_and_can_be_reached(release, role, group):
    stored = release.read(f"{role}-pod")
    pod = kube_formats.pod(stored)

    assert (pod.generation, pod.group, pod.is_head) == (release.generation, group, role == "head")
    assert (pod.scheduled, pod.running, pod.serving) == (True, True, True)
    assert (pod.ip, pod.ports["serve"]) == (stored["status"]["podIP"], 8000)
    assert pod.auth_secret == (release.generation, "auth_token")
    assert pod.matches(release.read(f"{role}-deployment")["spec"]["selector"]["matchLabels"])


@ROLES
def test_a_deployment_is_recognised_as_ours(release, role, group):
    stored = release.read(f"{role}-deployment")
    found, live = kube_formats.live_object("Deployment", stored), kube_formats.live_group(stored)

    assert (found.generation, found.owner) == (release.generation, json.loads(release.rollout["plan"])["owner"])
    assert release.guard["objects"][found.key] == found.uid
    assert (live.generation, live.name, live.replicas, live.failure) == (release.generation, group, 1, "")
    assert live.requests["cpu"] == Decimal("0.05")


@pytest.mark.parametrize("role", ["head", "worker"])
def test_an_agents_report_parses_whole(release, role):
    stored = release.read("report")[release.read(f"{role}-pod")["status"]["podIP"]]
    expected = {
        "in_flight": stored["inFlight"],
        "quiet_for": stored["quietFor"],
        "answered": stored["answered"],
        "errors": stored["errors"],
        "oldest": stored["oldest"],
        "oom_kills": stored["oomKills"],
    }
    report = ray_formats.report(stored)

    assert_keeps(expected, asdict(report))
    assert report.unhealthy_for == {}


def test_an_agent_reads_the_stored_runtime_whole(release, tmp_path):
    shutil.copy(release.folder / "runtime.json", tmp_path)

    assert_keeps(release.read("runtime"), PodFiles(str(tmp_path / "run"), str(tmp_path)).runtime())


def test_what_was_last_deployed_parses_whole(release):
    deployed = Deployed.model_validate_json(release.text("deployed"))

    assert_keeps(release.read("deployed"), deployed.model_dump(mode="json", by_alias=True))
    assert not deployed.model_extra


def test_the_stored_times_still_date_the_same_states(release):
    stored, timeline = release.read("times"), Timeline(release.text("times"))
    states = {
        "service/Ready": True,
        "service/UpgradeInProgress": False,
        f"{release.generation}/HeadPodReady": True,
        f"{release.generation}/applications/hello/Hello#health": True,
    }

    assert {name: timeline.since(name, state) for name, state in states.items()} == {
        name: stored[name][1] for name in states
    }
    assert timeline.since("service/Ready", False) is None
