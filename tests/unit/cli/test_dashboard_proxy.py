"""The listener of `rayservice dashboard`, in front of a dashboard that echoes what it gets."""

import http.client
import json
import socket
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rayservice.cli.dashboard_proxy import DashboardProxy
from rayservice.state.errors import PodTimeout, PodUnreachable


class Echo(BaseHTTPRequestHandler):
    def do_POST(self):
        size = len(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps([self.path, self.headers.get_all("Authorization"), size]).encode())


class Pipe:
    def __init__(self, address):
        self._socket = socket.create_connection(address)
        self.close = self._socket.close

    def send(self, data):
        self._socket.settimeout(10)
        self._socket.sendall(data)

    def receive(self, deadline):
        self._socket.settimeout(0.05)
        try:
            return self._socket.recv(65536)
        except TimeoutError:
            raise PodTimeout from None


@pytest.fixture
def proxy():
    def reach():
        made.reached += 1
        if made.token is None:
            raise PodUnreachable("shop has no running head")
        return Pipe(dashboard.server_address), {"Authorization": f"Bearer {made.token}"}

    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as dashboard, DashboardProxy(0, reach) as made:
        made.token, made.reached = "first", 0
        for server in (dashboard, made):
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield made
        for server in (dashboard, made):
            server.shutdown()


def post(proxy, headers=None, body=b""):
    with closing(http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=20)) as connection:
        connection.request("POST", "/api/jobs/", body, headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_each_request_gets_the_token_of_the_generation_that_serves_then(proxy):
    assert proxy.server_address[0] == "127.0.0.1"
    assert json.loads(post(proxy, {"Authorization": "Bearer stale"})[1]) == ["/api/jobs/", ["Bearer first"], 0]
    proxy.token = None
    assert post(proxy) == (502, "shop has no running head\n")
    proxy.token = "second"
    assert json.loads(post(proxy, body=b"x" * 3_000_000)[1]) == ["/api/jobs/", ["Bearer second"], 3_000_000]


def test_the_dashboards_own_page_gets_through(proxy):
    own = {"Host": "localhost:9000", "Origin": "http://localhost:9000", "Referer": "http://localhost:9000/"}
    assert post(proxy, {**own, "Sec-Fetch-Site": "same-origin"})[0] == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.com"},
        {"Host": "localhost.example.com", "Origin": "http://localhost.example.com"},
        {"Origin": "https://example.com"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Referer": "https://example.com/"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_another_page_does_not(proxy, headers):
    assert post(proxy, headers)[0] == 403
    assert proxy.reached == 0
