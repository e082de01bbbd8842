"""A `pulumi up` with nothing to do, against that of a program that only declares the same objects."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from rayservice.config.load import load_service
from rayservice.manifests.generation import generation_objects
from rayservice.manifests.metadata import Placement
from rayservice.manifests.network import network_policy
from rayservice.manifests.shared import shared_objects
from tests.stack.harness import Command, Stack

from .table import Row, compared
from .workbench import Workbench, by_turns, empty_stack

_GENERATION = "shop-0123abcd"
_PLAIN_PROGRAM = """
import json, pathlib
import pulumi_kubernetes

for item in json.loads(pathlib.Path("objects.json").read_text()):
    group, _, version = item.pop("apiVersion").rpartition("/")
    kind = item.pop("kind")
    declare = getattr(getattr(getattr(pulumi_kubernetes, group.partition(".")[0] or "core"), version), kind)
    declare(item["metadata"]["name"], **item)
"""


def measure(bench: Workbench) -> Iterator[Row]:
    shop = bench.shop
    with plain_program(bench) as plain:
        seconds: dict[str, list[float]] = {shop.name: [], plain.name: []}
        for stack in by_turns((shop, plain), bench.rounds):
            seconds[stack.name].append(seconds_of_noop(bench.up(stack)))
    yield compared("No-op `pulumi up`, against a plain program", "s", seconds[shop.name], seconds[plain.name], 1.5)


@contextmanager
def plain_program(bench: Workbench) -> Iterator[Stack]:
    """A deployed `pulumi_kubernetes` program that declares the same objects as ours, with no pods."""
    with empty_stack() as plain:
        place = Placement(load_service("shop", bench.config("v0"), plain.folder), plain.namespace, "bench")
        ours = [*shared_objects(place).values(), *generation_objects(place, _GENERATION, b"bench").values()]
        objects = [
            {("binary_data" if key == "binaryData" else key): value for key, value in item.items()}
            for item in (*ours, network_policy(place, _GENERATION))
            if item
        ]
        (plain.folder / "objects.json").write_text(json.dumps(objects))
        (plain.folder / "__main__.py").write_text(_PLAIN_PROGRAM)
        plain.up()
        yield plain


def seconds_of_noop(up: Command) -> float:
    summary = up.output.rpartition("\nResources:")[2]
    if any(change in summary for change in ("created", "updated", "replaced", "deleted")):
        raise RuntimeError(f"this was to be a no-op:\n{up.output}")
    return float(up.seconds)
