"""Canaries with one pod on each side. Each test finds a release serving, and leaves one."""

import os
import re
import time
from contextlib import suppress

import pytest

from rayservice.rollout.steps.forwarding import LAPSE
from testbed import prometheus as installed
from tests.stack.canaries import LATENCY, STEADY, kill_proxy, last_attempt, rayservice, sides, with_canary
from tests.stack.configs import WORKER, application
from tests.stack.harness import CLIENTS, WORKERS, fetch, releases, wait_for
from tests.stack.scraping import prometheus_for

pytestmark = pytest.mark.long

STEPS = (("10%", "40s"), ("50%", "20s"))


@pytest.fixture(scope="module")
def shop(shared_stack):
    shared_stack.deploy(with_canary("v1", ingress={"host": shared_stack.host}))
    return shared_stack


def configure(shop, *arguments, **options):
    shop.configure(with_canary(*arguments, ingress={"host": shop.host}, **options))


def serving(shop):
    return fetch(shop.address(), "/?check").split()[0]


def test_each_weight_is_met_on_one_connection_and_through_the_ingress(shop):
    """Each step waits for a few more requests than the test measures with.

    They have a route of their own. On `/`, they would be the latencies that the next test's bake is compared with.
    """
    weights, path = (1, 10, 50), "/weights"
    configure(shop, "weighed", *({"weight": f"{n}%", "for": 0, "minRequests": 40 * n + 10} for n in weights))
    assert "Canary:   1% for 0s, then 10% for 0s, then 50% for 0s" in shop.pulumi("preview").output
    up, address = shop.start_up(), shop.address()
    for weight, until in zip(weights, ("(step 2 of 3)", "(step 3 of 3)", "has the traffic"), strict=True):
        up.wait_for_line(f"has {weight}% of the requests")
        direct = sides(address, 2000, path=path)
        through = sides(os.environ["INGRESS_ADDRESS"], 2000, path=path, headers={"Host": shop.host})
        print(f"{weight}%: {direct['weighed']} of 2000 on one connection, {through['weighed']} through the Ingress")
        assert (direct["weighed"], through["weighed"]) == pytest.approx((20 * weight,) * 2, rel=0.1)
        if weight == 10:
            print(status := rayservice(shop, "status"))
            assert "canary: 10% to" in status
        while until not in up.output and up.process.poll() is None:
            fetch(address, path)
    up.finish()
    shop.assert_settled("weighed")


@pytest.mark.parametrize("round_", range(3))
def test_the_same_application_passes_and_loses_nothing(shop, round_):
    analysis = {"latency": LATENCY}
    configure(shop, f"good{round_}", ("10%", "15s"), ("50%", "10s"), analysis=analysis, rollout={"bake": 10})
    with shop.load(ingress=True, clients=(*CLIENTS, *STEADY)) as load:
        shop.up()
    print(load.summary(), rayservice(shop, "history").split("\n\n")[1], sep="\n")
    assert load.lost == []
    shop.assert_settled(f"good{round_}")
    compared = last_attempt(shop)["analysis"]
    assert [(item["phase"], item["weight"]) for item in compared] == [
        *(("canary", "10%"), ("canary", "50%"), ("baking", None))
    ]
    assert all(item[side]["requests"] >= 20 and item[side]["latency"] for item in compared for side in ("new", "old"))


@pytest.mark.parametrize(("fault", "reason"), [("errors", "ErrorRate"), ("hang", "ErrorRate"), ("slow", "Latency")])
def test_a_bad_release_stops_at_the_first_step(shop, fault, reason):
    old = serving(shop)
    configure(shop, application("bad", fault=fault), *STEPS, analysis={"latency": LATENCY})
    with shop.load(clients=STEADY) as load:
        up = shop.start_up()
        began = up.wait_for_line("has 10% of the requests")
        up.finish(succeeds=False)
    saw = [item for item in load.results if item.error or item.answer.startswith("bad")]
    first, last = saw[0].began, max(item.began for item in saw)
    during = [item for item in load.results if min(began, first) <= item.began <= last]
    attempt = last_attempt(shop)
    print(
        f"{len(saw)} of {len(during)} requests saw it, over {last - began:.0f}s; {load.summary()}", attempt["analysis"]
    )
    print(up.output[up.output.index("failed the canary") :][:600])
    assert attempt["failure"] == {"phase": "canary", "reason": reason}
    assert "(step 2 of 2)" not in up.output
    assert len(saw) <= len(during) * 0.1 + 2
    assert sides(shop.address(), 100) == {old: 100}


def test_a_restarted_proxy_keeps_the_weight_and_a_killed_deployer_lets_it_lapse(shop):
    old, generation = serving(shop), shop.selected()
    configure(shop, "orphan", ("50%", "5m"))
    up = shop.start_up()
    up.wait_for_line("has 50% of the requests")
    with shop.load(clients=(*CLIENTS, *STEADY)) as load:
        time.sleep(5)
        up.kill()
        killed = time.time()
        time.sleep(LAPSE + 8)
    last = max(item.began for item in load.results if "orphan" in releases([item]))
    print(f"the canary took its last request {last - killed:.0f}s after the kill; {load.summary()}")
    assert load.lost == []
    assert 0 < last - killed <= LAPSE + 1
    assert sides(shop.address(), 100) == {old: 100}

    shop.pulumi("cancel", "--yes")
    up = shop.start_up()
    up.wait_for_line("has 50% of the requests")
    kill_proxy(shop, generation)

    def first_answers():
        with suppress(OSError, AssertionError):
            return sides(shop.address(), 100)

    assert wait_for(first_answers, "the proxy to come back", 90)["orphan"] == pytest.approx(50, abs=2)
    up.kill()
    shop.pulumi("cancel", "--yes")
    configure(shop, "orphan", ("50%", 0), analysis={"minRequests": 0})
    shop.up()
    shop.assert_settled("orphan")


def test_a_prometheus_query_fails_a_release_that_our_counts_find_well(stack):
    requests = 'ray_serve_num_http_requests_total{ray_io_cluster="{{generation}}"'
    query = f'(sum({requests},status_code="429"}}) or vector(0)) / sum({requests}}})'
    metrics = {"RAY_enable_metrics_collection": "1", "REPORTER_UPDATE_INTERVAL_MS": "5000"}
    options = {"monitoring": {"podMonitor": True}, "env": metrics}
    with installed.crds():
        stack.deploy(with_canary("v1", **options))
        with prometheus_for(stack, os.environ["NODE_ADDRESS"]) as prometheus, stack.load(clients=STEADY):
            analysis = {"queries": [{"name": "refusals", "url": prometheus.url, "query": query, "max": 0.01}]}
            refusing = application("bad", fault="refuse")
            said = stack.deploy(with_canary(refusing, *STEPS, analysis=analysis, **options), succeeds=False).output
            print(re.search(r"query refusals is [0-9.]+; its max is 0.01, and it was beyond that 3 times", said)[0])
            assert last_attempt(stack)["failure"] == {"phase": "canary", "reason": "QueryFailed"}
            assert "(step 2 of 2)" not in said
            stack.deploy(with_canary("v2", ("10%", "5s"), analysis=analysis, **options))
        print(rayservice(stack, "history"))
        assert last_attempt(stack)["analysis"][0]["queries"] == {"refusals": "0"}
        stack.pulumi("destroy", "--yes", "--skip-preview")


@pytest.mark.parametrize(("strategy", "workers_in_step"), [("blue-green", [1, 2]), ("rolling", [1, 1])])
def test_the_new_generation_is_as_large_as_its_weight_needs(stack, strategy, workers_in_step):
    def config(release):
        app = application(release, deployment={"num_replicas": 2, "max_replicas_per_node": 1})
        second = "75%" if strategy == "blue-green" else "50%"
        rollout = {"strategy": strategy, "maxSurge": 1}
        return with_canary(app, ("20%", 5), (second, 5), rollout=rollout, workers={"cpu": {**WORKER, "replicas": 2}})

    stack.deploy(config("v1"))
    old, sizes = stack.selected(), []
    stack.configure(config("v2"))
    with stack.load(clients=(*CLIENTS, *STEADY)) as load:
        up = stack.start_up()
        for number in (1, 2):
            up.wait_for_line(f"(step {number} of 2)")
            sizes.append(len(stack.pods(f"{WORKERS},ray.io/cluster!={old}")))
            assert len(stack.ready_pods(f"{WORKERS},ray.io/cluster={old}")) == 2
        up.finish()
    print(load.summary())
    assert (sizes, load.lost) == (workers_in_step, [])
    stack.assert_settled("v2")
    assert (len(stack.ready_pods(WORKERS)), stack.planned()) == (2, [])


def test_a_generation_that_cannot_forward_is_named_in_the_preview_and_in_the_update(stack):
    with stack.using_release("063d03c"):
        stack.deploy({**with_canary("v1"), "rollout": {"bake": 0}})
    old = stack.selected()
    stack.configure(with_canary("v2", *STEPS))
    assert f"skipped: {old} was deployed by an earlier release" in stack.pulumi("preview").output
    with stack.load() as load:
        assert "the steps of rollout.canary are skipped" in stack.up().output
    assert load.lost == []
    stack.assert_settled("v2")

    stack.deploy(with_canary("v3", env={"RAY_SERVE_ENABLE_HA_PROXY": "1"}))
    stack.configure(with_canary("v4", *STEPS))
    assert f"skipped: {stack.selected()} cannot forward a part" in stack.pulumi("preview").output
