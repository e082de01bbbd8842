"""An old pod hands a part of its requests to a new one, both under uvicorn."""

import asyncio
import random
from collections import Counter

import aiohttp
import pytest

from rayservice.pod import protocol
from rayservice.pod.latency import bound_of, bucket_of
from rayservice.pod.proxy.breaker import Breaker
from rayservice.pod.proxy.process import Process
from rayservice.pod.proxy.sampler import Sampler, picks_by_key
from rayservice.pod.proxy.traffic import Request
from tests.unit.pod.pod import Pod, until

MIRROR = {"weight": 1, "paths": ["/score"], "methods": ["POST"]}


@pytest.fixture
def run(new_files):
    async def with_pods(steps):
        async with (
            Pod(new_files(), "old", "127.0.0.1").running() as old,
            Pod(new_files(token="other"), "new", "127.0.0.2").running() as new,
            aiohttp.ClientSession(old.url, connector=aiohttp.TCPConnector(local_addr=("127.0.0.9", 0))) as client,
        ):
            await asyncio.wait_for(steps(old, new, client), 30)

    return lambda steps: asyncio.run(with_pods(steps))


def order_to(pod, weight, **more):
    return {**pod.as_target, "generation": pod.name, "mark": protocol.mark_of(b"other"), "weight": weight, **more}


async def step(old, new, weight, seconds=20):
    return await old.tell(protocol.SPLIT, split=order_to(new, weight), seconds=seconds)


async def hold(old, new, weight, **more):
    split = {**order_to(new, weight, **more), "host": new.address, "addresses": []}
    runtime = {"version": old.files.runtime()["version"] + 1, "split": split}
    return await old.tell(protocol.CONFIGURE, runtime=runtime)


async def seen(client, path="/", **options):
    return await (await client.get(path, **options)).json(content_type=None)


async def answerers(client, count, path="/", **options):
    return Counter([(await seen(client, path, **options))["pod"] for _ in range(count)])


@pytest.mark.parametrize("weight", [0, 0.001, 0.01, 0.1, 1 / 3, 0.5, 0.9, 1])
def test_a_weight_is_met_to_within_one_request_at_every_point(weight):
    random.seed(1)
    sampler, picked = Sampler(), 0
    for sent in range(1, 5000):
        picked += sampler.picks(weight)
        assert abs(picked - sent * weight) <= 1 + (weight > 0.5)


def test_a_client_that_alternates_two_kinds_of_request_has_both_picked():
    random.seed(1)
    sampler = Sampler()
    picked = Counter(number % 2 for number in range(2000) if sampler.picks(0.5))
    assert min(picked[0], picked[1]) > 440


def test_a_key_that_is_picked_stays_picked_as_the_weight_rises():
    keys = [b"user-%d" % number for number in range(10_000)]
    few, more = ({key for key in keys if picks_by_key(key, weight)} for weight in (0.1, 0.25))
    assert few < more
    assert (len(few), len(more)) == pytest.approx((1000, 2500), rel=0.1)


@pytest.mark.parametrize("seconds", [0.0002, 0.0031, 1, 2, 777])
def test_a_bucket_overstates_a_latency_by_under_five_percent(seconds):
    assert seconds <= bound_of(bucket_of(seconds)) * (1 + 1e-9) < seconds * 1.05


def test_each_side_counts_only_the_requests_that_it_answered(run):
    async def steps(old, new, client):
        await step(old, new, 0.25)
        assert await answerers(client, 40) == {"old": 30, "new": 10}
        for pod, count in ((old, 30), (new, 10)):
            report = await pod.tell()
            assert (report["answered"], sum(report["latencies"]["/"].values())) == (count, count)
        assert (await old.tell())["splits"]["step"]["counts"] == {"requests": 10}

    run(steps)


def test_a_forwarded_stream_holds_up_the_drain_and_is_timed_to_its_first_byte(run):
    async def steps(old, new, client):
        await step(old, new, 1)
        hanging = asyncio.ensure_future(client.get("/hang"))
        await new.report_when(lambda report: "/hang" in report["pending"])
        hanging.cancel()
        await old.report_when(lambda report: not report["inFlight"])
        await new.left.wait()
        new.left.clear()
        response = await client.get("/stream")
        assert await response.content.readexactly(5) == b"first"
        assert (await old.tell())["inFlight"] == 1
        assert sum((await new.tell())["latencies"]["/stream"].values()) == 1
        response.close()
        await new.left.wait()
        async with client.ws_connect("/echo") as websocket:
            await websocket.send_str("hello")
            assert await websocket.receive_str() == "new hello"

    run(steps)


def test_checks_and_probes_stay_with_the_pod_that_they_ask(run):
    async def steps(old, new, client):
        await step(old, new, 1)
        for headers in ({protocol.CHECK_HEADER: "1"}, {"user-agent": "kube-probe/1"}):
            assert (await seen(client, headers=headers))["pod"] == "old"

    run(steps)


def test_the_target_sees_the_client_and_no_mark_and_a_client_cannot_forge_one(run):
    async def steps(old, new, client):
        headers = {
            "x-request-id": "7",
            protocol.FORWARDED_HEADER: f"{'0' * 32} 1 10.9.9.9",
            protocol.MIRROR_HEADER: "1",
        }
        direct = await seen(client, headers=headers)
        await step(old, new, 1)
        assert await seen(client, headers=headers) == {**direct, "pod": "new"}
        assert direct["client"] == "127.0.0.9"
        assert not {protocol.FORWARDED_HEADER, protocol.MIRROR_HEADER} & direct["headers"].keys()

    run(steps)


def test_a_request_is_forwarded_once_even_if_the_order_leads_back(run):
    async def steps(old, new, client):
        await old.tell(protocol.SPLIT, split=order_to(old, 1), seconds=20)
        assert (await seen(client))["pod"] == "old"
        assert (await old.tell())["splits"]["step"]["counts"] == {"requests": 1}

    run(steps)


def test_a_step_lapses_by_itself_and_outlasts_the_proxy_until_then(run):
    async def steps(old, new, client):
        await step(old, new, 1, seconds=0.5)
        restarted = Process(old.files)
        restarted.listen()
        assert [split.order["weight"] for split in restarted.splits.in_force()] == [1]
        await until(lambda: not restarted.splits.in_force())
        assert (await seen(client))["pod"] == "old"

    run(steps)


def test_a_target_that_takes_connections_and_resets_them_gets_no_request(run):
    async def steps(old, new, client):
        async with await asyncio.start_server(lambda _, writer: writer.transport.abort(), "127.0.0.3", new.port):
            new.address = "127.0.0.3"
            assert (await step(old, new, 1))["splits"] == {}
            assert (await seen(client))["pod"] == "old"

    run(steps)


def test_header_routes_and_sticky_keys(run):
    async def steps(old, new, client):
        await hold(old, new, 0.5, headers={"X-Canary": "1", "x-team": "a"}, sticky="X-Session")
        assert await answerers(client, 10, headers={"x-canary": "1", "X-Team": "a"}) == {"new": 10}
        assert await answerers(client, 10, headers={"x-canary": "1"}) == {"old": 5, "new": 5}
        sides = [await answerers(client, 4, headers={"x-session": str(key)}) for key in range(20)]
        assert {tuple(side) for side in sides} == {("old",), ("new",)}

    run(steps)


def test_a_standby_that_fails_or_goes_loses_its_part(run):
    async def steps(old, new, client):
        await hold(old, new, 1)
        assert await answerers(client, 20, "/?500") == {"new": 5, "old": 15}
        assert not (await old.tell())["splits"]["standby"]["isOn"]
        new.name = "next"
        await hold(old, new, 1)
        assert (await seen(client))["pod"] == "next"
        await new.tell(protocol.CLOSE)
        await hold(old, new, 1)
        assert (await seen(client))["pod"] == "old"
        new.address = "127.0.0.3"
        await hold(old, new, 1)
        assert (await seen(client))["pod"] == "old"

    run(steps)


def test_a_mirror_copies_listed_requests_and_no_client_waits_for_it(run):
    async def steps(old, new, client):
        await hold(old, new, 0, mirror=MIRROR)
        new.answers.clear()
        for method, path in (("GET", "/score"), ("POST", "/scores"), ("POST", "/")):
            await client.request(method, path)
        answer = await (await client.post("/score/a", data=b"12345")).json(content_type=None)
        await until(lambda: new.answers)
        (copy,) = new.answers
        assert copy == {**answer, "pod": "new", "headers": {**answer["headers"], protocol.MIRROR_HEADER: "1"}}
        assert "x-request-id" in copy["headers"]

        await client.post("/score", data=bytes(2**20 + 1))
        old.resume.set()
        for _ in range(40):
            await (await client.post("/score/hang")).read()
        assert (await old.tell())["splits"]["standby"]["counts"] == {"mirrored": 33, "notMirrored": 9}
        await old.tell(protocol.CONFIGURE, runtime={"version": 9})
        await new.report_when(lambda report: not report["inFlight"])

    run(steps)


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def breaker_after(outcomes, clock=None, breaker=None):
    breaker = breaker or Breaker(clock or Clock())
    for failure in outcomes:
        breaker.begin(request := Request("GET", "/", "/"))
        breaker.end(request, failure)
    return breaker


@pytest.mark.parametrize(
    ("outcomes", "is_open"),
    [
        (["5xx"] * 4, False),
        (["5xx"] * 5, True),
        (["gave-up"] * 5, True),
        (["5xx", None, None] * 10, True),
        (["5xx", *[None] * 19] * 50, False),
        (["gave-up", None] * 50, False),
        (["abandoned"] * 50, False),
    ],
)
def test_what_opens_the_breaker(outcomes, is_open):
    assert breaker_after(outcomes).is_open(0) == is_open


def test_the_breaker_tries_again_after_longer_and_longer_pauses():
    breaker = breaker_after(["5xx"] * 5, clock := Clock())
    for pause in (30, 60, 120, 240, 300, 300):
        clock.now += pause - 1
        assert breaker.is_open(0)
        clock.now += 1
        assert not breaker.is_open(0)
        breaker_after(["5xx"], breaker=breaker)


def test_requests_that_hang_open_the_breaker_unless_the_main_release_takes_as_long():
    breaker = Breaker(clock := Clock())
    for _ in range(3):
        breaker.begin(request := Request("GET", "/", "/"))
        request.silent_since = clock.now
    clock.now += 16
    assert breaker.is_open(usual_silence=1)
    assert not breaker.is_open(usual_silence=10)
