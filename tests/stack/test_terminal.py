"""What a person at a terminal sees."""

import os
import pty
import re
import subprocess
import termios
from contextlib import suppress

import pytest

from tests.stack.configs import service

pytestmark = pytest.mark.long

STEPS = ("1/1 pods scheduled", "probe DEPLOYING", "passed the gate", "baking", "draining")


def up_in_terminal(stack, columns):
    """Returns each frame that the display drew, as its lines."""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (50, columns))
    command, shown = ["pulumi", "up", "--yes", "--skip-preview", "--color=never", "--stack", stack.name], b""
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with subprocess.Popen(command, cwd=stack.folder, env={**os.environ, "TERM": "xterm", "CI": ""}, **streams) as up:
        os.close(terminal)
        with suppress(OSError):
            while data := os.read(screen, 2**16):
                shown += data
    os.close(screen)
    assert up.returncode == 0, shown.decode()
    frames = re.split(r"\x1b\[\d*A", shown.decode())
    return [[line.rstrip() for line in re.sub(r"\x1b[\[(][\d;?]*\w|\r", "", frame).split("\n")] for frame in frames]


def test_the_progress_is_readable_in_a_narrow_terminal_and_a_wide_one(stack):
    stack.deploy(service("v1"))

    stack.configure(service("v2", rollout={"bake": 8}))
    frames = up_in_terminal(stack, 100)
    baking = next(frame for frame in frames if any("baking" in line for line in frame))
    print("\n".join(baking))
    assert max(map(len, baking)) <= 100
    for step in STEPS:
        assert any(step in line[:100] and "updating" in "".join(frame) for frame in frames for line in frame), step

    stack.configure(service("v3", rollout={"bake": 8}))
    lines = {line for frame in up_in_terminal(stack, 240) for line in frame}
    print("\n".join(sorted(line for line in lines if "rayservice:index:RayService" in line)))
    for step in ("1/1 pods scheduled", "probe DEPLOYING", "baking", "0 of 0 requests failed"):
        assert {"rayservice:index:RayService" in line for line in lines if step in line} == {True}, step
