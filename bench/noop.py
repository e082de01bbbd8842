"""A `pulumi up` with nothing to do, against that of a program that only declares the same objects."""

import json
from collections.abc import Iterator

from tests.stack.harness import Command

from .baseline import render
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
_ARGUMENTS = {
    "binaryData": "binary_data",
    "roleRef": "role_ref",
    "automountServiceAccountToken": "automount_service_account_token",
}


def measure(bench: Workbench) -> Iterator[Row]:
    shop = bench.shop
    with empty_stack() as plain:
        rendered = render(plain, bench.config("v0"))
        objects = [
            {_ARGUMENTS.get(key, key): value for key, value in item.items()}
            for item in (*rendered.shared, *rendered.objects)
        ]
        (plain.folder / "objects.json").write_text(json.dumps(objects))
        (plain.folder / "__main__.py").write_text(_PLAIN_PROGRAM)
        plain.up()
        seconds: dict[str, list[float]] = {shop.name: [], plain.name: []}
        for stack in by_turns((shop, plain), bench.rounds):
            seconds[stack.name].append(seconds_of_noop(bench.up(stack)))
    yield compared("No-op `pulumi up`, against a plain program", "s", seconds[shop.name], seconds[plain.name], 1.5)


def seconds_of_noop(up: Command) -> float:
    summary = up.output.rpartition("\nResources:")[2]
    if any(change in summary for change in ("created", "updated", "replaced", "deleted")):
        raise RuntimeError(f"this was to be a no-op:\n{up.output}")
    return float(up.seconds)
