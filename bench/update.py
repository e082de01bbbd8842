"""Our update against the stock baseline's, under the same load. While one side updates, the other's service idles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from statistics import median

from rayservice.model.fields import Document
from testbed.load import Result
from tests.stack.harness import Stack

from . import cpu
from .noop import plain_program, seconds_of_noop
from .stock import empty_stock
from .table import Row, compared, losses, spread, verdict
from .timeline import Timeline
from .workbench import Workbench, by_turns

_MOST_BEFORE_THE_FIRST_POD = 1.5


@dataclass
class _Side:
    name: str
    stack: Stack
    timeline: Timeline
    update: Callable[[Document], float]
    """Returns when its clock started."""
    runs: list[dict[str, float]] = field(default_factory=list)
    requests: list[Result] = field(default_factory=list)

    def of(self, figure: str) -> list[float]:
        return [run[figure] for run in self.runs]


def measure(bench: Workbench) -> Iterator[Row]:
    shop, noops = bench.shop, []
    with Timeline(shop.namespace) as timeline, empty_stock() as stock, plain_program(bench) as plain:

        def with_pulumi(config: Document) -> float:
            shop.configure(config)
            return float(bench.up(shop).began)

        stock.switch_to(bench.config("v0"))
        ours = _Side("ours", shop, timeline, with_pulumi)
        theirs = _Side("stock", stock.stack, stock.timeline, stock.switch_to)
        for side in by_turns((ours, theirs), bench.rounds):
            leaving = side.stack.selected()
            with bench.under_load(side.stack, side.requests):
                side.runs.append(_run(side, bench.config(f"v{len(side.runs) + 1}")))
                if side is ours:
                    noops.append(seconds_of_noop(plain.up()))
            if side is theirs:  # With the load off, since stock pods cannot drain.
                stock.delete(leaving)
            bench.say(f"{side.name}: " + ", ".join(f"{name} {value:.1f}" for name, value in side.runs[-1].items()))
    for figure, key, unit, at_most in (
        ("Update: start to the switch", "switch", "s", 1.1),
        ("The same, in CPU time of the whole machine", "machine's CPU", "s", None),
        ("Update: first pod to the switch", "from the first pod", "s", 0.85),
        ("The same, in CPU time of the new pods", "pods' CPU", "s", None),
    ):
        yield compared(figure, unit, ours.of(key), theirs.of(key), at_most)
    more = median(ours.of("first pod")) - median(noops)
    yield Row(
        "Update: start to the first pod, against a plain program's no-op",
        *(spread(ours.of("first pod"), "s"), spread(noops, "s"), f"{more:+.1f} s"),
        verdict(f"at most {_MOST_BEFORE_THE_FIRST_POD} s more", more <= _MOST_BEFORE_THE_FIRST_POD),
    )
    yield losses("Update: requests lost", ours.requests)


def _run(side: _Side, config: Document) -> dict[str, float]:
    cpu_before = cpu.of_machine()
    began = side.update(config)
    new = side.timeline.selected_after(side.stack.selected(), began)
    first_pod = min(new.created.values())
    return {
        "first pod": first_pod - began,
        "all Ready": max(new.ready.values()) - began,
        "switch": new.selected - began,
        "from the first pod": new.selected - first_pod,
        "machine's CPU": new.machines_cpu - cpu_before,
        "pods' CPU": new.pods_cpu,
    }
