"""A `pulumi up` with nothing to do, against that of a program that only declares Kubernetes objects."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from tests.stack.harness import Command, Stack

from . import stock
from .table import Row, compared
from .workbench import Workbench, by_turns, empty_stack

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
    """A deployed `pulumi_kubernetes` program that declares the baseline's objects, with no pods."""
    with empty_stack() as plain:
        objects = stock.objects(plain, "plain", bench.config("v0"))
        for item in objects:
            item["metadata"] |= {"namespace": plain.namespace, "annotations": {"pulumi.com/skipAwait": "true"}}
            if item["kind"] == "Deployment":
                item["spec"]["replicas"] = 0
        (plain.folder / "objects.json").write_text(json.dumps(objects))
        (plain.folder / "__main__.py").write_text(_PLAIN_PROGRAM)
        plain.up()
        yield plain


def seconds_of_noop(up: Command) -> float:
    summary = up.output.rpartition("\nResources:")[2]
    if any(change in summary for change in ("created", "updated", "replaced", "deleted")):
        raise RuntimeError(f"this was to be a no-op:\n{up.output}")
    return float(up.seconds)
