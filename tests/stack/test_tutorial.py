"""docs/tutorial.md, followed in a fresh clone. The clone has only what is committed, the page included."""

import re
from collections import Counter
from typing import NamedTuple

import pytest

from testbed.load import Client, Door, Load
from tests.stack.harness import ROOT, Stack, git

pytestmark = pytest.mark.long

ENGLISH, FRENCH, SPANISH = "Hello, world", "Bonjour, world", "Hola, world"
CLIENTS = (
    Client("new", "/", keep_alive=False, pause=0.3, ending="world"),
    *[Client("busy", "/", pause=0.05, ending="world")] * 2,
    Client("idle", "/", pause=7, ending="world"),
)
STACK_AND_NAMESPACE = re.compile(r"(?<!/)\btutorial\b")
VARIES = re.compile(r"…|(?<=hello-)[0-9a-f]{8}|\d[\w.:-]*")


class Block(NamedTuple):
    commands: str
    shown: list[str]
    """The lines that the page shows as their output."""


def steps_of(page):
    """Returns the blocks of each numbered section, by its title."""
    steps = {}
    for title, text in re.findall(r"(?ms)^## \d\. (.*?)\n(.*?)(?=^## |\Z)", page):
        blocks = steps[title] = []
        for language, body in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
            if language == "sh":
                blocks.append(Block(body, []))
            elif language == "text":
                blocks[-1].shown.extend(body.splitlines())
    return steps


def is_in(line, output):
    """Whether the output has this line of the page, apart from generations' names, numbers and what `…` leaves out."""
    pattern = ".*".join(map(re.escape, VARIES.split(" ".join(line.split()))))
    return any(re.search(pattern, " ".join(printed.split())) for printed in output.splitlines())


class Reader:
    """Follows the page, with the stack's own name in place of `tutorial`."""

    def __init__(self, stack):
        self.stack = stack
        page = (stack.folder / "docs/tutorial.md").read_text()
        self.steps_left = steps_of(STACK_AND_NAMESPACE.sub(stack.name, page))

    def follow(self, title, failing=None):
        """Runs a section's blocks and returns their Commands. `failing` is the index of one that must fail."""
        assert title == next(iter(self.steps_left))
        return [self._run(block, index != failing) for index, block in enumerate(self.steps_left.pop(title))]

    def _run(self, block, succeeds):
        command = self.stack.command("bash", "-euc", block.commands).finish(succeeds)
        print(f"{block.commands}({command.seconds:.0f} s)\n{command.output}")
        assert [line for line in block.shown if not is_in(line, command.output)] == []
        return command


@pytest.fixture
def reader(tmp_path):
    """`./dev test` has done what "Before you start" asks, but for installing the clone's package."""
    clone, backend = tmp_path / "clone", tmp_path / "backend"
    git("clone", "--quiet", str(ROOT), str(clone))
    backend.mkdir()
    stack = Stack(clone)  # Not entered, since the page creates the namespace and the stack.
    stack.env = {"PYTHONPATH": str(clone / "components"), "PULUMI_BACKEND_URL": f"file://{backend}"}
    yield Reader(stack)
    if has_namespace(stack):
        stack.__exit__()


def has_namespace(stack):
    return bool(stack.kubectl("get", "namespace", stack.namespace, "--ignore-not-found"))


def counted(command):
    """Reads the output of `uniq -c`."""
    counts = Counter()
    for count, answer in re.findall(r"(?m)^ *(\d+) (.*)", command.output):
        counts[answer] += int(count)
    return counts


def answers(load, since, seconds=float("inf")):
    return Counter(result.answer for result in list(load.results) if since <= result.began <= since + seconds)


def test_the_tutorial_does_what_it_says(reader):
    stack = reader.stack
    reader.follow("Deploy a service")

    with Load([Door("service", stack.address("hello"))], CLIENTS) as load:
        *_, count = reader.follow("Change it")
        assert list(counted(count)) == [ENGLISH, FRENCH]

        serving = stack.selected("hello")
        up, count = reader.follow("Ship a bad release", failing=0)
        assert list(counted(count)) == [ENGLISH, FRENCH]
        assert set(answers(load, up.began)) == {FRENCH}
        assert stack.selected("hello") == serving
        assert stack.generations("pods") == {serving}
        logs = stack.command("rayservice", "logs", "hello", "-n", stack.namespace, "--failed").finish()
        assert "KeyError: 'xx'" in logs.output

        up, count = reader.follow("Run a canary")
        in_step = answers(load, up.wait_for_line("has 25% of the requests"), seconds=15)
        assert in_step[SPANISH] / in_step.total() == pytest.approx(0.25, abs=0.06)
        # The split is exact over all clients together, so beside this test's load the page's client sees it roughly.
        assert 5 <= counted(count)[SPANISH] <= 40

        history, rollback = reader.follow("Roll back")
        assert "revision 3 serves; kept for a rollback: 1, 2, 3" in history.output
        assert "Pinned hello to revision 2 " in rollback.output
        assert set(answers(load, history.began, history.seconds)) == {SPANISH}
        assert rollback.output.splitlines()[-1] == FRENCH
    print(load.summary())
    assert load.lost == []

    count, _ = reader.follow("Clean up")
    assert set(counted(count)) == {ENGLISH, FRENCH, SPANISH}
    assert not has_namespace(stack)
    assert not stack.file.exists()
    assert reader.steps_left == {}
