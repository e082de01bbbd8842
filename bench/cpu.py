"""CPU seconds used so far, as the kernel counts them. They vary far less than wall time on a busy machine."""

import os
from pathlib import Path

from tests.stack.harness import Stack

_PROXY_THREADS = (
    'for p in /proc/[0-9]*; do grep -qa "^ray::Proxy[A]ctor" $p/cmdline && cat $p/task/*/schedstat; done; true'
)
_CGROUPS = Path("/sys/fs/cgroup")
_IDLE_COLUMNS = (3, 4, 7)  # Idle, waiting for I/O, and taken by the hypervisor.


def of_machine() -> float:
    ticks = Path("/proc/stat").read_text().split()[1:9]
    return sum(int(value) for column, value in enumerate(ticks) if column not in _IDLE_COLUMNS) / os.sysconf(
        "SC_CLK_TCK"
    )


def of_proxy(stack: Stack, pod: str) -> float:
    """Of Serve's proxy in a pod, to the nanosecond."""
    lines = stack.kubectl("exec", pod, "--", "sh", "-c", _PROXY_THREADS).splitlines()
    return sum(int(line.split()[0]) for line in lines) / 1e9


def of_pod(uid: str) -> float:
    if (_CGROUPS / "cgroup.controllers").exists():
        return int(next(_CGROUPS.glob(f"**/pod{uid}/cpu.stat")).read_text().split()[1]) / 1e6
    return int(next((_CGROUPS / "cpuacct").glob(f"**/pod{uid}/cpuacct.usage")).read_text()) / 1e9
