"""Picks a fraction of the requests."""

from __future__ import annotations

import hashlib
import math
import random


class Sampler:
    """Picks one request at random from each run of 1/weight.

    The count is then exact to within one, as with every n-th request, and a client's rhythm cannot bias it.
    """

    def __init__(self) -> None:
        self._due, self._next = 0.0, random.random()

    def picks(self, weight: float) -> bool:
        if not 0 < weight < 1:
            return weight >= 1
        self._due += weight
        if self._due <= self._next:
            return False
        whole = math.floor(self._next) + 1
        self._due, self._next = self._due - whole, random.random()
        return True


def picks_by_key(key: bytes, weight: float) -> bool:
    """Gives the same answer in every proxy. A key that is picked is picked at every higher weight too."""
    return int.from_bytes(hashlib.sha256(key).digest()[:6], "big") < weight * 2**48
