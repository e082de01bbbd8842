"""Replicas that span pods: in the budget, in the checks for room, in rolling steps and in scale-in."""

from dataclasses import replace
from fractions import Fraction
from types import SimpleNamespace

import pytest

from rayservice.clients.ray import formats
from rayservice.health.capacity import fewest_nodes, shortfalls
from rayservice.health.shards import pods_per_replica
from rayservice.rollout.steps import scale_in
from rayservice.rollout.steps.disruption_budget import set_budget
from rayservice.state import names
from rayservice.state.canary import fraction_for
from rayservice.state.observations import Pod, RayNode, Snapshot
from rayservice.state.sizes import Size, in_whole_replicas, next_fraction, part_of
from tests.unit.health.test_capacity import gpu_nodes, in_bundles
from tests.unit.raw_configs import config, errors, warnings

HALVES = [{"GPU": 1}, {"GPU": 1}]


def cluster(replicas, with_proxy, workers="abcde", starting=()):
    """Each replica is the letters of its two pods. The replies are shaped as Ray's are."""
    groups = [
        {
            "name": f"SERVE_REPLICA::llm#Model#{pods}",
            "bundles": [{"unit_resources": {"GPU": 1}, "node_id": f"id-{pod}"} for pod in pods],
        }
        for pods in (*replicas, *starting)
    ]
    listed = [
        {"replica_id": pods, "state": "STARTING" if pods in starting else "RUNNING"} for pods in (*replicas, *starting)
    ]
    model = {"status": "HEALTHY", "target_num_replicas": len(listed), "replicas": listed}
    reply = {
        "applications": {"llm": {"status": "RUNNING", "deployments": {"Model": model}}},
        "proxies": {pod: {"node_ip": pod, "status": "HEALTHY"} for pod in with_proxy},
    }
    return Snapshot(
        (),
        tuple(Pod(pod, {names.GROUP_LABEL: "gpu"}, pod, ready=pod in with_proxy) for pod in workers),
        nodes=tuple(RayNode(pod, {"GPU": 1}, f"id-{pod}") for pod in workers),
        serve=formats.serve(reply, formats.placement_groups({"data": {"result": {"result": groups}}})),
    )


@pytest.mark.parametrize(
    ("replicas", "with_proxy", "kept", "is_warned"),
    [(["ab"], "ab", 1, False), (["ab", "cd"], "abcd", 3, False), (["ab", "cd"], "ac", 1, True)],
    ids=["one", "two", "Serve sees only first pods"],
)
def test_the_budget_lets_one_pod_of_all_replicas_go(replicas, with_proxy, kept, is_warned):
    budgets, warned = {}, []
    run = SimpleNamespace(
        writer=SimpleNamespace(set_budget=budgets.__setitem__), progress=SimpleNamespace(warn=warned.append)
    )
    set_budget(run, "shop-a", cluster(replicas, with_proxy), {"headgroup": 1, "gpu": 5})
    assert (budgets, bool(warned)) == ({"shop-a": kept}, is_warned)


@pytest.mark.parametrize(
    ("replicas", "strategy", "fewest"),
    [(3, "PACK", 2), (3, "STRICT_PACK", 3), (1, "STRICT_SPREAD", 2), (1, "SPREAD", 1)],
)
def test_the_fewest_nodes_of_three_gpus(replicas, strategy, fewest):
    (item,) = in_bundles(replicas, *HALVES)
    assert fewest_nodes([replace(item, strategy=strategy)], gpu_nodes(4, 3), with_shards=True) == fewest


@pytest.mark.parametrize(
    ("strategy", "pods", "gpus", "at_the_gate", "in_the_config"),
    [
        ("STRICT_SPREAD", 1, 2, "each on 2 pods", "a replica needs 2 pods, and 1 can hold"),
        ("STRICT_PACK", 2, 1, "2 GPU in one pod", "needs 2 GPU, which fits no pod"),
    ],
)
def test_a_strict_strategy_needs_its_room(strategy, pods, gpus, at_the_gate, in_the_config):
    (item,) = in_bundles(1, *HALVES)
    assert list(shortfalls([item], gpu_nodes(pods, gpus))) == []
    assert at_the_gate in next(shortfalls([replace(item, strategy=strategy)], gpu_nodes(pods, gpus)))

    deployment = {"num_replicas": 1, "placement_group_bundles": HALVES, "ray_actor_options": {"num_cpus": 0}}
    workers = {"gpu": {"replicas": pods, "gpu": gpus}}
    assert warnings(config(deployment, workers=workers)) == []
    assert in_the_config in errors(config({**deployment, "placement_group_strategy": strategy}, workers=workers))[0]


def test_every_bundle_counts_in_the_config():
    deployment = {"num_replicas": 2, "placement_group_bundles": [{"CPU": 1}, {"GPU": 2}, {"GPU": 2}]}
    (error,) = errors(config(deployment, workers={"gpu": {"replicas": 3, "gpu": 3}}))
    assert "needs room for 2 replicas, and the groups hold 1" in error


def test_only_running_replicas_on_several_pods_have_a_span():
    assert pods_per_replica(cluster(["ab", "cc"], "abc", starting=["cde"])) == {"gpu": 2}
    assert pods_per_replica(cluster(["aa"], "a")) == {}
    assert pods_per_replica(cluster(["abcd"] * 4, "abcd")) == {}


@pytest.mark.parametrize("surge", ["4", "5", "10%", "25%", "60%"])
@pytest.mark.parametrize("span", [2, 3, 4])
def test_at_each_rolling_step_the_replicas_of_both_sides_fit_their_pods(surge, span):
    for replicas, spare in ((count, spare) for count in range(1, 9) for spare in range(3)):
        size = Size(pods={"gpu": replicas * span + spare}, spans={"gpu": span})
        new, old = Fraction(0), Fraction(1)
        while new < 1:
            step = next_fraction(size.pods, new, size.pods, part_of(size.pods, old), surge)
            before, new = new, in_whole_replicas(size, step, above=new)
            old = min(old, in_whole_replicas(size, 1 - new))
            assert new > before
            for fraction in (new, old):
                assert max(1, int(replicas * fraction + Fraction(1, 2))) * span <= part_of(size.pods, fraction)["gpu"]


@pytest.mark.parametrize(("weight", "pods"), [("5%", 4), ("50%", 4), ("60%", 8)])
def test_a_canary_gets_the_pods_of_whole_replicas(weight, pods):
    size = Size(pods={"gpu": 8}, replicas={"llm": {"Model": 2}}, spans={"gpu": 4})
    assert part_of(size.pods, fraction_for(weight, size, {"applications": []})) == {"gpu": pods}


def test_before_a_scale_in_only_the_pods_of_shards_are_made_costly():
    costs, snapshot = {}, cluster(["ab"], "abcd")
    before = {"a": "1000", "c": "1000", "d": "-2147483647"}
    snapshot = replace(
        snapshot, pods=tuple(replace(pod, deletion_cost=before.get(pod.name, "")) for pod in snapshot.pods)
    )
    writer = SimpleNamespace(set_deletion_cost=lambda pod, cost: costs.update({pod.name: cost}))
    run = SimpleNamespace(writer=writer, now=float, sleep=float, observe=lambda _: snapshot, pods=lambda _: [])
    scale_in.wait_for_scale_in(
        run, SimpleNamespace(settings=SimpleNamespace(drain_timeout=9)), "shop-a", pods_only=True
    )
    assert costs == {"b": "1000", "c": None}
