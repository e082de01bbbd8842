"""What forwarding costs: the time that it adds to a forwarded request, and the CPU that it takes from the others."""

import http.client
import time
from collections.abc import Iterator
from contextlib import closing
from statistics import median

from rayservice.pod import protocol
from tests.stack.harness import pod_address

from . import cpu
from .table import Row, verdict
from .workbench import Workbench, ask, by_turns, empty_stack

_ROUTED = {"x-canary": "1"}
_PER_ROUND = 500

# The proxy's CPU time is too noisy to show a difference of 1%. So the code that splitting adds to each request is timed
# by itself, in the same pod, with the order that is in force and a request that it does not pick.
_TIME_THE_CHOICE = f"""
import sys, time, timeit
sys.path.insert(0, {protocol.LIBRARY_PATH!r})
from {protocol.PACKAGE}.files import PodFiles
from {protocol.PACKAGE}.proxy.mark import take_mark
from {protocol.PACKAGE}.proxy.splitting import Splits
from {protocol.PACKAGE}.proxy.traffic import Traffic
traffic = Traffic()
splits, request = Splits(traffic), traffic.begin("GET", "/")
splits.by_kind["standby"].follow(PodFiles().split("standby"))
scope = {{"headers": [(b"header-%d" % number, b"value") for number in range(10)], "method": "GET"}}
def choose():
    take_mark(scope, ["mark"])
    (split,) = splits.in_force()
    split.takes(scope) or split.mirror.tapped(scope, None)
    request.asked = request.began
    traffic.count_latency(request)
print(timeit.timeit(choose, timer=time.process_time, number=100_000) / 100_000)
"""


def measure(bench: Workbench) -> Iterator[Row]:
    with empty_stack() as stack:
        traffic = {"headers": _ROUTED, "weight": "0.001%"}
        stack.deploy(bench.config("main", standby={"epoch": "standby", "traffic": traffic}))
        head, generation, count = stack.head(), stack.selected(), bench.rounds * _PER_ROUND
        pod, seconds = head["metadata"]["name"], {True: list[float](), False: list[float]()}
        with closing(http.client.HTTPConnection(pod_address(head), timeout=30)) as connection:
            for is_routed in by_turns((True, False), count):
                began = time.perf_counter()
                if (generation in ask(connection, _ROUTED if is_routed else None)) and is_routed:
                    raise RuntimeError("the header route was not followed")
                seconds[is_routed].append(time.perf_counter() - began)
            before = cpu.of_proxy(stack, pod)
            for _ in range(count):
                ask(connection)
            per_request = (cpu.of_proxy(stack, pod) - before) / count
        added = float(stack.kubectl("exec", pod, "--", "python", "-c", _TIME_THE_CHOICE))
    forwarded, direct = (1000 * median(seconds[is_routed]) for is_routed in (True, False))
    yield Row(
        "A forwarded request's median time, against a direct one's",
        *(f"{forwarded:.1f} ms", f"{direct:.1f} ms", f"{forwarded / direct:.2f}"),
        verdict("under 3 ms more", forwarded - direct < 3),
    )
    yield Row(
        "CPU time that splitting adds to a request that stays, against the proxy's for that request",
        *(f"{added * 1e6:.1f} µs", f"{per_request * 1e6:,.0f} µs", f"{added / per_request:.4f}"),
        verdict("under 0.01", added < 0.01 * per_request),
    )
