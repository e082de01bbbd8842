"""The first process of Ray's container: starts Ray, takes the deployer's orders, and drains before the pod stops."""

from __future__ import annotations

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .. import hosts, protocol, tls
from ..files import PodFiles
from ..logs.shipper import shipper_for
from . import installation
from .control import Control
from .exporter import Exporter
from .meter import Meter
from .ray_node import RayNode
from .spare_hosts import Room
from .tally import SAMPLE_SECONDS
from .ticket import Ticket
from .watchdog import HealthTracker, watch

_TICK = 0.2
_QUIET = 1.0
_NO_RAY = "rayservice: this image has no `ray` command on its PATH"


def main() -> None:
    flags = sys.argv[1:]
    is_head = "--head" in flags
    try:
        ray = installation.find()
    except FileNotFoundError:
        sys.exit(_NO_RAY)
    if refusal := ray.refusal():
        sys.exit(f"rayservice: {refusal}")
    tls.install(_own_hosts(flags))
    files, health = PodFiles(), HealthTracker()
    meter = Meter(files, [int(port) for port in os.environ.get(protocol.SERVE_PORTS_VARIABLE, "").split(",") if port])
    logs = shipper_for(installation.flag_value(flags, "temp-dir"), files)
    control = Control(files, meter, logs, lambda: {**ray.report(), **(health.report() if is_head else {})})
    signal.signal(signal.SIGTERM, lambda *_: setattr(control, "stopping", True))
    control.listen(installation.all_addresses())
    metrics_port = installation.flag_value(flags, "metrics-export-port")
    Exporter(meter, health if is_head else None, metrics_port, ray.has_auth).listen(installation.all_addresses())
    _unpack_code(files.code)

    # Two heads must never share a store, and a worker that starts before its head backs off for many seconds.
    if is_head:
        _wait(control, lambda: not _another_head_is_up(), "the previous head to stop")
    else:
        _wait(control, _another_head_is_up, "the head")
    if _is_host():
        _wait(control, Ticket().is_taken, "the other hosts of its replica, and for the scaler to start them together")
    try:
        node = RayNode(ray.completed(flags), files)
    except FileNotFoundError:
        sys.exit(_NO_RAY)
    meter.haproxy.reload = node.reload_haproxy
    logs.start()
    threading.Thread(target=_keep_sampling, args=(control, meter), daemon=True).start()
    if is_head:
        threading.Thread(target=watch, args=(files, health), daemon=True).start()

    while not control.stopping:
        if (code := node.exit_code()) is not None:
            logs.flush()
            sys.exit(code or 1)
        time.sleep(_TICK)
    _drain(files, control, meter, node, is_head)
    node.kill()
    logs.flush()
    if is_head and files.finished.exists():
        node.clear_stored_state()


def _own_hosts(flags: list[str]) -> list[str]:
    """Returns the addresses and names by which other nodes reach this one."""
    head = os.environ[protocol.HEAD_VARIABLE].rpartition(":")[0] if "--head" in flags else None
    given = installation.flag_value(flags, "node-ip-address")
    return [host for host in (os.environ[protocol.POD_IP_VARIABLE], given, head) if host]


def _is_host() -> bool:
    """Whether this pod is one of a multi-host replica."""
    return Path(hosts.TICKET_FOLDER).is_dir()


def _keep_sampling(control: Control, meter: Meter) -> None:
    while True:
        time.sleep(SAMPLE_SECONDS)
        with suppress(OSError):
            control.refresh_targets()
            meter.sample()


def _unpack_code(target: Path) -> None:
    archive = Path(protocol.CODE_FOLDER, protocol.CODE_ARCHIVE)
    if archive.exists():
        import tarfile

        with tarfile.open(archive) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)
            tar.extractall(target)


def _wait(control: Control, condition: Callable[[], bool], what: str) -> None:
    if not condition():
        print(f"rayservice: waiting for {what}", flush=True)
    while not condition():
        if control.stopping:
            sys.exit(0)
        time.sleep(_TICK)


def _another_head_is_up() -> bool:
    host, _, port = os.environ[protocol.HEAD_VARIABLE].rpartition(":")
    with suppress(OSError):
        for *_, address in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
            if address[0] != os.environ[protocol.POD_IP_VARIABLE]:
                with suppress(OSError), socket.create_connection((str(address[0]), int(port)), timeout=1):
                    return True
    return False


def _drain(files: PodFiles, control: Control, meter: Meter, node: RayNode, is_head: bool) -> None:
    """Drains a pod that stops while its generation goes on: its proxy's clients, its replicas, and their last bytes."""
    runtime, began = files.runtime(), time.monotonic()
    timeout = runtime["drainTimeout"]
    proxy_budget = timeout if is_head else max(timeout / 2, min(runtime["minDrain"], timeout))
    while not files.finished.exists() and node.exit_code() is None:
        report = control.act({"action": protocol.CLOSE}, with_replicas=False)
        elapsed = time.monotonic() - began
        quiet = report is not None and report["quietFor"] >= _QUIET and elapsed >= runtime["minDrain"]
        if quiet or elapsed >= proxy_budget:
            control.act({"action": protocol.HANG_UP, "final": True}, with_replicas=False)
            if not is_head:
                node.hand_over(timeout - elapsed, files.finished.exists, Room().is_lacking if _is_host() else None)
            break
        time.sleep(_TICK)
    while not files.finished.exists() and time.monotonic() - began < timeout and meter.has_unsent_bytes():
        time.sleep(_TICK)
