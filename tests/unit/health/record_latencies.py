"""Writes latencies.txt: the microseconds that the probe application took for each request, in their order.

./dev run python -m tests.unit.health.record_latencies
"""

import tempfile
import textwrap
import time
from pathlib import Path

from testbed.load import Client
from tests.stack.configs import service
from tests.stack.harness import Stack

FILE = Path(__file__).with_name("latencies.txt")
_COUNT = 4000


def main():
    with tempfile.TemporaryDirectory() as folder, Stack(Path(folder)) as stack:
        stack.deploy(service("v1"))
        with stack.load(clients=[Client("busy", "/", ending="end")] * 4) as load:
            while len(load.results) < _COUNT:
                time.sleep(1)
    assert not load.lost
    numbers = " ".join(str(round(1e6 * (item.ended - item.began))) for item in load.results[:_COUNT])
    FILE.write_text(textwrap.fill(numbers, 120) + "\n")


if __name__ == "__main__":
    main()
