"""The memory that we add to a pod: the agent's process, and the middleware's code in Serve's proxy."""

from collections.abc import Iterator

from rayservice.pod import protocol
from rayservice.state import names

from .table import Row, spread, verdict
from .workbench import Workbench

_MOST_MB = 30
# Prints the agent's peak, and the growth from importing the middleware beside modules that the proxy has anyway.
_IN_THE_POD = f"""
import pathlib, re, sys, ray.serve._private.proxy

def kilobytes(process, key):
    return int(re.search(key + r":\\s*(\\d+)", pathlib.Path("/proc", process, "status").read_text()).group(1))

assert "{protocol.PACKAGE}.agent" in pathlib.Path("/proc/1/cmdline").read_text()
sys.path.insert(0, "{protocol.LIBRARY_PATH}")
before = kilobytes("self", "VmRSS")
import {protocol.PACKAGE}.proxy.middleware
print(kilobytes("1", "VmHWM"), kilobytes("self", "VmRSS") - before)
"""


def measure(bench: Workbench) -> Iterator[Row]:
    shop = bench.shop
    added: dict[str, list[float]] = {}
    for pod in shop.pods(f"{names.GENERATION_LABEL}={shop.selected()}"):
        kilobytes = shop.kubectl("exec", pod["metadata"]["name"], "--", "python", "-c", _IN_THE_POD).split()
        role = pod["metadata"]["labels"][names.NODE_TYPE_LABEL]
        bench.say(f"{role}: agent {kilobytes[0]} KiB, middleware {kilobytes[1]} KiB")
        added.setdefault(role, []).append(sum(map(int, kilobytes)) * 1024 / 1e6)
    for role, megabytes in added.items():
        target = verdict(f"at most {_MOST_MB} MB", max(megabytes) <= _MOST_MB)
        yield Row(f"Memory added to a {role} pod", spread(megabytes, "MB"), target=target)
