"""Deployments that scale to zero, over a model of Serve whose replicas each take a GPU."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from rayservice.health.capacity import shortfalls
from rayservice.model import serve
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.steps.proof import Proof
from rayservice.rollout.steps.sizes import full_size
from rayservice.state.observations import Application, Deployment, RayNode, Serve, Snapshot
from rayservice.state.reasons import Reason
from rayservice.state.sizes import Size, following
from tests.unit.raw_configs import IMAGE, load

ASLEEP = {"min_replicas": 0, "max_replicas": 1}


def config_of(listed="", in_code="", always=""):
    """One application for each letter."""
    sizes = {name: {"autoscaling_config": ASLEEP} for name in listed} | {key: {"num_replicas": 1} for key in always}
    return {
        "applications": [
            {
                "name": name,
                "route_prefix": f"/{name}",
                "import_path": "m:app",
                "deployments": [{"name": "D", "ray_actor_options": {"num_gpus": 1}, **sizes.get(name, {})}],
            }
            for name in listed + in_code + always
        ]
    }


class Ray:
    """As in Serve, a lower minimum stops no replica, and a changed deployment goes to its `initial_replicas`."""

    def __init__(self, gpus, broken=""):
        self.nodes, self.broken = [RayNode("ip", {"GPU": gpus})], broken
        self.listed, self.targets, self.awake = {}, {}, []

    def settle(self, config):
        applications = {}
        for name, listed in serve.deployments(config):
            fixed, target = listed.get("num_replicas"), self.targets.get(name, 0)
            bounds = (
                {"min_replicas": fixed, "max_replicas": fixed} if fixed else listed.get("autoscaling_config", ASLEEP)
            )
            if listed != self.listed.get(name):
                target = bounds.get("initial_replicas", target)
            low, high = bounds["min_replicas"], bounds["max_replicas"]
            self.listed[name], self.targets[name] = listed, max(low, min(high, target))
            item = Deployment(name, "D", "HEALTHY", "", self.targets[name], low, needs={"GPU": 1}, max_replicas=high)
            applications[name] = Application(name, "RUNNING", deployments=(item,))
        seen = Serve(applications)
        for text in shortfalls(seen.deployments, self.nodes):
            raise ReleaseFailed(Reason.REPLICAS_DO_NOT_FIT, text)
        assert sum(self.targets.values()) <= self.nodes[0].resources["GPU"], "it would wait for downscale_delay_s"
        if self.targets.get(self.broken):
            raise ReleaseFailed(Reason.DEPLOY_FAILED, f"{self.broken} is broken")
        self.awake.append("".join(name * count for name, count in self.targets.items()))
        return Snapshot((), (), serve=seen)

    def gate(self, own, **stable):
        """Returns the replicas that ran at each step, the last with the user's own bounds."""
        replicas = {name: {"D": count} for name, count in stable.items()}
        config = serve.pinned(own, replicas)
        Proof(self.settle, config, own, replicas).run()
        self.settle(config)
        return self.awake


def test_two_models_that_scale_to_zero_may_share_one_gpu():
    workers = {"gpu": {"replicas": 1, "cpu": 2, "gpu": 1}}
    assert not load({"image": IMAGE, "serve": config_of("ab"), "workers": workers}).warnings


def test_with_room_they_are_proven_together():
    assert Ray(2).gate(config_of("ab")) == ["ab", "ab"]


@pytest.mark.parametrize(("listed", "in_code"), [("abc", ""), ("", "abc"), ("a", "bc"), ("ab", "c")])
def test_without_room_each_has_its_turn_and_none_keeps_the_gpu(listed, in_code):
    assert Ray(1).gate(config_of(listed, in_code))[-5:] == ["a", "b", "c", "", ""]


@pytest.mark.parametrize("own", [config_of("ab"), config_of(in_code="ab")], ids=["listed", "in code"])
def test_the_one_that_the_stable_generation_has_awake_is_awake_for_the_switch(own):
    assert Ray(1).gate(own, a=1, b=0)[-4:] == ["a", "b", "a", "a"]


def test_one_that_only_waits_for_the_gpu_is_not_counted_as_awake():
    waiting = Deployment("b", "D", "UPSCALING", target=1, min_replicas=0, replica_states=("STARTING",))
    running = replace(waiting, application="a", replica_states=("RUNNING",))
    seen = Serve(
        {item.application: Application(item.application, "RUNNING", deployments=(item,)) for item in (running, waiting)}
    )
    run = SimpleNamespace(
        record=SimpleNamespace(generations={"old": SimpleNamespace(pinned=None, sizes={}, max_sizes={})}),
        sizes=lambda _: {},
        now=lambda: 0,
        observe=lambda _: SimpleNamespace(head=True, serve=seen, nodes=(), pods=()),
    )
    assert full_size(run, "old").replicas == {"a": {"D": 1}}


def test_a_swap_of_models_during_the_gate_does_not_ask_for_both():
    def size(**replicas):
        return Size(pods={}, replicas={name: {"D": count} for name, count in replicas.items()})

    assert following(size(a=1, z=1), size(b=1, z=3)) == size(a=1, z=3)
    assert following(size(a=1), size(a=1, b=1)) == size(a=1, b=1)


def test_one_that_never_sleeps_stays_through_the_turns():
    assert Ray(2).gate(config_of("ab", always="z")) == ["az", "bz", "z", "z"]


@pytest.mark.parametrize("broken", "ab")
def test_a_broken_one_fails_in_its_turn(broken):
    with pytest.raises(ReleaseFailed, match=f"{broken} is broken"):
        Ray(1, broken).gate(config_of("ab"))


@pytest.mark.parametrize("listed", ["a", "ab"])
def test_one_that_could_never_wake_still_fails(listed):
    with pytest.raises(ReleaseFailed, match="can never fit"):
        Ray(1).gate(config_of(listed, always="z"))
