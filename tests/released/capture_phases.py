"""Prints phases.json: the fake world as a release's own rollout leaves it when it is killed in each phase.

Run this in a checkout of that release, so that it imports the release's package and simulator.
"""

import json
from dataclasses import MISSING, fields

from tests.unit.rollout.configs import Config
from tests.unit.rollout.engine import deployed

ROLLING = {"strategy": "rolling", "workers": 2, "replicas": 4}
RECREATE = {"strategy": "recreate"}
NEW, BAD, SWITCH = {"price": 2}, {"flaw": "errors"}, "select shop-serve-svc"
# The config that served, what the update changes in it, and the write before which the update is killed.
CASES = {
    "settled": ({}, {}, None, 0),
    "settled, in the gate": ({}, NEW, "apply", 0),
    "settled, in the drain": ({}, NEW, "hang-up", 0),
    "baking, before the switch": ({}, NEW, SWITCH, 0),
    "baking": ({}, NEW, "close", 0),
    "baking, in the overlap": ({"overlap": 2}, NEW, SWITCH, 1),
    "baking, after rolling": (ROLLING, NEW, "select shop-head-svc", 0),
    "baking, after recreating": (RECREATE, NEW, "select shop-head-svc", -1),
    "returning": ({}, BAD, SWITCH, 1),
    "rolling": (ROLLING, NEW, "apply", -3),
    "recreating": (RECREATE, NEW, "apply", 0),
    "adjusting": ({"in_place": True}, NEW, "budget", 0),
    "suspending": ({}, {"suspend": True}, "finish", 0),
    "suspended": ({}, {"suspend": True}, None, 0),
}


def plain(value):
    if isinstance(value, bytes):
        return value.decode()
    return sorted(value) if isinstance(value, frozenset | set) else value.model_dump(mode="json", by_alias=True)


def dump(item):
    kept = {field.name: getattr(item, field.name) for field in fields(item)}
    if "data" in kept:
        kept["data"] = {key: value for key, value in kept["data"].items() if key.endswith(".json")}
    kept["labels"] = {key: value for key, value in kept["labels"].items() if not key.startswith("app.kubernetes.io/")}
    defaults = {field.name: field.default for field in fields(item) if field.default is not MISSING}
    return {key: value for key, value in kept.items() if value != defaults.get(key, {})}


def capture(old, changes, write, nth):
    stack, new = deployed(Config(**old)), Config(**old | changes)
    stack.kill_before(write, new, nth) if write else stack.up(new)
    world = stack.world
    state = {"old": old, "new": old | changes, "now": world.now, "serial": world.serial(), "proven": world.proven}
    return state | {"objects": list(map(dump, world.objects.values())), "pods": list(map(dump, world.pods.values()))}


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(capture(*case), default=plain)}" for name, case in CASES.items())
    print("{\n" + ",\n".join(lines) + "\n}")
