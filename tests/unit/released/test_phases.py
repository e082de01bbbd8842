"""What 063d03c left in each of its phases, this release finishes or undoes on the same pods."""

import json
from pathlib import Path

import pytest

from rayservice.state import names
from rayservice.state.migration import from_format_1
from tests.unit.rollout.configs import Config
from tests.unit.rollout.engine import Stack
from tests.unit.rollout.process import Faults
from tests.unit.rollout.rest import assert_converges
from tests.unit.rollout.world import RECORD, Object, SimulatedPod

CASES = json.loads((Path(__file__).parents[2] / "released/063d03c/phases.json").read_text())
STOPS_THE_OLD_PODS = ("baking, after recreating", "recreating", "suspending", "suspended")


def stack_of(case):
    stack = Stack()
    world = stack.world
    world.now, world._serial, world.proven = case["now"], case["serial"], set(case["proven"])
    for fields in json.loads(json.dumps(case["objects"])):
        item = world.objects[fields["kind"], fields["name"]] = Object(**fields)
        stack.state[item.kind, item.name] = (item.uid, item.generation)
    for fields in json.loads(json.dumps(case["pods"])):
        world.pods[fields["name"]] = SimulatedPod(**fields | {"listed_in": frozenset(fields.get("listed_in", ()))})
    stored = world.objects[RECORD].data
    stored[names.RECORD_KEY] = from_format_1(stored[names.RECORD_KEY])
    stack.guards = sorted(world.generations())
    world.min_workers = dict.fromkeys(stack.guards, Config(**case["old"]).workers)
    world.was_recreating = case["new"].get("strategy") == "recreate"
    return stack


def test_the_fixtures_have_every_phase_of_format_1():
    records = {
        name: item["data"] for name, case in CASES.items() for item in case["objects"] if item["name"] == RECORD[1]
    }
    phases = {name: data[names.RECORD_KEY]["phase"] for name, data in records.items()}
    assert phases == {name: name.partition(",")[0] for name in CASES}
    assert len(set(phases.values())) == 8


@pytest.mark.parametrize("name", ["settled", "suspended"])
def test_a_service_at_rest_has_no_drift(name):
    assert stack_of(CASES[name]).preview(Config(**CASES[name]["new"])).drift == ()


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("returning", "suspending", "suspended")])
def test_the_same_config_finishes_the_update_with_the_pods_that_it_had_started(name):
    stack, new = stack_of(CASES[name]), Config(**CASES[name]["new"])
    started = {pod.name for pod in stack.world.pods_of(stack.preview(new).plan.generation)}
    assert started
    assert_converges(stack, new)
    assert started <= set(stack.world.pods)


@pytest.mark.parametrize("name", CASES)
def test_the_earlier_config_undoes_the_update(name):
    stack, old = stack_of(CASES[name]), Config(**CASES[name]["old"])
    pods = {pod.name for pod in stack.world.nodes(stack.preview(old).plan.generation)}
    assert pods or name in STOPS_THE_OLD_PODS
    assert_converges(stack, old)
    assert pods <= set(stack.world.pods)


@pytest.mark.parametrize("name", CASES)
def test_a_kill_in_the_migration_loses_nothing(name):
    for write in range(6):
        stack, new = stack_of(CASES[name]), Config(**CASES[name]["new"]).but(flaw=None)
        stack.up(new, Faults(kill_at=write))
        assert_converges(stack, new)
