"""Shows a rollout's progress in a terminal that is too narrow for Pulumi's Info column.

The Type, Name and Status columns of an update take about 105 characters. Pulumi gives a row to any URN that is logged
to, so each step is logged to a URN of its own, whose type is the step's text. No resource is registered for it.
"""

import itertools
import os
import sys
import textwrap
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_WIDE_ENOUGH = 240  # A step's text begins near column 140, after the diff and the generation. A canary's takes 100.
_TYPE_WIDTH = 48  # What a NetworkPolicy's row takes, so that the table gets no wider.
_MAX_LINES = 4
_FIRST_REPEAT, _LONGEST_REPEAT = 5, 300
_FRAME = 0.05  # Rows that appear in one frame of the display come in any order.

_numbers = itertools.count()


def is_narrow() -> bool:
    """Whether Pulumi's CLI, which started this process, writes to a narrow terminal."""
    with suppress(OSError):
        device = "CONOUT$" if sys.platform == "win32" else "/dev/tty"
        if sys.platform == "linux":  # Here it can be told whether the CLI's output is redirected.
            device = os.readlink(f"/proc/{_cli_pid()}/fd/1")
            if not device.startswith(("/dev/pts/", "/dev/tty")):
                return False
        descriptor = os.open(device, os.O_RDWR | getattr(os, "O_NOCTTY", 0))
        try:
            return 0 < os.get_terminal_size(descriptor).columns < _WIDE_ENOUGH
        finally:
            os.close(descriptor)
    return False


def _cli_pid() -> str:
    """The CLI starts a dynamic provider through the shell script `pulumi-resource-pulumi-python`."""
    name, _, rest = Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(")")
    return rest.split()[1] if "(pulumi-resource" in name else str(os.getppid())


class StepRows:
    """`urn` is that of the resource whose progress this is."""

    def __init__(self, urn: str) -> None:
        self._stack, self._name = "::".join(urn.split("::")[:2]), urn.rpartition("::")[2]
        self._repeat_after, self._added_at = float(_FIRST_REPEAT), 0.0

    def urns(self, text: str, only_counts_differ: bool) -> Iterator[str]:
        """Yields the rows to add. A row cannot be changed, so a countdown gets one ever more rarely."""
        if only_counts_differ and time.monotonic() < self._added_at + self._repeat_after:
            return
        self._repeat_after = min(2 * self._repeat_after, _LONGEST_REPEAT) if only_counts_differ else _FIRST_REPEAT
        generation, _, rest = text.partition(": ")
        name, step = (generation, rest) if rest and " " not in generation else (self._name, text)
        # A URN's parts are divided by `::`, and a type from its parents' by `$`.
        step = step.replace("$", r"\x24").replace("::", r":\x3a")
        for line in textwrap.wrap(step, _TYPE_WIDTH, subsequent_indent="  ", max_lines=_MAX_LINES, placeholder=" …"):
            time.sleep(max(0, self._added_at + _FRAME - time.monotonic()))
            yield f"{self._stack}::{next(_numbers)}${line} ::{name}"
            self._added_at = time.monotonic()
