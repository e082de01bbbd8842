"""The bytes that one service adds to Pulumi's state, against the first release. Pulumi rewrites them at each step."""

import json
from collections.abc import Iterator
from contextlib import nullcontext

from .table import Row, compared
from .workbench import Workbench, empty_stack

_FIRST_RELEASE = "063d03c"


def measure(bench: Workbench) -> Iterator[Row]:
    now, then = (_bytes_of_a_service(bench, release) for release in (None, _FIRST_RELEASE))
    yield compared(f"Pulumi's state for one service, against {_FIRST_RELEASE}", "bytes", [now], [then], round(1 / 3, 2))


def _bytes_of_a_service(bench: Workbench, release: str | None) -> int:
    with empty_stack() as stack, stack.using_release(release) if release else nullcontext():
        stack.deploy(bench.config("v0"))
        stack.up()  # Its refresh reads what the rollout wrote.
        resources = [item for item in stack.state()["resources"] if "rayservice:index:RayService" in item["urn"]]
    sizes = {item["urn"].rpartition("$")[2]: len(json.dumps(item, separators=(",", ":"))) for item in resources}
    for name, size in sizes.items() if bench.trace else ():
        bench.say(f"{release or 'now'}: {size:7,} {name}")
    return sum(sizes.values())
