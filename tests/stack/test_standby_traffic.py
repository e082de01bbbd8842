"""A canary that the config holds. The tests build on one another, with no deployer running while they measure."""

import json
import time
from statistics import median

import pytest

from tests.stack.canaries import STEADY, answers, kill_proxy, rayservice, sides, with_canary
from tests.stack.configs import application, service
from tests.stack.harness import CLIENTS, fetch, pod_address, wait_for
from tests.stack.talking import GRPC, Channel, chat

pytestmark = pytest.mark.long

TRAFFIC = {"weight": "10%", "headers": {"X-Canary": "1"}, "sticky": "x-session-id"}
ROUTED = {"x-canary": "1"}


def with_standby(traffic, main="main", standby="next"):
    return with_canary(main, standby={"serve": service(standby)["serve"], "traffic": traffic})


@pytest.fixture(scope="module")
def shop(shared_stack):
    shared_stack.deploy(with_standby(TRAFFIC))
    return shared_stack


def standby_pod(shop):
    return shop.head(shop.record()["standby"])


def test_a_weight_a_header_route_and_stickiness(shop):
    assert sides(shop.address(), 2000)["next"] == pytest.approx(200, abs=1)
    assert sides(shop.address(), 50, headers=ROUTED) == {"next": 50}
    address = shop.address()
    sessions = [sides(address, 4, headers={"x-session-id": f"user-{n}"}) for n in range(300)]
    assert all(len(item) == 1 for item in sessions)
    on_standby = sum("next" in item for item in sessions)
    print(
        f"{on_standby} of 300 sessions are on the standby, and none on both sides", status := rayservice(shop, "status")
    )
    assert 10 < on_standby < 55
    assert "standby: 10% to" in status
    assert shop.planned() == []


def test_the_standby_sees_what_the_client_sent(shop):
    sent = {"x-request-id": "abc", "x-forwarded-for": "192.0.2.7", "x-rayservice-forwarded": "0 1 192.0.2.8", **ROUTED}
    forwarded, direct = (
        json.loads(next(answers(address, 1, "/a%2Fb?echo", {**sent, "host": "shop.example.com"})))
        for address in (shop.address(), pod_address(standby_pod(shop)))
    )
    assert forwarded == direct
    assert (forwarded["path"], forwarded["headers"]["x-request-id"]) == ("/a%2Fb", "abc")
    assert not forwarded["from"].startswith("192.0.2.")


def test_changing_it_starts_no_pod_and_a_new_proxy_or_head_has_it_too(shop):
    pods = shop.pod_ids()
    shop.configure(with_standby({"weight": "50%"}))
    assert "standby: traffic.weight: 10% → 50%" in shop.pulumi("preview").output
    with shop.load() as load:
        shop.up()
    assert (shop.pod_ids(), load.lost) == (pods, [])
    assert sides(shop.address(), 200)["next"] == pytest.approx(100, abs=1)

    def answers_again():
        try:
            return sides(shop.address(), 200)
        except (OSError, AssertionError):
            return None

    kill_proxy(shop, shop.selected())
    assert wait_for(answers_again, "a new proxy", 90)["next"] == pytest.approx(100, abs=2)
    shop.kubectl("delete", "pod", shop.head()["metadata"]["name"], "--grace-period=1")
    assert wait_for(answers_again, "a new head")["next"] == pytest.approx(100, abs=2)


def test_a_standby_that_goes_or_fails_gives_its_part_back_by_itself(shop):
    with shop.load(clients=(*CLIENTS, *STEADY)) as load:
        time.sleep(3)
        shop.kubectl("delete", "pod", standby_pod(shop)["metadata"]["name"])
        deleted = time.time()
        wait_for(lambda: any(r.answer.startswith("next") and r.began > deleted for r in load.results), "a new standby")
    print(f"its pod deleted: {load.summary()}")
    assert load.lost == []

    with shop.load(clients=STEADY) as load:
        fetch(pod_address(standby_pod(shop)), "/?turn_bad")
        time.sleep(15)
        assert "0 of 1 pods" in rayservice(shop, "status")
    print(f"answering 500: {load.summary()}")
    assert 5 <= len(load.lost) <= 5 + len(STEADY)


def test_a_mirror_to_a_standby_that_hangs_slows_no_client(shop):
    shop.deploy(with_standby({"mirror": {"paths": ["/score"]}}, standby=application("hung", fault="hang")))
    connections, (mirrored, others) = [answers(shop.address(), 301, path) for path in ("/score", "/other")], ([], [])
    for _ in range(301):
        for connection, times in zip(connections, (mirrored, others), strict=True):
            began = time.perf_counter()
            next(connection)
            times.append(time.perf_counter() - began)
    split = json.loads(rayservice(shop, "status", "--json"))["trafficSplits"][0]
    print(f"medians: {median(mirrored):.4f}s mirrored, {median(others):.4f}s not; slowest {max(mirrored):.3f}s", split)
    assert split["counts"] == {"mirrored": 32, "notMirrored": 269}  # All 301 were answered while 32 copies hang.
    assert sides(shop.address(), 50, path="/score") == {"main": 50}


def test_a_standby_is_promoted_from_its_weight_and_swapped_back_with_no_steps(shop):
    def swapped(main, standby):
        steps = (("10%", 5), ("50%", 5))
        return with_canary(main, *steps, standby={"serve": service(standby)["serve"], "traffic": {"weight": "25%"}})

    with shop.load(clients=(*CLIENTS, *STEADY)) as load:
        shop.deploy(swapped("main", "next"))
        said = shop.deploy(swapped("next", "main")).output
        assert ("has 10% of" in said, "has 50% of" in said) == (False, True)
        assert "% of the requests" not in shop.deploy(swapped("main", "next")).output
    assert sides(shop.address(), 200) == pytest.approx({"main": 150, "next": 50}, abs=1)
    with shop.load(clients=(*CLIENTS, *STEADY)) as removal:
        shop.deploy(with_canary("main"))
    print(load.summary(), removal.summary())
    assert load.lost == removal.lost == []
    shop.assert_settled("main")


def test_websockets_are_split_by_request_and_grpc_by_connection(stack):
    def talking(release):
        return {"applications": [{**application(release), "import_path": "talk:build"}], "grpc_options": GRPC}

    def config(weight):
        return service(serve=talking("main"), standby={"serve": talking("next"), "traffic": {"weight": weight}})

    stack.deploy(config("50%"))
    address = f"{stack.address().rpartition(':')[0]}:9000"
    assert sorted(chat(stack.address(), "quick")[0][0].split()[0] for _ in range(10)).count("next") in (4, 5, 6)
    channels = [Channel(address, is_shared=False) for _ in range(10)]
    seen = [{channel.ask().split()[0] for _ in range(3)} for channel in channels]
    assert sorted(map(sorted, seen)) == [["main"]] * 5 + [["next"]] * 5

    with channels[seen.index({"next"})].kept_busy() as (answered, failures):
        stack.deploy(config("0%"))
        wait_for(lambda: answered[-1].startswith("main"), "the channel to come back", 30)
    assert failures == []
