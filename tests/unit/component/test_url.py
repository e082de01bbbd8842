import asyncio
from types import SimpleNamespace

import pytest

from rayservice.component.service import _url
from rayservice.manifests.metadata import Placement
from rayservice.model.secrets import Secret
from tests.unit.raw_configs import config, load

HOST = "a.example.com"


@pytest.mark.parametrize(
    ("ingress", "is_secret"),
    [
        ({"host": Secret(HOST)}, True),
        ({"hosts": Secret(["*.example.com", HOST])}, True),
        ({"spec": {"rules": [{"host": Secret(HOST)}]}}, True),
        ({"hosts": [HOST, Secret("b.example.com")]}, False),
    ],
)
def test_the_url_is_a_secret_if_its_host_is(ingress, is_secret):
    async def resolved():
        url = _url(SimpleNamespace(place=Placement(load(config(ingress=ingress)), "ml", "owner")))
        return (url, False) if isinstance(url, str) else (await url.future(), await url.is_secret())

    assert asyncio.run(resolved()) == (f"http://{HOST}", is_secret)
