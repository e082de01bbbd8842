"""Our update against the baseline's, under the same load. While one side updates, the other's service idles."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from rayservice.model.fields import Document
from testbed.load import Result
from tests.stack.harness import Stack

from .baseline import empty_baseline, render
from .table import Row, compared, losses
from .timeline import Timeline
from .workbench import Workbench, by_turns

# From one moment to another, and the most that the ratio may be.
_FIGURES = {
    "Update: start to selector moved": ("start", "selected", 1.2),
    "Update: start to old pods gone": ("start", "gone", 1.3),
    "Phase: start to first pod created": ("start", "created", None),
    "Phase: to all pods Ready": ("created", "ready", None),
    "Phase: to selector moved": ("ready", "selected", None),
    "Phase: to old pods drained": ("selected", "stopping", None),
    "Phase: to old pods gone": ("stopping", "gone", None),
    "Update: start to the command's end": ("start", "end", None),
}


@dataclass
class _Side:
    name: str
    stack: Stack
    timeline: Timeline
    update: Callable[[Document], float]
    """Returns when its clock started."""
    runs: list[dict[str, float]] = field(default_factory=list)
    requests: list[Result] = field(default_factory=list)

    def seconds(self, first: str, last: str) -> list[float]:
        return [moments[last] - moments[first] for moments in self.runs]


def measure(bench: Workbench) -> Iterator[Row]:
    shop = bench.shop
    with Timeline(shop.namespace) as timeline, empty_baseline() as baseline:

        def with_pulumi(config: Document) -> float:
            shop.configure(config)
            return float(bench.up(shop).began)

        def without(config: Document) -> float:
            rendered, began = render(baseline.stack, config), time.time()
            baseline.deploy(rendered)
            return began

        without(bench.config("v0"))
        ours, theirs = (
            _Side("ours", shop, timeline, with_pulumi),
            _Side("baseline", baseline.stack, baseline.timeline, without),
        )
        for side in by_turns((ours, theirs), bench.rounds):
            with bench.under_load(side.stack, side.requests):
                side.runs.append(_run(side, bench.config(f"v{len(side.runs) + 1}")))
            bench.say(f"{side.name}: " + ", ".join(f"{name} {when:.1f}" for name, when in side.runs[-1].items()))
    for figure, (first, last, at_most) in _FIGURES.items():
        yield compared(figure, "s", ours.seconds(first, last), theirs.seconds(first, last), at_most)
    yield losses("Update: requests lost", ours.requests, theirs.requests)


def _run(side: _Side, config: Document) -> dict[str, float]:
    """The moments of one update, in seconds from its start."""
    leaving = side.stack.selected()
    began = side.update(config)
    ended = time.time()
    new = side.timeline.selected_after(side.stack.selected(), began)
    old = side.timeline.wait(leaving, lambda moments: moments.is_gone, "gone")
    moments = {
        "start": began,
        "created": min(new.created.values()),
        "ready": max(new.ready.values()),
        "selected": new.selected,
        "stopping": min(old.stopping.values()),
        "gone": max(old.gone.values()),
        "end": ended,
    }
    return {name: when - began for name, when in moments.items()}
