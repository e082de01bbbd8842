"""The preStop hook of Ray's container: waits until the agent can handle the SIGTERM that follows.

The kernel drops a signal for which a container's first process has no handler yet, and the kubelet sends only one.
A pod that is stopped as it starts would then keep its GPUs for a grace period that is sized for the drain.
"""

import signal
import time

_TIMEOUT = 30
_TICK = 0.05


def _handles_sigterm() -> bool:
    with open("/proc/1/status") as status:
        masks = [int(line.split()[1], 16) for line in status if line.startswith("SigCgt:")]
    return all(mask >> (signal.SIGTERM - 1) & 1 for mask in masks)


def main() -> None:
    end = time.monotonic() + _TIMEOUT
    while not _handles_sigterm() and time.monotonic() < end:
        time.sleep(_TICK)
