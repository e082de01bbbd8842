"""Runs seeded random updates and faults under load. Exits with 1 if a promise is broken or something grows."""

import argparse
import math
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.stack.harness import Stack

from .promise import clock
from .report import Report
from .run import Soak
from .sequence import steps
from .update import Violation


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10_000), help="by default a random one")
    parser.add_argument("--updates", metavar="N", type=int, default=50, help="end with update N (default: 50)")
    parser.add_argument("--minutes", metavar="M", type=float, default=math.inf, help="begin no update after M minutes")
    parser.add_argument("--first", metavar="N", type=int, default=1, help="begin with update N, on a new service")
    parser.add_argument("--list", action="store_true", help="only list the updates")
    options = parser.parse_args(arguments)
    if not (1 <= options.first <= options.updates and options.minutes > 0):
        parser.error("--updates must be 1 or more, --first between 1 and that, and --minutes above 0")
    return options


def explain(error: Exception, soak: Soak, seed: int) -> None:
    """Each line of Pulumi's has its time, to be laid beside those of the requests."""
    for command in soak.commands:
        print("\n$", *command.process.args)  # type: ignore[misc]
        for when, text in command.lines:
            if text.strip(" .\n"):
                print(clock(when), text.rstrip())
    where = f"update {soak.step.number} ({soak.step.card})" if soak.step else "the first deployment"
    print(f"\nFAILED with seed {seed}, in {where}:")
    if isinstance(error, Violation):
        print(error, *getattr(error, "__notes__", ()), sep="\n")
    else:
        traceback.print_exception(error, file=sys.stdout)
    if soak.step:
        print(f"To repeat it: ./dev soak --seed {seed} --first {soak.step.number} --updates {soak.step.number}")


def main() -> int:
    options = parse(sys.argv[1:])
    chosen, report, began = steps(options.seed, options.updates, options.first), Report(), time.monotonic()
    print(f"seed {options.seed}, updates {chosen[0].number} to {chosen[-1].number}", flush=True)
    if options.list:
        print(*(f"{step.number:3}  {step.card}" for step in chosen), sep="\n")
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder, Stack(Path(folder)) as stack:
        soak = Soak(stack, report)
        try:
            soak.run(chosen, options.minutes * 60)
        except KeyboardInterrupt:
            print("\nInterrupted.")
            return 128 + signal.SIGINT
        except Exception as error:
            explain(error, soak, options.seed)
            return 1
        finally:
            print(f"\nSeed {options.seed}, {(time.monotonic() - began) / 60:.0f} minutes.\n\n{report}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
