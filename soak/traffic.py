"""The stack tests' whole load, kept up for as long as the soak lasts."""

import math
from collections.abc import Iterable

from testbed.load import Door, Load, Result
from tests.stack.configs import SLOW_CLIENTS
from tests.stack.harness import CLIENTS

from .promise import release_of


class Traffic(Load):
    """It may run for over an hour, and keeps only the results that have not been taken."""

    def __init__(self, doors: Iterable[Door]) -> None:
        super().__init__(doors, (*CLIENTS, *SLOW_CLIENTS))

    def __enter__(self) -> "Traffic":
        for door in self.doors:
            for client in self._clients:
                self._start(door, client, client.patience, math.inf)
        return self

    def take(self) -> list[Result]:
        taken = self.results[:]
        del self.results[: len(taken)]  # The clients only append.
        return taken

    def is_whole(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def is_answered_by(self, release: str, since: float) -> bool:
        """Whether it has answered a later request through each door."""
        good = [item for item in self.results[:] if item.began >= since and not item.error]
        return {item.door for item in good if release_of(item) == release} == {door.name for door in self.doors}
