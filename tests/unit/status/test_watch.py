"""What `rayservice watch` runs, refuses and leaves alone."""

from dataclasses import replace

import pytest

from rayservice.cli import main
from rayservice.cli.automation import Locked, PulumiFailed, Step, Watched
from rayservice.cli.healer import Healer, Outcome, judge
from rayservice.clients.kube.credentials import Connection
from rayservice.clients.ray.client import RayClient
from rayservice.config.load import load_service
from rayservice.health.drift import Drift, DriftReason
from rayservice.manifests.metadata import Placement
from rayservice.manifests.shared import shared_objects
from rayservice.model.errors import RayServiceError
from rayservice.planner.deployed import DEPLOYED_KEY, deployed_of
from rayservice.planner.healing import HEAL_REFUSED, require_healing
from rayservice.planner.planner import make_plan_offline
from rayservice.state.names import ROLLOUT_TYPE
from rayservice.state.observations import Report
from rayservice.state.record import Phase

SHOP = "urn:pulumi:prod::p::rayservice:index:RayService::shop"
CONFIG = {
    "image": "rayproject/ray:2.61.0",
    "serve": {"applications": [{"name": "fruit", "import_path": "fruit:app"}]},
    "ingress": {"host": "shop.example.com"},
    "recovery": {"unhealthyAfter": "5m"},
}


def step(operation, kind="kubernetes:core/v1:Service", name="shop-serve-svc", parent=SHOP, **inputs):
    return Step(operation, f"urn:pulumi:prod::p::{kind}::{name}", kind, parent, inputs)


def rollout(reason, text):
    return step("update", ROLLOUT_TYPE, "shop", generation="shop-b", repairs=[text], reasons=[reason])


@pytest.mark.parametrize(
    ("steps", "needs"),
    [
        ([step("same"), step("refresh", "aws:s3:Bucket", "logs", ""), Step("update", SHOP, "RayService")], ()),
        ([step("update")], ("update Service shop-serve-svc",)),
        ([rollout("Size", "Deployment/shop-b-head has 0 pods, not 1")], ("Deployment/shop-b-head has 0 pods, not 1",)),
        (
            [
                step("create", name="shop-b-head-svc", metadata={"labels": {"ray.io/cluster": "shop-b"}}),
                rollout("Damaged", "Deployment/shop-a-head was deleted"),
            ],
            ("Deployment/shop-a-head was deleted",),
        ),
        (
            [
                rollout("LeftRunning", "Deployment/shop-kept-head has 1 pods, not 0"),
                step("delete", name="shop-kept-head-svc"),
            ],
            (),
        ),
    ],
)
def test_steps_that_are_healing(steps, needs):
    verdict = judge(steps, [SHOP])
    assert (verdict.needs, verdict.beyond) == (needs, ())


@pytest.mark.parametrize(
    "other",
    [
        step("create", "aws:s3:Bucket", "logs", ""),
        step("create", "aws:s3:Bucket", "shop-logs"),
        step("update", name="extra"),
        step("update", name="shop-2-serve-svc", parent=f"{SHOP}-2"),
        Step("delete", SHOP, "rayservice:index:RayService"),
    ],
    ids=str,
)
def test_steps_that_go_beyond(other):
    assert judge([step("update"), other], [SHOP]).beyond == (str(other),)


@pytest.fixture
def asked(tmp_path):
    def of(**changes):
        service = load_service("shop", {**CONFIG, **changes}, tmp_path)
        found = make_plan_offline(service, "ml", "owner")
        return found, deployed_of(service, found, shared_objects(Placement(service, "ml", "owner")))

    return of


@pytest.fixture
def deployed(world, asked):
    """The world after a `pulumi up` of CONFIG."""
    found, wanted = asked()
    passed = {"identity": found.plan.identity, "serve_digest": found.plan.serve_digest, "sizes": found.plan.sizes}
    world.save(generations=world.record.with_generation("shop-a", **passed).generations)
    world.stored[DEPLOYED_KEY] = wanted.model_dump_json(by_alias=True)
    return world


@pytest.mark.parametrize(
    "change",
    [
        {"image": "rayproject/ray:2.60.0"},
        {"ingress": {"host": "other.example.com"}},
        {"rollout": {"bake": "1s"}},
        {"recovery": {"unhealthyAfter": "1s"}},
        {"suspend": True},
    ],
    ids=str,
)
def test_the_program_refuses_a_changed_config_but_not_a_respelt_one(deployed, asked, change):
    require_healing(deployed.cluster, *asked(recovery={"unhealthy_after": 300}), ["shop"])
    with pytest.raises(RayServiceError, match="differs from what was last deployed"):
        require_healing(deployed.cluster, *asked(**change), ["shop"])


def test_the_program_does_not_undo_a_later_update_that_was_cut_short(deployed, asked):
    deployed.add_generation("shop-b")
    for changes in ({"stable": "shop-b"}, {"stable": None, "phase": Phase.SUSPENDING}):
        deployed.save(**changes)
        with pytest.raises(RayServiceError, match="has not finished"):
            require_healing(deployed.cluster, *asked(), ["shop"])


def test_the_program_heals_neither_an_unwatched_service_nor_one_that_never_served(deployed, asked):
    found, wanted = asked()
    require_healing(deployed.cluster, found, wanted, ["other"])
    with pytest.raises(RayServiceError, match="not watched"):
        require_healing(
            deployed.cluster,
            replace(found, drift=(Drift(DriftReason.ROUTING, "Service/x is missing"),)),
            wanted,
            ["other"],
        )
    del deployed.stored[DEPLOYED_KEY]
    with pytest.raises(RayServiceError, match="no record"):
        require_healing(deployed.cluster, found, wanted, ["shop"])


class FakeProject:
    """`steps` is what a preview gives or raises, and `failure` what `up` raises."""

    stack = "prod"

    def __init__(self, world):
        self.world, self.calls, self.said = world, [], []
        self.steps, self.failure, self.files, self.now, self.unhealthy_for = [], None, "first", 1e6, {}
        self.healer = Healer(self, [], self.said.append, lambda: self.now)

    def services(self):
        return [Watched("shop", "ml", SHOP, Connection())]

    def cluster(self, _):
        return self.world.cluster

    def sources(self):
        return self.files

    def preview(self, names):
        self.calls.append("preview")
        if isinstance(self.steps, Exception):
            raise self.steps
        return self.steps

    def up(self, names, say):
        self.calls.append("up")
        if self.failure:
            raise self.failure
        self.steps = []

    def look(self, after=1):
        self.calls, self.now = [], self.now + after
        return self.healer.look(), self.calls


@pytest.fixture
def project(deployed, monkeypatch):
    made = FakeProject(deployed)
    monkeypatch.setattr(
        RayClient, "tell", lambda _, pods, action: {pod.name: Report(unhealthy_for=made.unhealthy_for) for pod in pods}
    )
    return made


def test_it_previews_only_when_something_may_have_changed(project, world):
    assert project.look() == (Outcome.WELL, ["preview"])
    assert "times.json" in world.stored
    world.objects["deployments", "shop-a-worker-cpu"]["status"] = {"readyReplicas": 1}
    project.unhealthy_for = {"applications": 299}
    assert project.look() == (Outcome.WELL, [])
    project.unhealthy_for = {"applications": 301}
    assert project.look() == (Outcome.WELL, ["preview"])
    world.objects["services", "shop-serve-svc"]["spec"]["selector"] = {"app": "other"}
    assert project.look() == (Outcome.WELL, ["preview"])
    project.files = "second"
    assert project.look() == (Outcome.WELL, ["preview"])
    assert project.look() == (Outcome.WELL, [])
    assert project.look(after=600) == (Outcome.WELL, ["preview"])
    assert project.said == ["Watching shop in stack prod.", "Nothing to heal."]


@pytest.mark.parametrize(
    "steps", [[step("update"), step("delete", "aws:s3:Bucket", "logs", "")], PulumiFailed(f"{HEAL_REFUSED}, but no.")]
)
def test_a_refusal_runs_nothing_and_is_said_once(project, steps):
    project.steps = steps
    assert project.look() == (Outcome.REFUSED, ["preview"])
    assert project.look() == (Outcome.REFUSED, [])
    assert [line.partition(":")[0] for line in project.said[1:]] == ["Refused"]


def test_files_that_change_during_the_preview_are_not_deployed(project, monkeypatch):
    versions = iter(["first", "second"])
    monkeypatch.setattr(project, "sources", lambda: next(versions))
    project.steps = [step("update")]
    assert project.look() == (Outcome.REFUSED, ["preview"])


def test_it_sits_out_a_lock(project):
    project.steps, project.failure = [step("update")], Locked("locked")
    assert [project.look(), project.look()] == [(Outcome.LOCKED, ["preview", "up"])] * 2
    project.failure = None
    assert project.look() == (Outcome.WELL, ["preview", "up"])
    assert [line.split()[0] for line in project.said[1:]] == ["Healing:", "Another", "Healed."]


def test_it_backs_off_when_healing_fails(project):
    project.steps, project.failure = [step("update")], PulumiFailed("failed the gate")
    assert project.look() == (Outcome.FAILED, ["preview", "up"])
    for rest in (60, 120, 240):
        assert project.look(after=rest - 1) == (Outcome.FAILED, [])
        assert project.look() == (Outcome.FAILED, ["preview", "up"])


def test_it_outlives_an_error_without_quoting_it(project):
    project.steps = KeyError("hunter2")
    assert project.look() == (Outcome.FAILED, ["preview"])
    project.steps = [step("update")]
    assert project.look(after=30) == (Outcome.WELL, ["preview", "up"])
    assert "hunter2" not in "".join(project.said)


def test_mistakes_at_the_start_are_plain(project, tmp_path, monkeypatch, capsys):
    with pytest.raises(RayServiceError, match="no service shpo, only shop"):
        Healer(project, ["shpo"], print)
    monkeypatch.chdir(tmp_path)
    assert main(["watch", "--once"]) == 1
    assert "no Pulumi.yaml" in capsys.readouterr().err
