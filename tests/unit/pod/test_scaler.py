"""What Ray's wishes become in Kubernetes. tests/stack/test_autoscaling.py runs the whole scaler."""

from types import SimpleNamespace

import pytest

from rayservice.pod.autoscaler.fleet import Fleet, Load
from rayservice.pod.autoscaler.kube import ApiError, Pod, Size

SETTINGS = {"head": "headgroup", "idleTimeout": 60, "workers": {"w": {"resources": {"CPU": 2}}}}


def running(name, **fields):
    return Pod(name, "w", (f"ip-{name}",), is_scheduled=True, phase=2)._replace(**fields)


def pending(name):
    return Pod(name, "w")


class World:
    """One group. It records the writes, and makes or removes no pod."""

    def __init__(self, *pods, bounds=(0, 5), replicas=None):
        self.listed, self.bounds, self.replicas = list(pods), bounds, len(pods) if replicas is None else replicas
        self.now, self.is_down, self.before_write = 0, False, lambda: None
        api = SimpleNamespace(size=self._size, pods=lambda: list(self.listed), scale=self._scale, mark=self._mark)
        self.fleet = Fleet(SETTINGS, api, 300, lambda: self.now)

    def _size(self, _):
        if self.is_down:
            raise ApiError("down")
        return Size(self.replicas, self.bounds, "1")

    def _scale(self, _, seen, replicas):
        self.before_write()
        self.replicas = replicas

    def _mark(self, name, marked):
        self.listed = [pod._replace(is_marked=marked) if pod.name == name else pod for pod in self.listed]

    @property
    def marked(self):
        return [pod.name for pod in self.listed if pod.is_marked]

    def round(self, added=0, idle=(), demand=(), absent=(), offer=None):
        """Every running pod has joined, but for the `absent`."""
        joined = [pod for pod in self.listed if pod.addresses and pod.name not in absent]
        self.fleet.observe(Load({pod.addresses[0]: offer or {} for pod in joined}, demand))
        self.fleet.apply({"w": added}, idle)
        return self.replicas

    def told(self):
        entry = self.fleet.node_types()["w"]
        return entry["min_workers"], entry["max_workers"]


@pytest.mark.parametrize(("added", "size"), [(0, 1), (2, 3), (9, 5)])
def test_it_grows_up_to_the_bound(added, size):
    assert World(running("a")).round(added) == size


def test_it_shrinks_down_to_the_bound():
    world = World(running("a"), running("b"), running("c"), bounds=(2, 5))
    assert [world.round(idle="abc") for _ in range(2)] == [3, 2]


def test_a_pinned_group_is_not_touched():
    world = World(running("a"), running("b", is_marked=True), bounds=None)
    assert (world.round(3), world.round(idle="a"), world.marked, world.told()) == (2, 2, ["b"], (2, 2))


def test_the_bounds_are_read_in_every_round():
    world = World(running("a"), running("b"), bounds=(0, 2))
    assert world.round(1) == 2
    world.bounds = (0, 3)
    assert world.round(1) == 3


def test_a_group_above_its_bound_is_brought_back_without_ray_giving_up_a_busy_node():
    world = World(running("a"), running("b"), running("c"), bounds=(0, 2))
    assert (world.round(), world.told()) == (2, (0, 3))


def test_an_idle_pod_is_marked_a_round_before_it_goes_if_a_busy_one_is_unready_too():
    world = World(running("a"), running("b"))
    assert (world.round(idle="a"), world.marked) == (2, ["a"])
    assert world.round(idle="a") == 1


def test_a_pod_that_got_work_loses_its_mark():
    world = World(running("a"), running("b"))
    world.round(idle="a")
    assert (world.round(idle="b"), world.marked) == (2, ["b"])


def test_it_waits_while_the_replicaset_would_pick_a_busy_pod_whatever_the_marks():
    world = World(running("a", is_ready=True), running("b"))
    assert [world.round(idle="a") for _ in range(3)] == [2, 2, 2]


def test_an_idle_node_is_kept_in_place_of_a_new_one():
    world = World(running("a"), pending("b"))
    assert (world.round(1, idle="a", demand=[{"CPU": 1}]), world.marked) == (2, [])


def test_a_pod_whose_raylet_has_gone_makes_room_for_its_successor():
    world = World(running("a"), running("b", is_ready=True), bounds=(0, 2))
    assert world.round(1, idle="a", absent="a") == 1


@pytest.mark.parametrize(
    ("demand", "size"),
    [
        ([], 0),
        ([{"GPU": 1}], 0),
        ([{"CPU": 2}], 1),
        ([{"CPU": 1, "node:__internal_implicit_resource_app:Model": 0.5}], 1),
    ],
)
def test_a_pod_that_does_not_join_goes_once_nothing_has_waited_for_it_for_the_idle_timeout(demand, size):
    world = World(pending("a"))
    assert world.round(demand=demand) == 1
    world.now = 59
    assert world.round(demand=demand) == 1
    world.now = 60
    assert world.round(demand=demand) == size


def test_ray_stops_counting_on_a_pod_that_is_not_placed_and_asks_no_more_of_its_group():
    world, demand = World(running("a"), pending("b"), bounds=(2, 5)), [{"CPU": 1}]
    world.round(demand=demand)
    assert (len(world.fleet.nodes("w")), world.told()) == (2, (2, 5))
    world.now = 300
    assert (world.round(demand=demand), len(world.fleet.nodes("w")), world.told()) == (2, 1, (1, 1))
    world.listed[1] = running("b")
    assert (world.round(), len(world.fleet.nodes("w")), world.told()) == (2, 2, (2, 5))


def test_a_ready_pod_stays_though_ray_does_not_list_it():
    world = World(running("a", is_ready=True))
    world.round(absent="a")
    world.now = 600
    assert world.round(absent="a") == 1


def test_pods_that_a_quota_holds_back_count_and_are_given_up_too():
    world = World(running("a"), replicas=3)
    world.round()
    assert len(world.fleet.nodes("w")) == 3
    world.now = 60
    assert world.round() == 1


def test_it_does_not_shrink_twice_for_one_pod_that_has_yet_to_stop():
    world = World(running("a"), running("b", is_ready=True))
    assert [world.round(idle="a") for _ in range(2)] == [1, 1]


def test_it_learns_what_ray_detects_on_a_groups_pods():
    world = World(running("a"))
    world.round(offer={"CPU": 8, "accelerator_type:L4": 1, "node:ip-a": 1, "CPU_group_0_ab": 1})
    assert world.fleet.node_types()["w"]["resources"] == {"CPU": 8, "accelerator_type:L4": 1}


def test_it_rides_out_a_refused_write_and_an_outage():
    def refuse():
        raise ApiError("409")

    world = World(running("a"))
    world.before_write = refuse
    assert world.round(1) == 1
    world.before_write, world.is_down = lambda: None, True
    assert (world.round(1), world.fleet.is_known) == (1, False)
    world.is_down = False
    assert world.round(1) == 2
