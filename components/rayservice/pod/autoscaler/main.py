"""The first process of the scaler's pod. It outlives the head, so that the pod never crash-loops."""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time

from .. import protocol, tls
from .rebuild import keep_rebuilding

_PAUSE = 2


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    tls.install([])
    settings = json.loads(os.environ[protocol.SCALER_VARIABLE])
    if settings.get("isFixed"):
        keep_rebuilding(settings)
    elif any("hosts" in group for group in settings["workers"].values()):
        threading.Thread(target=keep_rebuilding, args=(settings,), daemon=True).start()
    path = os.pathsep.join(filter(None, [protocol.LIBRARY_PATH, os.environ.get("PYTHONPATH")]))
    while True:
        _wait_for_head()
        # Ray's client is bound to one cluster for the life of its process, and a restarted head may be another.
        command = [sys.executable, "-m", f"{protocol.PACKAGE}.autoscaler.monitor"]
        code = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}).returncode
        print(f"rayservice: Ray's autoscaler ended with code {code}, and is started again", flush=True)
        time.sleep(_PAUSE)


def _wait_for_head() -> None:
    if not _head_is_up():
        print("rayservice: waiting for the head", flush=True)
    while not _head_is_up():
        time.sleep(_PAUSE)


def _head_is_up() -> bool:
    host, _, port = os.environ[protocol.HEAD_VARIABLE].rpartition(":")
    try:
        socket.create_connection((host, int(port)), timeout=_PAUSE).close()
    except OSError:
        return False
    return True
