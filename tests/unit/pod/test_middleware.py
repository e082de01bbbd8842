"""The middleware as the agent sees it, over their Unix socket."""

import asyncio
import json
import sys
from types import SimpleNamespace

import pytest

from rayservice.pod import protocol
from rayservice.pod.agent.control import Control
from rayservice.pod.proxy import middleware, traffic
from rayservice.pod.proxy.grpc_relay import Relay

CLOSE, KEEP = [(b"connection", b"close")], [(b"Connection", b"keep-alive")]


class Proxy:
    def __init__(self, runner, files):
        self.run, self._control = runner.run, Control(files, dict)

        async def start():
            self._drain = middleware.Drain(self._serve, files, traffic.Traffic(), Relay())
            await self._drain._listening

        self.run(start())

    async def _serve(self, scope, receive, send):
        await send({"type": "http.response.start", "status": scope["status"], "headers": KEEP})
        await scope["body"]()

    async def request(self, path="/", status=200, headers=(), body=lambda: asyncio.sleep(0)):
        """Returns the answer's headers."""
        sent = []

        async def send(message):
            sent.append(message)

        scope = {"type": "http", "method": "GET", "path": path, "headers": headers, "status": status, "body": body}
        await self._drain(scope, None, send)
        return sent[0]["headers"]

    def get(self, *args, **kwargs):
        return self.run(self.request(*args, **kwargs))

    def tell(self, action):
        return self.run(asyncio.to_thread(self._control.act, action))

    def stop(self):
        self._drain._listening.result().close()


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(traffic, "time", clock)
    return clock


@pytest.fixture
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture
def proxy(runner, new_files, clock):
    proxy = Proxy(runner, new_files())
    yield proxy
    proxy.stop()


def test_answers_end_their_connection_from_close_until_open(proxy):
    assert proxy.get() == KEEP
    proxy.tell(protocol.CLOSE)
    assert proxy.get() == proxy.get("/-/healthz") == CLOSE
    proxy.tell(protocol.OPEN)
    assert proxy.get() == KEEP


def test_a_proxy_that_restarts_in_a_drain_goes_on_closing(runner, new_files):
    files = new_files()
    Control(files, dict).act(protocol.CLOSE)
    proxy = Proxy(runner, files)
    assert proxy.get() == CLOSE
    proxy.stop()


def test_a_proxy_that_serve_retires_sends_its_clients_away(proxy):
    proxy.get("/-/healthz", 503)
    assert proxy.get() == CLOSE
    proxy.get("/-/healthz", 200)
    assert proxy.get() == KEEP


def test_a_stream_is_in_flight_until_it_ends(proxy, runner, clock):
    ended = asyncio.Event()
    stream = runner.get_loop().create_task(proxy.request("/chat", body=ended.wait))
    proxy.tell(protocol.REPORT)
    clock.now = 93
    report = proxy.tell(protocol.REPORT)
    assert (report["inFlight"], report["quietFor"], report["oldest"]) == (1, 0, ["GET '/chat' (93s)"])
    ended.set()
    runner.get_loop().run_until_complete(stream)
    clock.now = 100
    report = proxy.tell(protocol.REPORT)
    assert (report["inFlight"], report["quietFor"], report["oldest"]) == (0, 7, [])


def test_a_request_that_raises_is_no_longer_in_flight(proxy):
    with pytest.raises(ZeroDivisionError):
        proxy.get(body=lambda: 1 / 0)
    assert proxy.tell(protocol.REPORT)["inFlight"] == 0


def test_only_5xx_answers_are_errors(proxy):
    for status in (200, 404, 499, 500, 503):
        proxy.get(status=status)
    report = proxy.tell(protocol.REPORT)
    assert (report["answered"], report["errors"]) == (5, 2)


def test_probes_and_checks_are_not_traffic(proxy, clock):
    clock.now = 5
    proxy.get("/-/healthz")
    proxy.get("/api/-/routes")
    proxy.get(status=500, headers=[(b"user-agent", b"ELB-HealthChecker/2.0")])
    proxy.get(status=500, headers=[(protocol.CHECK_HEADER.encode(), b"1")])
    report = proxy.tell(protocol.REPORT)
    assert (report["answered"], report["errors"], report["quietFor"]) == (0, 0, 5)


def test_only_a_hang_up_shuts_uvicorns_connections_and_it_waits_until_they_are_closed(proxy, runner):
    connections = []

    class SlowToFlush:
        transport = SimpleNamespace(is_closing=lambda: True)

        def shutdown(self):
            asyncio.get_running_loop().call_later(0.6, connections.remove, self)

    class Server:
        __module__ = "uvicorn.server"
        server_state = SimpleNamespace(connections=connections)

        async def serve(self):
            await asyncio.Event().wait()

    broken = SimpleNamespace(shutdown=lambda: 1 / 0, transport=SimpleNamespace(is_closing=lambda: False))
    connections += [broken, SlowToFlush()]
    serving = runner.get_loop().create_task(Server().serve())
    proxy.tell(protocol.CLOSE)
    proxy.run(asyncio.sleep(0.7))
    assert len(connections) == 2
    proxy.tell(protocol.HANG_UP)
    assert connections == [broken]
    serving.cancel()


def test_serve_keeps_a_retired_proxy_for_the_min_drain_of_the_moment(runner, new_files, monkeypatch):
    serve = SimpleNamespace(PROXY_MIN_DRAINING_PERIOD_S=30)
    monkeypatch.setitem(sys.modules, "ray.serve._private.proxy", serve)
    files = new_files(json.dumps({"version": 1, "minDrain": 90}))
    proxy = Proxy(runner, files)
    proxy.get("/-/healthz", 503)
    assert serve.PROXY_MIN_DRAINING_PERIOD_S == 95
    files.store_runtime({"version": 2, "minDrain": 2})
    proxy.get("/-/healthz", 503)
    assert serve.PROXY_MIN_DRAINING_PERIOD_S == 30
    proxy.stop()
