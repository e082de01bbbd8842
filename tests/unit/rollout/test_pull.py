"""Images are pulled before the stable generation gives up any room."""

from dataclasses import replace
from decimal import Decimal

import pytest

from rayservice.clients.kube.formats import live_group
from rayservice.manifests.puller import puller
from rayservice.rollout.steps.pull import _must_pull, _predecessors
from rayservice.state import names
from rayservice.state.observations import LiveObject
from tests.unit.manifests.test_generation import GENERATION, objects
from tests.unit.raw_configs import ray
from tests.unit.rollout.configs import READY_TIMEOUT, Config
from tests.unit.rollout.engine import deployed
from tests.unit.rollout.rest import assert_at_rest

_NAMES = ("rolling", "recreate")
strategies = pytest.mark.parametrize(
    "old", [Config(strategy=name, workers=2, replicas=2) for name in _NAMES], ids=_NAMES
)


@strategies
def test_no_old_worker_leaves_until_the_images_are_on_its_node(old):
    stack, pulled_at, left_at = deployed(old), [], []
    world, stable = stack.world, stack.world.record().stable
    world.pull_seconds = READY_TIMEOUT - 1

    def note(_):
        pulled_at.extend(item.data["pulled_at"] for item in world.pullers() if item.replicas == old.workers)
        left_at.extend([world.now] * (len(world.nodes(stable)) <= old.workers))

    assert stack.up(old.but(build=2), process=stack.process(suspending=True, on_sleep=note)).ok
    assert min(left_at) >= max(pulled_at)
    assert world.pullers() == []


@strategies
@pytest.mark.parametrize(("flaw", "seconds", "text"), [("image", 1, "cannot pull"), (None, 999, "has not pulled")])
def test_an_image_that_does_not_come_leaves_the_old_pods_alone(old, flaw, seconds, text):
    stack = deployed(old)
    stack.world.pull_seconds, pods = seconds, set(stack.world.pods)
    outcome = stack.up(old.but(build=2, flaw=flaw), process=stack.process(suspending=False))
    assert text in outcome.error
    assert "still serves" in outcome.error
    assert (set(stack.world.pods), stack.world.pullers()) == (pods, [])


@strategies
def test_pods_that_find_no_place_do_not_hold_the_update_up(old):
    stack = deployed(old)
    stack.world.puller_image = "unschedulable"
    outcome = stack.up(old.but(build=2))
    assert outcome.ok
    assert any("their nodes pull later" in text for text in outcome.process.warnings)


@strategies
def test_an_image_that_the_nodes_have_is_not_pulled(old):
    outcome = deployed(old).up(old.but(price=2))
    assert outcome.ok
    assert "create puller" not in outcome.process.writes


@strategies
@pytest.mark.parametrize("strategy", ["blue-green", "rolling", "recreate"])
def test_the_next_run_removes_what_a_killed_one_left(old, strategy):
    stack, new = deployed(old), old.but(build=2, strategy=strategy)
    stack.kill_before("delete Deployment", old.but(build=2))
    assert stack.world.pullers()
    assert stack.up(new).ok
    assert stack.world.pullers() == []
    assert_at_rest(stack, new)


def test_a_recreation_that_was_left_down_goes_on_without_pulling():
    old = Config(strategy="recreate", workers=2)
    stack = deployed(old)
    stack.kill_before("apply", old.but(build=2), nth=1)
    assert not stack.world.serving()
    outcome = stack.up(old.but(build=3))
    assert outcome.ok
    assert not {"create puller", "record pulling"} & set(outcome.process.writes)


def group_of(name="gpu", pod=None, **container):
    template = {
        "metadata": {"labels": {"kueue.x-k8s.io/queue-name": "ml"}},
        **ray({"name": "log", "image": "log"}, pod=pod, **container),
    }
    made = objects(labels={"team": "a"}, workers={name: {"gpu": 1, "template": template}})
    return replace(live_group(made[f"worker-{name}"]), replicas=1)


def test_a_live_group_requests_what_its_native_sidecars_do_too():
    sidecar = {"name": "mesh", "image": "mesh", "restartPolicy": "Always", "resources": {"requests": {"cpu": "2"}}}
    assert group_of(pod={"initContainers": [sidecar]}, resources={"requests": {"cpu": "1"}}).requests["cpu"] == 3


def test_the_pods_pull_as_the_group_would_and_are_nothing_else_of_it():
    login = {"imagePullSecrets": [{"name": "login"}], "serviceAccountName": "models", "nodeSelector": {"pool": "a"}}
    group = group_of(pod=login)
    assert group.requests["nvidia.com/gpu"] == Decimal(1)
    made = puller(group, ["one", "two"], LiveObject("Secret", GENERATION, "uid", service="shop"))
    pod = made["spec"]["template"]
    assert login.items() <= pod["spec"].items()
    assert [item["image"] for item in pod["spec"]["containers"]] == ["rayproject/ray:2.61.0", "log"]
    assert [item["key"] for item in pod["spec"]["tolerations"]] == ["nvidia.com/gpu"]
    assert "gpu" not in str(pod["spec"]["containers"])
    assert pod["metadata"]["labels"].keys() == {"team", names.PULLER_LABEL, "sidecar.istio.io/inject"}
    terms = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert [term["matchFields"][0]["values"] for term in terms["nodeSelectorTerms"]] == [["one"], ["two"]]
    assert made["spec"]["replicas"] == 2


@pytest.mark.parametrize(
    ("new", "inherits", "pulls"),
    [
        ({}, True, False),
        ({"name": "renamed"}, True, False),
        ({"imagePullPolicy": "Always"}, True, True),
        ({"pod": {"initContainers": [{"name": "fetch", "image": "fetch"}]}}, True, True),
        ({"pod": {"nodeSelector": {"kubernetes.io/arch": "arm64"}}}, False, True),
    ],
)
def test_whose_nodes_a_group_gets_and_whether_they_must_pull(new, inherits, pulls):
    group, old = group_of(**new), [group_of()]
    assert (bool(_predecessors(group, old)), _must_pull(group, old)) == (inherits, pulls)


@strategies
def test_it_can_be_turned_off(old):
    assert "create puller" not in deployed(old).up(old.but(build=2, pull_ahead=False)).process.writes


def test_an_idle_group_whose_image_stays_starts_no_node():
    old = Config(strategy="recreate", workers=0, max_workers=2)
    assert "create puller" not in deployed(old).up(old.but(price=2)).process.writes
