"""A failed pod hands its requests to an old one, both under uvicorn."""

import asyncio

import aiohttp
import pytest
from yarl import URL

from rayservice.pod import protocol
from tests.unit.pod.pod import Pod


@pytest.fixture
def run(new_files):
    async def with_pods(steps, options):
        async with (
            Pod(new_files(), "new", "127.0.0.1").running(**options) as new,
            Pod(new_files(), "old", "127.0.0.2").running(**options) as old,
            aiohttp.ClientSession(new.url) as client,
        ):
            assert (await new.tell(protocol.FORWARD, forward=old.as_target))["forwarding"]
            await asyncio.wait_for(steps(new, old, client), 30)

    return lambda steps, **options: asyncio.run(with_pods(steps, options))


async def answerer(client, **options):
    return (await (await client.get("/", **options)).json(content_type=None))["pod"]


@pytest.mark.parametrize("ending", [protocol.OPEN, protocol.FORWARD])
def test_all_but_the_deployers_checks_is_forwarded_until_the_order_ends(run, ending):
    async def steps(new, old, client):
        await new.tell(protocol.CLOSE)
        assert await answerer(client) == await answerer(client, headers={"user-agent": "kube-probe/1"}) == "old"
        assert await answerer(client, headers={protocol.CHECK_HEADER: "1"}) == "new"
        assert not (await new.tell(ending))["forwarding"]
        assert await answerer(client) == "new"

    run(steps)


@pytest.mark.parametrize("root_path", ["", "/api"])
def test_the_target_gets_what_the_client_sent_and_the_client_what_the_target_did(run, root_path):
    async def steps(new, old, client):
        url, headers = URL("/a%2Fb/../%C3%A9?q=%26+x", encoded=True), {"host": "shop.example", "x-name": "é"}
        options = {"headers": headers, "data": b"{}", "skip_auto_headers": ["content-type"]}
        forwarded = await (await client.put(url, **options)).json(content_type=None)
        async with aiohttp.ClientSession(old.url) as direct:
            assert forwarded == await (await direct.put(url, **options)).json(content_type=None)
        response = await client.get("/?302", allow_redirects=False)
        assert (response.status, response.headers.getall("set-cookie")) == (302, ["a=1", "b=2"])
        assert len(response.headers.getall("date")) == 1

    run(steps, root_path=root_path)


@pytest.mark.parametrize("headers", [{}, {"content-length": "5000000", "expect": "100-continue"}])
def test_uploads_and_downloads_of_any_size_pass(run, headers):
    async def parts():
        for _ in range(5):
            yield bytes(1_000_000)

    async def steps(new, old, client):
        seen = await (await client.post("/", data=parts(), headers=headers)).json(content_type=None)
        assert (seen["pod"], seen["size"]) == ("old", 5_000_000)
        assert len(await (await client.get("/bytes?20000000")).read()) == 20_000_000
        assert (await client.head("/bytes?7")).headers["content-length"] == "7"

    run(steps)


def test_a_stream_passes_as_it_comes_and_either_side_sees_the_other_fail(run):
    async def steps(new, old, client):
        response = await client.get("/stream")
        assert await response.content.readexactly(5) == b"first"
        assert (await new.tell())["inFlight"] == 1
        response.close()
        await old.left.wait()
        with pytest.raises(aiohttp.ClientPayloadError):
            await (await client.get("/break")).read()

    run(steps)


def test_a_websocket_passes_with_its_close_code_or_its_refusal(run):
    async def steps(new, old, client):
        async with client.ws_connect("/echo") as websocket:
            await websocket.send_str("hello")
            await websocket.send_bytes(b"\xff")
            assert (await websocket.receive_str(), await websocket.receive_bytes()) == ("old hello", b"\xff")
        await old.report_when(lambda report: not report["inFlight"])
        async with client.ws_connect("/4001") as websocket:
            assert (await websocket.receive()).data == 4001
        with pytest.raises(aiohttp.WSServerHandshakeError):
            await client.ws_connect("/refuse")

    run(steps)


def test_a_target_that_takes_no_connection_is_passed_over(run):
    async def steps(new, old, client):
        new.files.store_forwarding({**old.as_target, "addresses": ["127.0.0.3", old.address]})
        await new.tell()
        assert {await answerer(client) for _ in range(4)} == {"old"}
        new.control.refresh_targets()
        assert new.files.forwarding() == old.as_target
        new.files.store_forwarding({**old.as_target, "addresses": ["127.0.0.3"]})
        await new.tell()
        assert (await (await client.post("/", data=b"kept")).json(content_type=None))["size"] == 4
        assert not (await new.tell(protocol.FORWARD, forward=new.files.forwarding()))["forwarding"]

    run(steps)


def test_a_request_from_a_target_is_not_sent_back(run):
    async def steps(new, old, _):
        connector = aiohttp.TCPConnector(local_addr=(old.address, 0))
        async with aiohttp.ClientSession(new.url, connector=connector) as client:
            assert await answerer(client) == "new"

    run(steps)
