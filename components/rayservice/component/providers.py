"""The dynamic providers.

Pulumi's state names this module and these classes, and hands a later release the properties that this one stored. So
the names are permanent, the classes hold no state, and the properties are a stored format, numbered by `format`.

Every refresh waits for this module to load. What only a change needs is in `actions`, which loads later.
"""

import json
import threading
from importlib import import_module
from typing import Any

from pulumi.dynamic import CheckResult, CreateResult, DiffResult, ReadResult, ResourceProvider, UpdateResult

from . import host

FORMAT = 1

Props = dict[str, Any]

# `delete` is handed the properties of the last run that declared a resource, whose credentials may be dead by now.
_connections_of_this_run: dict[tuple[str, str, str], str] = {}
_being_refreshed: set[str] = set()


class _Provider(ResourceProvider):
    serialize_as_secret_always = False

    def check(self, _olds: Props, news: Props) -> CheckResult:
        host.prepare()
        _being_refreshed.clear()
        _note_connection(news)
        return CheckResult(news, [])


class RolloutProvider(_Provider):
    """Owns how many pods run and who gets traffic. Deleting it changes nothing."""

    def read(self, id_: str, props: Props) -> ReadResult:
        """A refresh goes on to `diff` with no `check`, and with the last run's `repairs`, which have been made."""
        _being_refreshed.add(id_)
        return ReadResult(id_, props)

    def diff(self, _id: str, olds: Props, news: Props) -> DiffResult:
        """The program has already compared the cluster with the plan, and lists what differs in `repairs`."""
        needs_repair = bool(news.get("repairs")) and _id not in _being_refreshed
        return DiffResult(changes=needs_repair or _asked(olds) != _asked(news), replaces=[])

    def create(self, props: Props) -> CreateResult:
        return CreateResult(f"{props.get('namespace')}/{props.get('service')}", self.update("", {}, props).outs)

    def update(self, _id: str, olds: Props, news: Props) -> UpdateResult:
        from . import actions

        actions.roll_out(olds, news)
        return UpdateResult(dict(news))


class GuardProvider(_Provider):
    """Depends on all of a generation's objects, so that Pulumi must delete it before any of them.

    It also serves the Login. That has no class of its own, so that an earlier release can still load the state.
    """

    def read(self, id_: str, props: Props) -> ReadResult:
        """`destroy --run-program` calls no `check`, so reading the Login is its one way to pass on credentials."""
        if "generation" in props or "connection" not in props:  # A refresh, of a Guard or of the Login.
            return ReadResult(id_, props)
        _note_connection(props)
        if props.get("hasWork"):  # The Login comes first, so this loads while Pulumi creates the Kubernetes objects.
            threading.Thread(target=import_module, args=(f"{__package__}.actions",), daemon=True).start()
        return ReadResult(id_, {"format": props["format"]})  # So that no refresh passes this off as its run's.

    def diff(self, _id: str, olds: Props, news: Props) -> DiffResult:
        """To replace one of the objects, Pulumi must replace this too, and so must ask it first."""
        before, after = olds["objects"], news.get("objects")
        replaced = not isinstance(after, dict) or any(after.get(key, uid) != uid for key, uid in before.items())
        changes = replaced or any(olds.get(key) != news.get(key) for key in ("connection", "server", "objects", "row"))
        return DiffResult(changes=changes, replaces=["objects"] if replaced else [], delete_before_replace=True)

    def create(self, props: Props) -> CreateResult:
        return CreateResult(props["generation"], dict(props))

    def update(self, _id: str, _olds: Props, news: Props) -> UpdateResult:
        return UpdateResult(dict(news))

    def delete(self, _id: str, props: Props) -> None:
        host.prepare()
        from . import actions

        actions.delete_generation(props, _connections_of_this_run)


def _note_connection(props: Props) -> None:
    if all(isinstance(props.get(key), str) for key in ("server", "namespace", "service", "connection")):
        _connections_of_this_run[props["server"], props["namespace"], props["service"]] = props["connection"]


def _asked(props: Props) -> object:
    """What a change of calls for a run. The Serve config counts by its digest, which ignores order and spelling."""
    plan = props.get("plan")
    asked = _without_serve(json.loads(plan)) if isinstance(plan, str) and plan.startswith("{") else object()
    return asked, props.get("deployed"), props.get("namespace"), props.get("service")


def _without_serve(plan: Props) -> Props:
    return {**plan, "serve": None, "standby": plan.get("standby") and _without_serve(plan["standby"])}
