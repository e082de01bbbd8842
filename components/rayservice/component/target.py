"""Finding the cluster that the component's Kubernetes provider deploys to."""

import asyncio
import json
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

import pulumi

from rayservice.clients.kube.api import Api
from rayservice.clients.kube.credentials import Connection
from rayservice.model.secrets import reveal
from rayservice.model.unknown import UNKNOWN
from rayservice.state.errors import NoCredentials

from .inputs import Inputs

_SETTINGS = ("kubeconfig", "context", "cluster", "namespace")
_logging_in = threading.Lock()


@dataclass(frozen=True)
class Target:
    connection: Connection
    api: Api | None
    """None in a preview that has no cluster yet, and under Pulumi's mocks."""
    namespace: str


async def find_target(provider: pulumi.ProviderResource | None) -> Target:
    given, is_known = await _settings(provider)
    namespace = given.pop("namespace")
    if isinstance(given["kubeconfig"], dict):
        given["kubeconfig"] = json.dumps(given["kubeconfig"])
    connection, api = Connection(**given), None
    if is_known and not _is_mocked():
        try:
            api = await asyncio.to_thread(_api, connection)
        except NoCredentials as error:
            if not pulumi.runtime.is_dry_run():
                raise
            pulumi.log.warn(f"{error} This preview assumes that nothing is deployed.")
    return Target(connection, api, namespace or (api.default_namespace if api else "default"))


async def _settings(provider: pulumi.ProviderResource | None) -> tuple[dict[str, Any], bool]:
    """The provider's settings, and whether they tell its cluster."""
    if provider is None:
        return {key: pulumi.runtime.get_config(f"kubernetes:{key}") or None for key in _SETTINGS}, True
    # The SDK's Provider keeps its settings as attributes that it does not declare.
    given = reveal(await Inputs().resolve({key: vars(provider).get(key) for key in _SETTINGS}, ("provider",)))
    # In a preview a setting that is not set reads as unknown too. A provider that has an id has no unknown cluster.
    is_known = given["kubeconfig"] != UNKNOWN or await provider.id.is_known()
    return {key: None if value == UNKNOWN else value or None for key, value in given.items()}, is_known


def _api(connection: Connection) -> Api:
    """Logs in once for all of a program's services, which ask at the same time."""
    with _logging_in:
        return _logged_in(connection)


@cache
def _logged_in(connection: Connection) -> Api:
    return Api(connection)


def _is_mocked() -> bool:
    return isinstance(pulumi.runtime.settings.get_monitor(), pulumi.runtime.mocks.MockMonitor)
