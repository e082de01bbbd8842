"""What Serve's controller calls as it starts. The agent names it to Ray, in place of a callback of the user's."""

from __future__ import annotations

import os
from importlib import import_module

from .shards import Shards, log

VARIABLE = "RAY_SERVE_CONTROLLER_CALLBACK_IMPORT_PATH"
USERS_VARIABLE = "RAYSERVICE_USERS_CONTROLLER_CALLBACK"


def variables() -> dict[str, str]:
    """Returns what Ray's processes need in order to call `start`."""
    ours, given = f"{__name__}.start", os.environ.get(VARIABLE, "")
    return {VARIABLE: ours, USERS_VARIABLE: "" if given == ours else given}


def start() -> None:
    try:
        from ray.serve._private.deployment_state import DeploymentState
        from ray.util import placement_group_table

        Shards(placement_group_table).install(DeploymentState)
    except (ImportError, AttributeError) as error:
        log.warning("rayservice: this Ray knows a replica that spans pods only by its first one: %s", error)
    module, _, name = os.environ.get(USERS_VARIABLE, "").replace(":", ".").rpartition(".")
    if name:
        getattr(import_module(module), name)()
