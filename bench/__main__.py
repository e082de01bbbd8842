"""Measures the component against baselines, and prints a Markdown table. Exits with 1 if a request was lost."""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from . import hop, memory, middleware, noop, poll, preview, relay, state, swap, update
from .table import HEADER, Row
from .workbench import Workbench

# They run in this order. `swap` leaves a standby in the service that the earlier ones share.
PARTS: dict[str, Callable[[Workbench], Iterator[Row]]] = {
    "poll": poll.measure,
    "preview": preview.measure,
    "state": state.measure,
    "middleware": middleware.measure,
    "hop": hop.measure,
    "update": update.measure,
    "noop": noop.measure,
    "relay": relay.measure,
    "memory": memory.measure,
    "swap": swap.measure,
}


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("parts", metavar="PART", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--rounds", type=int, default=5, help="how often each side is measured (default: 5)")
    parser.add_argument("--workers", type=int, default=1, help="worker pods of each generation (default: 1)")
    parser.add_argument("--trace", action="store_true", help="show each line of Pulumi's with the time that it came")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}. Choose from {', '.join(PARTS)}")
    if options.rounds < 1 or options.workers < 0:
        parser.error("--rounds must be 1 or more, and --workers 0 or more")
    return options


def main() -> int:
    options = parse(sys.argv[1:])
    with ExitStack() as cleanup:
        bench = Workbench(cleanup, options.rounds, options.workers, options.trace)
        rows: list[Row] = []
        try:
            for name, measure in PARTS.items():
                if name in (options.parts or PARTS):
                    bench.say(f"measuring {name}")
                    rows += measure(bench)
        finally:
            print(HEADER, *rows, sep="\n", flush=True)
    for result in bench.lost:
        bench.say(f"lost {result}")
    return int(bool(bench.lost))


if __name__ == "__main__":
    sys.exit(main())
