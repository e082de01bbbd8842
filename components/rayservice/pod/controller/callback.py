"""What Serve's controller calls as it starts. The agent names it to Ray, in place of a callback of the user's."""

from __future__ import annotations

import json
import os
from importlib import import_module

from .. import hosts
from . import placement
from .shards import Shards, log

VARIABLE = "RAY_SERVE_CONTROLLER_CALLBACK_IMPORT_PATH"
USERS_VARIABLE = "RAYSERVICE_USERS_CONTROLLER_CALLBACK"


def variables() -> dict[str, str]:
    """Returns what Ray's processes need in order to call `start`, and for what that installs."""
    ours, given = f"{__name__}.start", os.environ.get(VARIABLE, "")
    return {VARIABLE: ours, USERS_VARIABLE: "" if given == ours else given, **placement.node_labels()}


def start() -> None:
    try:
        from ray.serve._private.deployment_state import DeploymentState
        from ray.util import placement_group_table

        Shards(placement_group_table).install(DeploymentState)
    except (ImportError, AttributeError) as error:
        log.warning("rayservice: this Ray knows a replica that spans pods only by its first one: %s", error)
    if groups := os.environ.get(hosts.GROUPS_VARIABLE):
        try:
            from ray.serve._private import default_impl
            from ray.util import placement_group

            placement.install(default_impl, placement_group, json.loads(groups))
        except (ImportError, AttributeError) as error:
            log.warning("rayservice: this Ray may place a replica on hosts of different sets: %s", error)
    module, _, name = os.environ.get(USERS_VARIABLE, "").replace(":", ".").rpartition(".")
    if name:
        getattr(import_module(module), name)()
