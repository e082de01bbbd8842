"""A pod on loopback: the agent's control, and the middleware under a real uvicorn."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import uvicorn

from rayservice.pod import protocol
from rayservice.pod.agent.control import Control
from rayservice.pod.agent.meter import Meter
from rayservice.pod.logs.shipper import shipper_for
from rayservice.pod.proxy.middleware import Drain
from rayservice.pod.proxy.process import Process


def control_of(files, serve_ports=(), port=protocol.AGENT_PORT, logs=None):
    return Control(files, Meter(files, serve_ports), logs or shipper_for(str(files.code), files), dict, port)


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.01)


class Pod:
    """Its application does what the last segment of the path says."""

    def __init__(self, files, name, address, is_replica=False):
        self.files, self.name, self.address, self.is_replica = files, name, address, is_replica
        self.socket = socket.create_server((address, 0))
        self.port = self.socket.getsockname()[1]
        self.url = f"http://{address}:{self.port}"
        self.control = control_of(files, [self.port])
        self.resume, self.left = asyncio.Event(), asyncio.Event()
        self.answers = []

    @asynccontextmanager
    async def running(self, **options):
        app = Drain(self._application, Process(self.files, self.is_replica))
        server = uvicorn.Server(uvicorn.Config(app, port=self.port, lifespan="off", log_level="critical", **options))
        task = asyncio.create_task(server.serve([self.socket]))
        await until(lambda: server.started)
        try:
            yield self
        finally:
            self.resume.set()
            server.should_exit = server.force_exit = True
            await task

    @property
    def as_target(self):
        return {"addresses": [self.address], "httpPort": self.port, "grpcPort": None, "tls": False}

    async def tell(self, action=protocol.REPORT, **details):
        return await asyncio.to_thread(self.control.act, {"action": action, **details})

    async def report_when(self, condition):
        async with asyncio.timeout(10):
            while not condition(report := await self.tell()):
                await asyncio.sleep(0.02)
        return report

    async def _application(self, scope, receive, send):
        step = scope["path"].rpartition("/")[2]
        if scope["type"] == "websocket":
            return await self._talk(step, receive, send)
        body = b""
        while (message := await receive())["type"] == "http.request":
            body += message["body"]
            if not message["more_body"]:
                break
        if step == "raise":
            raise RuntimeError
        if step in ("stream", "break", "restart"):
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": b"first", "more_body": True})
        if step in ("hang", "stream") and await self._client_leaves(receive):
            return None
        if step == "stream":
            return await send({"type": "http.response.body", "body": b"last"})
        if step != "break":
            await self._answer(scope, step, body, send)
        return None

    async def _answer(self, scope, step, body, send):
        query = scope["query_string"].decode()
        seen = {"pod": self.name, "path": scope["raw_path"].decode(), "query": query, "size": len(body)}
        seen["headers"] = {name.decode(): value.decode() for name, value in scope["headers"]}
        seen["client"] = scope["client"][0]
        self.answers.append(seen)
        answer = bytes(int(query)) if step == "bytes" else json.dumps(seen).encode()
        headers = [(b"content-length", b"%d" % len(answer)), (b"set-cookie", b"a=1"), (b"set-cookie", b"b=2")]
        status = int(query) if query.isdecimal() and step != "bytes" else 200
        await send({"type": "http.response.start", "status": status, "headers": [*headers, (b"location", b"/")]})
        await send({"type": "http.response.body", "body": answer})

    async def _client_leaves(self, receive):
        leaving, resuming = asyncio.ensure_future(receive()), asyncio.ensure_future(self.resume.wait())
        done, (pending,) = await asyncio.wait([leaving, resuming], return_when=asyncio.FIRST_COMPLETED)
        pending.cancel()
        if leaving in done:
            self.left.set()
        return leaving in done

    async def _talk(self, step, receive, send):
        await receive()
        if step == "refuse":
            return await send({"type": "websocket.close"})
        await send({"type": "websocket.accept"})
        while step == "echo" and (message := await receive())["type"] == "websocket.receive":
            reply = {"text": f"{self.name} {message['text']}"} if message.get("text") else {"bytes": message["bytes"]}
            await send({"type": "websocket.send", **reply})
        return await send({"type": "websocket.close", "code": int(step)}) if step.isdecimal() else None
