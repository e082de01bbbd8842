import pytest

from rayservice.clients.ray.client import Ray
from tests.unit.status.world import World


@pytest.fixture
def world(monkeypatch):
    made = World()
    monkeypatch.setattr(Ray, "_dashboard", lambda _, *call: made.dashboard(*call))
    return made
