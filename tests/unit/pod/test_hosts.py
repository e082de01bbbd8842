"""How the scaler and the agents start, rebuild and size multi-host replicas. tests/stack/test_hosts.py runs them."""

from types import SimpleNamespace

import pytest

from rayservice.pod.agent.dashboard import Application, Deployment
from rayservice.pod.agent.spare_hosts import Room
from rayservice.pod.agent.ticket import Ticket
from rayservice.pod.autoscaler.fleet import Fleet, Load
from rayservice.pod.autoscaler.kube import ApiError, Host, Pod, Replica, Size
from rayservice.pod.autoscaler.rebuild import rebuild
from rayservice.pod.controller import placement

SETTINGS = {"head": "headgroup", "idleTimeout": 60, "workers": {"w": {"hosts": 2, "resources": {"CPU": 2}}}}


class Hosts:
    """Replicas `a` and `b`. A deleted pod stays, stopping, until a test removes it."""

    def __init__(self):
        self.pods, self.forced, self.refused, self.now, self._serial = {}, [], (), 0, 0
        for name in ("a-0", "a-1", "b-0", "b-1"):
            self.create(name)

    def create(self, name, is_running=True):
        self._serial += 1
        self.pods[name] = Host(name, str(self._serial), "w", name[0], is_running)

    def change(self, name, **fields):
        self.pods[name] = self.pods[name]._replace(**fields)

    def hosts(self):
        return list(self.pods.values())

    def give_ticket(self, pod, ticket):
        if pod.name in self.refused:
            raise ApiError("refused")
        self.change(pod.name, ticket=ticket)

    def delete(self, pod, at_once=False):
        self.forced += [pod.name] * at_once
        self.change(pod.name, gone_by=pod.gone_by or self.now + 100)

    def round(self):
        """Returns the pods that are stopping."""
        rebuild(SETTINGS, self, lambda: self.now)
        return [name for name, pod in self.pods.items() if pod.gone_by]

    def tickets(self, replica):
        return [pod.ticket for pod in self.pods.values() if pod.replica == replica]


@pytest.fixture
def started():
    world = Hosts()
    assert world.round() == world.round() == []
    assert all(pod.ticket for pod in world.hosts())
    return world


def test_no_host_starts_until_all_of_its_replica_run():
    world = Hosts()
    world.change("a-1", is_running=False)
    del world.pods["b-1"]
    assert (world.round(), world.tickets("a"), world.tickets("b")) == ([], ["", ""], [""])


@pytest.mark.parametrize("loss", ["stopping", "gone", "replaced unseen", "crashed", "restarted unseen"])
def test_the_loss_of_a_host_takes_its_sibling_and_no_other(started, loss):
    {
        "stopping": lambda: started.change("a-0", gone_by=100),
        "gone": lambda: started.pods.pop("a-0"),
        "replaced unseen": lambda: started.create("a-0"),
        "crashed": lambda: started.change("a-0", is_running=False),
        "restarted unseen": lambda: started.change("a-0", restarts=1),
    }[loss]()
    assert started.round() == ["a-0"] * (loss == "stopping") + ["a-1"]


def test_a_new_host_waits_for_its_siblings_successor_and_is_not_rebuilt_again(started):
    started.create("a-0")
    assert (started.round(), started.round(), started.pods["a-0"].ticket) == (["a-1"], ["a-1"], "")
    started.create("a-1")
    assert started.round() == started.round() == []
    assert all(started.tickets("a"))


def test_hosts_that_all_restart_keep_their_pods_and_get_new_tickets(started):
    before = started.tickets("a")
    for name in ("a-0", "a-1"):
        started.change(name, restarts=1)
    assert started.round() == started.round() == []
    assert set(before).isdisjoint(started.tickets("a"))


def test_a_round_that_was_cut_short_is_finished_by_the_next_and_holds_up_no_other_replica():
    world = Hosts()
    world.refused = ("a-1",)
    with pytest.raises(ApiError):
        world.round()
    assert all(world.tickets("b"))
    world.refused = ()
    assert (world.round(), len(set(world.tickets("a")))) == ([], 1)


def test_a_pod_on_a_lost_node_is_removed_only_after_its_grace_period(started):
    started.change("a-0", gone_by=50)
    for started.now, forced in ((79, []), (80, ["a-0"])):
        started.round()
        assert started.forced == forced


def test_a_ticket_starts_ray_once(tmp_path):
    given, run = tmp_path / "given", tmp_path / "run"
    given.mkdir()
    run.mkdir()
    first, restarted = Ticket(given, run), Ticket(given, run)
    assert not first.is_taken()
    (given / "ticket").write_text("0/abc")
    assert (first.is_taken(), first.is_taken(), restarted.is_taken()) == (True, True, False)
    (given / "ticket").write_text("1/def")
    assert restarted.is_taken()


@pytest.mark.parametrize(
    ("deployment", "is_lacking"),
    [
        (Deployment("UPDATING", frozenset("a"), 1, migrating=1, unplaced=1), True),
        (Deployment("UPDATING", frozenset("a"), 1, migrating=1), False),
        (Deployment("UPSCALING", frozenset("a"), 2, unplaced=1), False),
        (None, True),
    ],
)
def test_a_stopping_host_waits_only_for_a_successor_that_has_a_node(deployment, is_lacking):
    now = 0
    room = Room(lambda: deployment and {"app": Application("RUNNING", {"model": deployment})}, lambda: now)
    now = 100  # A successor may still be importing its libraries.
    assert not room.is_lacking()
    now = 120
    assert room.is_lacking() == is_lacking


def test_a_host_that_cannot_ask_the_dashboard_for_want_of_a_token_waits(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    assert not Room(clock=iter([0, 1000, 1000]).__next__).is_lacking()


class Group:
    """Replicas `r-0` and so on, whose pods have all joined unless `absent`. It makes or removes no pod."""

    def __init__(self, *pods, bounds=(0, 3), stopping=()):
        self.pods, self.bounds, self.stopping, self.now = list(pods), bounds, stopping, 0
        self.listed = [
            Pod(f"r-{index}-{host}", "w", (f"r-{index}-{host}",), True, 2)
            for index, count in enumerate(pods)
            for host in range(count)
        ]
        api = SimpleNamespace(size=self._size, pods=lambda: self.listed, scale_replica=self._scale)
        self.fleet = Fleet(SETTINGS, api, 300, lambda: self.now)

    def _size(self, _):
        members = tuple(Replica(f"r-{index}", pods, index in self.stopping) for index, pods in enumerate(self.pods))
        return Size(sum(map(bool, self.pods)), self.bounds, "", members)

    def _scale(self, replica, pods):
        self.pods[int(replica.name[2:])] = pods

    def round(self, added=0, idle="", absent=""):
        self.fleet.observe(Load({pod.name: {} for pod in self.listed if pod.name not in absent}, []))
        self.fleet.apply({"w": added}, idle.split())
        return self.pods


@pytest.mark.parametrize(("added", "pods"), [(0, [0, 0, 0]), (1, [2, 0, 0]), (3, [2, 2, 0]), (99, [2, 2, 2])])
def test_it_grows_by_whole_replicas(added, pods):
    assert Group(0, 0, 0).round(added) == pods


def test_it_starts_a_replica_whose_names_are_free_first():
    assert Group(0, 0, 0, stopping=[0]).round(2) == [0, 2, 0]


def test_only_a_replica_whose_pods_are_all_idle_goes():
    assert Group(2, 2, 2).round(idle="r-0-0 r-0-1 r-1-1 r-2-0") == [0, 2, 2]


def test_it_keeps_its_minimum_and_tells_ray_of_none():
    group = Group(2, 2, 0, bounds=(1, 3))
    assert group.round(idle="r-0-0 r-0-1 r-1-0 r-1-1") == [2, 0, 0]
    told = group.fleet.node_types()["w"]
    assert (told["min_workers"], told["max_workers"]) == (0, 6)


def test_an_idle_replica_serves_in_place_of_a_new_one():
    assert Group(2, 0, 0).round(2, idle="r-0-0 r-0-1") == [2, 0, 0]


def test_a_replica_that_never_joined_goes_once_nothing_asks_for_it():
    group = Group(2, 2, 0)
    assert group.round(absent="r-1-0 r-1-1") == [2, 2, 0]
    group.now = 60
    assert group.round(absent="r-1-0 r-1-1") == [2, 0, 0]


def test_a_pinned_group_is_not_touched():
    assert Group(2, 0, 0, bounds=None).round(4, idle="r-0-0 r-0-1") == [2, 0, 0]


HEAD, PAIR = {"hosts": 1, "resources": {"memory": 1}}, {"hosts": 2, "resources": {"CPU": 8, "GPU": 4}}


@pytest.mark.parametrize(
    ("bundles", "strategy", "others", "is_kept_together"),
    [
        ([{"CPU": 1, "memory": 5}, *[{"GPU": 1}] * 8], "PACK", [{"hosts": 1, "resources": {"CPU": 4}}], True),
        ([{"GPU": 4}] * 2, "STRICT_SPREAD", [PAIR], True),
        ([{"GPU": 1}] * 6, "PACK", [], False),
        ([{"GPU": 1}] * 16, "PACK", [], False),
        ([{"GPU": 1}] * 8, "STRICT_SPREAD", [], False),
        ([{"GPU": 1}] * 8, "PACK", [{"hosts": 1, "resources": {"GPU": 8}}], False),
        ([{"GPU": 4}, {"GPU": 4}, {"licence": 1}], "PACK", [], False),
    ],
)
def test_only_a_placement_group_that_takes_a_whole_replica_is_kept_on_one(bundles, strategy, others, is_kept_together):
    def placement_group(bundles, name, lifetime, topology_strategy):
        return topology_strategy

    serve = SimpleNamespace(_default_create_placement_group=lambda request: None)
    placement.install(serve, placement_group, [HEAD, PAIR, *others])
    request = SimpleNamespace(bundles=bundles, strategy=strategy, name="a", bundle_label_selector=None)
    expected = {"ray.io/node-id": strategy, "pulumi-rayservice/replica": "STRICT_PACK"}
    assert serve._default_create_placement_group(request) == (expected if is_kept_together else None)


def test_a_hosts_label_joins_the_users(monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_LABELS", '{"a": "b"}')
    assert placement.node_labels() == {}
    monkeypatch.setenv("RAYSERVICE_REPLICA", "r-0")
    assert placement.node_labels() == {"RAY_OVERRIDE_LABELS": '{"a": "b", "pulumi-rayservice/replica": "r-0"}'}
