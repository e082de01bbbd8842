"""The controller's hook, on a stand-in with the attributes that it reads. tests/stack has it in the real controller."""

import sys
from types import SimpleNamespace

import pytest

from rayservice.pod.controller import callback
from rayservice.pod.controller.shards import Shards


class Replica:
    def __init__(self, state, *nodes):
        self.actor_details = SimpleNamespace(state=state)
        group = {"bundles_to_node_id": dict(enumerate(nodes))} if len(nodes) > 1 else None
        self._actor = SimpleNamespace(_node_id=nodes[0], _placement_group=group)

    @property
    def actor_node_id(self):
        return self._actor._node_id


def deployment(*replicas, alive="abcdef", describe=dict):
    class State:
        _replicas = SimpleNamespace(get=lambda: list(replicas))
        _cluster_node_info_cache = SimpleNamespace(get_alive_node_ids=lambda: set(alive))

        def get_active_node_ids(self):
            return {item.actor_node_id for item in replicas if item.actor_details.state != "STOPPING"} - {None}

        def migrate_replicas_on_draining_nodes(self, draining_nodes, compacting_node_id=None):
            return [draining_nodes.get(item.actor_node_id) for item in replicas]

    Shards(describe).install(State)
    return State()


@pytest.mark.parametrize(
    ("replicas", "nodes"),
    [
        ([("RUNNING", "a"), ("STARTING", "b")], "ab"),
        ([("RUNNING", "a", "b"), ("PENDING_MIGRATION", "c", "d"), ("STOPPING", "e", "f")], "abcd"),
        ([("RUNNING", "a", "b"), ("STARTING", "c", "d")], "ab"),
        ([("RUNNING", "a", "b"), ("STARTING", "b", "c")], "ab"),
        ([("PENDING_MIGRATION", "a", "b"), ("STARTING", "c", "d")], "abc"),
        ([("RUNNING", "a", "b"), ("STARTING", None, "")], "ab"),
        ([("RUNNING", "a", "dead")], "a"),
    ],
    ids=["no group", "shards", "starting", "starting beside one", "the only one moves", "unplaced", "a lost node"],
)
def test_which_nodes_get_a_proxy(replicas, nodes):
    assert deployment(*(Replica(*item) for item in replicas)).get_active_node_ids() == set(nodes)


def test_a_replica_migrates_by_the_earliest_deadline_of_its_nodes_and_its_neighbour_stays():
    replicas = Replica("RUNNING", "a", "b", "c"), Replica("RUNNING", "a", "d"), Replica("RUNNING", "c")
    moved = deployment(*replicas).migrate_replicas_on_draining_nodes({"b": 9, "c": 5}, compacting_node_id=None)
    assert moved == [5, None, 5]
    assert [item.actor_node_id for item in replicas] == ["a", "a", "c"]


def test_ray_is_asked_again_only_after_a_node_has_died():
    asked, alive, replica = [], set("abc"), Replica("RUNNING", "a", "b")
    state = deployment(replica, alive=alive, describe=lambda group: asked.append(1) or group)
    assert state.get_active_node_ids() == state.get_active_node_ids() == {"a", "b"}
    assert len(asked) == 1
    alive.remove("b")
    replica._actor._placement_group["bundles_to_node_id"][1] = "c"
    assert state.get_active_node_ids() == {"a", "c"}


def test_an_error_of_ours_leaves_serve_as_it_is_and_is_logged_once(caplog):
    state = deployment(Replica("RUNNING", "a", "b"), describe=lambda _: 1 / 0)
    assert state.get_active_node_ids() == {"a"}
    assert state.migrate_replicas_on_draining_nodes({"a": 3, "b": 1}) == [3]
    assert len(caplog.records) == 1


def test_the_users_own_callback_still_runs_even_on_a_ray_that_the_hook_does_not_fit(monkeypatch, caplog):
    called = []
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(start=lambda: called.append(1)))
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setenv(callback.VARIABLE, "mine:start")
    for name, value in callback.variables().items():
        monkeypatch.setenv(name, value)
    callback.start()
    assert called == [1]
    assert "only by its first one" in caplog.text
