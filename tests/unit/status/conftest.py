import pytest

from rayservice.clients.ray.client import RayClient
from tests.unit.status.world import World


@pytest.fixture
def world(monkeypatch):
    made = World()
    monkeypatch.setattr(RayClient, "_dashboard", lambda _, *call: made.dashboard(*call))
    return made
