"""What the parts share: the options, and one service that Pulumi has deployed."""

import http.client
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

from rayservice.model.fields import Document
from testbed.load import Result
from tests.stack import configs
from tests.stack.harness import Command, Stack

T = TypeVar("T")

_SUMMARY = ("Diagnostics:", "Outputs:", "Resources:")


@dataclass
class Workbench:
    cleanup: ExitStack
    rounds: int
    workers: int
    trace: bool
    lost: list[Result] = field(default_factory=list)

    def config(self, release: str, **overrides: Any) -> Document:
        """The tests' probe application, with no bake."""
        workers = {"workers": {"cpu": {**configs.WORKER, "replicas": self.workers}}} if self.workers else {}
        config: Document = configs.service(release, **workers, **overrides)
        return config

    @cached_property
    def shop(self) -> Stack:
        stack = self.cleanup.enter_context(empty_stack())
        self.say("deploying the service")
        stack.deploy(self.config("v0"))
        return stack

    def up(self, stack: Stack) -> Command:
        command: Command = stack.up()
        if self.trace:
            for when, line in takewhile(lambda item: not item[1].startswith(_SUMMARY), command.lines):
                if line.strip(" .\n"):
                    self.say(f"{when - command.began:6.2f} {line.rstrip()[:200]}")
        return command

    @contextmanager
    def under_load(self, stack: Stack, results: list[Result]) -> Iterator[None]:
        with stack.load() as load:
            yield
        results += load.results
        self.lost += load.lost

    def say(self, text: str) -> None:
        print(f"bench: {text}", file=sys.stderr, flush=True)


@contextmanager
def empty_stack() -> Iterator[Stack]:
    with tempfile.TemporaryDirectory() as folder, Stack(Path(folder)) as stack:
        yield stack


def ask(connection: http.client.HTTPConnection, headers: dict[str, str] | None = None) -> str:
    """Returns the answer to one request, which must succeed."""
    connection.request("GET", "/", headers=headers or {})
    response = connection.getresponse()
    answer = response.read().decode()
    if response.status != 200:
        raise RuntimeError(f"a request got HTTP {response.status}")
    return answer


def by_turns(sides: Sequence[T], rounds: int) -> Iterator[T]:
    """A, B, B, A, A, B and so on, so that a machine that slows down or speeds up favours neither."""
    for number in range(rounds):
        yield from reversed(sides) if number % 2 else sides
