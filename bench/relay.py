"""The head agent's work in one poll, when it asks 500 pods for their reports against 50.

The agent's code is real. The other pods are one process that answers on loopback with a real pod's report.
"""

import asyncio
import base64
import http.client
import json
import multiprocessing
import socket
import time
from collections.abc import Iterator
from contextlib import closing
from multiprocessing.synchronize import Event
from typing import Any
from unittest.mock import Mock

from rayservice.pod import protocol
from rayservice.pod.agent.control import Control

from .table import Row, compared, verdict
from .workbench import Workbench, by_turns

_MANY, _FEW = 500, 50
_HEAD = "127.0.0.1"
_PODS = [f"127.1.{number // 250}.{number % 250 + 1}" for number in range(_MANY)]
_POLLS_PER_ROUND = 10


def measure(bench: Workbench) -> Iterator[Row]:
    with socket.create_server((_HEAD, 0)) as free:
        port = free.getsockname()[1]
    is_listening = multiprocessing.Event()
    pods = multiprocessing.Process(target=_be_the_pods, args=(port, _real_report(bench), is_listening), daemon=True)
    pods.start()
    is_listening.wait(30)
    files = Mock(**{"control_token.return_value": "token", "term.return_value": 0})
    server = Control(files, Mock(), Mock(), dict, port).listen(_HEAD)
    cpu: dict[int, list[float]] = {_MANY: [], _FEW: []}
    wall: dict[int, list[float]] = {_MANY: [], _FEW: []}
    try:
        for count in by_turns((_MANY, _FEW), bench.rounds * _POLLS_PER_ROUND):
            began, cpu_before = time.perf_counter(), time.process_time()
            answer = _ask(_HEAD, port, "token", {"action": protocol.REPORT, "pods": _PODS[:count]})
            cpu[count].append(1000 * (time.process_time() - cpu_before))
            wall[count].append(1000 * (time.perf_counter() - began))
            if sum(map(bool, json.loads(answer).values())) != count:
                raise RuntimeError("the agent did not relay every report")
    finally:
        server.shutdown()
        pods.terminate()
    figure = f"The head agent's work in a poll of {_MANY} pods, against {_FEW}"
    yield compared(f"{figure}: CPU time", "ms", cpu[_MANY], cpu[_FEW], at_most=10)
    row = compared(f"{figure}: wall time", "ms", wall[_MANY], wall[_FEW])
    yield Row(row.figure, row.measured, row.baseline, row.ratio, verdict("under 1 s", max(wall[_MANY]) < 1000))


def _real_report(bench: Workbench) -> bytes:
    shop = bench.shop
    token = base64.b64decode(shop.get("secret", shop.selected())["data"][protocol.CONTROL_TOKEN]).decode()
    return _ask(shop.head()["status"]["podIP"], protocol.AGENT_PORT, token, {"action": protocol.REPORT})


def _ask(host: str, port: int, token: str, order: dict[str, Any]) -> bytes:
    with closing(http.client.HTTPConnection(host, port, timeout=30)) as agent:
        agent.request("POST", protocol.AGENT_PATH, json.dumps(order), {"Authorization": f"Bearer {token}"})
        return agent.getresponse().read()


def _be_the_pods(port: int, report: bytes, is_listening: Event) -> None:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.readuntil(b"}")
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(report), report))
        writer.close()

    async def serve() -> None:
        server = await asyncio.start_server(answer, _PODS, port)
        is_listening.set()
        await server.serve_forever()

    asyncio.run(serve())
