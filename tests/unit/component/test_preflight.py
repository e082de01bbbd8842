"""Two components of one program cannot make the same object."""

import asyncio
import gc

import pulumi
import pytest
from pulumi.runtime.rpc_manager import RPCManager
from pulumi.runtime.settings import SETTINGS
from pulumi.runtime.stack import wait_for_rpcs

from rayservice import RayService
from tests.unit.component.test_children import Echo
from tests.unit.raw_configs import config

pytestmark = pytest.mark.usefixtures("unawaited_futures")


@pytest.fixture
def unawaited_futures():
    """Each Output of a failed program logs its error when it is collected, which would be after pytest's summary."""
    yield
    gc.collect()


def run(**second):
    async def program():
        # The SDK would hand what a failed program left unfinished to the next one, in another event loop.
        SETTINGS.outputs, SETTINGS.rpc_manager = set(), RPCManager()
        pulumi.runtime.settings.set_root_resource(None)
        pulumi.runtime.set_mocks(Echo(), "rayservice", "dev", False)
        RayService("a", config())
        RayService("b", config(**second))
        await wait_for_rpcs()

    asyncio.run(program())


@pytest.mark.parametrize("second", [{"name": "a"}, {"service": {"name": "a-head-svc"}, "namespace": "default"}])
def test_a_name_is_one_components_in_a_namespace(second):
    with pytest.raises(pulumi.RunError, match=r"RayService [ab] has the Service default/a-\w+-svc too"):
        run(**second)
    run(**{**second, "namespace": "other"})
