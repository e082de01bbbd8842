"""The agent's side of the control protocol."""

from __future__ import annotations

import hmac
import http.client
import json
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any

from .. import protocol
from ..files import PodFiles
from ..logs.shipper import Shipper
from . import dashboard, prometheus
from .meter import Meter, Report
from .targets import reachable, resolved

_RELAY_TIMEOUT = 7
_RELAY_THREADS = 32
_OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


class Control:
    def __init__(
        self, files: PodFiles, meter: Meter, logs: Shipper, more: Callable[[], Report], port: int = protocol.AGENT_PORT
    ) -> None:
        self._files, self._meter, self._logs = files, meter, logs
        self._more = more
        self._port = port
        self._authorization = f"Bearer {files.control_token()}"
        self._term = files.term()
        self._term_lock = threading.Lock()
        self.stopping = False

    def act(self, order: dict[str, Any], with_replicas: bool = True) -> Report | None:
        """Obeys an order and returns the report: None if a proxy does not answer, which must not read as idle."""
        action = order["action"]
        if action in (protocol.FORWARD, protocol.SPLIT):
            order = {**order, action: reachable(order.get(action) or {})}
        with self._term_lock:
            if not self._admit(order.get("term")):
                action = protocol.REPORT
            self._apply(action, order)
            # A hang-up takes effect in the proxy, so that call is made under the lock too.
            if action == protocol.HANG_UP:
                traffic = self._meter.read(action, with_replicas, is_final=bool(order.get("final")))
        if action == protocol.CONFIGURE:
            self._follow_standby()
        if action != protocol.HANG_UP:
            traffic = self._meter.read(action, with_replicas)
        return traffic and {
            **traffic,
            "closing": self._files.closing.exists(),
            "oomKills": _oom_kills(),
            "term": self._term,
            **self._more(),
        }

    def refresh_targets(self) -> None:
        """The deployer may have died with an order in force, and another pod may get a dead one's address."""
        if order := self._files.forwarding():
            left = reachable(order)
            with self._term_lock:
                if self._files.forwarding() == order:
                    self._files.store_forwarding(left)
        self._follow_standby()

    def _follow_standby(self) -> None:
        """Puts the runtime's split in force for as long as the standby's Service takes connections."""
        wanted = self._files.runtime().get("split")
        order = reachable(resolved(wanted, self._files.split(protocol.STANDBY))) if wanted else {}
        with self._term_lock:
            if self._files.runtime().get("split") == wanted:
                self._files.store_split(protocol.STANDBY, order)

    def deploy(self, config: dict[str, Any], term: int | None) -> dict[str, Any]:
        """Gives Serve a config, unless the term is stale now or once it is this request's turn."""
        deployed = None
        if self._is_current(term):
            with dashboard.config_lock:
                if self._is_current(term):
                    status, text = dashboard.put_config(config)
                    deployed = {"status": status, "text": text}
        return {"term": self._term, "deployed": deployed}

    def _is_current(self, term: int | None) -> bool:
        with self._term_lock:
            return self._admit(term)

    def _admit(self, term: int | None) -> bool:
        """Raises the kept term to a request's, and returns whether to obey it. The caller holds the term's lock."""
        if term is not None and term > self._term:
            self._term = term
            try:
                self._files.store_term(term)
            except OSError as error:
                print(f"rayservice: the lease term will not outlast a restart: {error}", flush=True)
        return term is None or term == self._term

    def _apply(self, action: str, order: dict[str, Any]) -> None:
        if action == protocol.OPEN and not self.stopping:
            self._files.closing.unlink(missing_ok=True)
            self._files.finished.unlink(missing_ok=True)
        if action in (protocol.OPEN, protocol.FORWARD):
            self._files.store_forwarding(order.get("forward") or {})
        if action == protocol.SPLIT:
            split = order["split"]
            self._files.store_split(protocol.STEP, split and {**split, "until": time.time() + order["seconds"]})
        if action in (protocol.CLOSE, protocol.HANG_UP):
            self._files.closing.touch()
        if action == protocol.FINISH:
            self._files.finished.touch()
        if action == protocol.CONFIGURE and order.get("runtime"):
            self._files.store_runtime(order["runtime"])

    def listen(self, address: str) -> ThreadingTCPServer:
        control = self

        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def do_POST(self) -> None:
                given = self.headers.get("Authorization", "")
                if not hmac.compare_digest(given.encode(), control._authorization.encode()):
                    self.send_error(401)
                    return
                if self.path != protocol.AGENT_PATH:
                    self.send_error(404)
                    return
                body = json.dumps(control._answer(json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, format: str, *args: Any) -> None:
                """Logs nothing, to keep requests out of Ray's log."""

        class Server(ThreadingTCPServer):
            address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
            allow_reuse_address = daemon_threads = True

        server = Server((address, self._port), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server

    def _answer(self, request: dict[str, Any]) -> Any:
        pods, term = request.pop("pods", None), request.get("term")
        if pods is None and request["action"] == protocol.DEPLOY:
            return self.deploy(request["serve"], term)
        if pods is None and request["action"] == protocol.LOGS:
            return {"logs": self._logs.recent(request["seconds"], request["bytes"])}
        if pods is None and request["action"] == protocol.QUERY:
            return {"queried": prometheus.query(request["url"], request["query"], request["headers"])}
        if pods is None:
            return self.act(request)
        if not self._is_current(term):
            request["action"] = protocol.REPORT
        with ThreadPoolExecutor(_RELAY_THREADS) as pool:
            answers = {address: pool.submit(self._relay, address, request) for address in pods}
        return {address: answer.result() for address, answer in answers.items()}

    def _relay(self, address: str, request: dict[str, Any]) -> Any:
        try:
            with closing(http.client.HTTPConnection(address, self._port, timeout=_RELAY_TIMEOUT)) as peer:
                peer.request("POST", protocol.AGENT_PATH, json.dumps(request), {"Authorization": self._authorization})
                return json.load(peer.getresponse())
        except (OSError, ValueError, http.client.HTTPException):
            return None


def _oom_kills() -> int:
    """Counts the container's OOM kills. Kubernetes does not report those that leave the container running."""
    for path in _OOM_COUNTERS:
        with suppress(OSError, KeyError, ValueError):
            return int(dict(line.split() for line in Path(path).read_text().splitlines())["oom_kill"])
    return 0
