"""The `ray start` process and those that it starts."""

from __future__ import annotations

import os
import re
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .. import protocol
from ..controller import callback
from ..files import PodFiles
from ..haproxy import launcher

_OPEN_FILES = 65536
_REDIS_FLAGS = {"redis-username": protocol.REDIS_USERNAME_VARIABLE, "redis-password": protocol.REDIS_PASSWORD_VARIABLE}


class RayNode:
    def __init__(self, flags: list[str], files: PodFiles) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))
        path = [str(files.code), protocol.LIBRARY_PATH, os.environ.get("PYTHONPATH", "")]
        self._environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, path)), **_hooks(files)}
        login = [f"--{flag}={os.environ[name]}" for flag, name in _REDIS_FLAGS.items() if name in os.environ]
        command = ["ray", "start", *flags, *login]
        self._pid = os.posix_spawnp(command[0], command, self._environment, setpgroup=0)
        self._exit_code: int | None = None

    def exit_code(self) -> int | None:
        """Returns Ray's exit code, or None while it runs. Also reaps orphans, as a container's first process must."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid:
                    status = ended[1]
                    self._exit_code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        return self._exit_code

    def hand_over(
        self, seconds: float, is_cancelled: Callable[[], bool], lacks_room: Callable[[], bool] | None = None
    ) -> None:
        """Has Ray start this node's replicas elsewhere and let their requests finish. The raylet then exits.

        Once `lacks_room`, the replicas stop without waiting for successors. Their requests still finish.
        """
        deadline = time.monotonic() + seconds
        node_id = _node_id()
        if node_id is None:
            return
        command = ["ray", "drain-node", "--address", os.environ[protocol.HEAD_VARIABLE], "--node-id", node_id]
        command += ["--reason", "DRAIN_NODE_REASON_PREEMPTION", "--reason-message", "The pod is stopping"]
        if self._run([*command, "--deadline-remaining-seconds", str(max(1, int(seconds)))], min(seconds, 60)):
            while time.monotonic() < deadline and self.exit_code() is None and _node_id() and not is_cancelled():
                if lacks_room and lacks_room() and self._run([*command, "--deadline-remaining-seconds", "1"], 60):
                    print("rayservice: this host's replicas have no room elsewhere, so they stop now", flush=True)
                    lacks_room = None
                time.sleep(0.5)

    def reload_haproxy(self) -> None:
        if node_id := _node_id():
            self._run([sys.executable, "-m", f"{protocol.PACKAGE}.haproxy.reload", node_id], 60)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGKILL)

    def clear_stored_state(self) -> None:
        if "RAY_REDIS_ADDRESS" in os.environ:
            self._run([sys.executable, "-m", f"{protocol.PACKAGE}.agent.clear_redis"], 60)

    def _run(self, command: list[str], seconds: float) -> bool:
        try:
            return subprocess.run(command, env=self._environment, timeout=seconds).returncode == 0
        except subprocess.TimeoutExpired:
            return False


def _hooks(files: PodFiles) -> dict[str, str]:
    """They are set here, since the user's values and HAProxy mode may come from the image or from `envFrom`."""
    ours = f"{protocol.PACKAGE}.proxy.middleware.middlewares"
    given = os.environ.get(protocol.CALLBACK_VARIABLE, "")
    return {
        protocol.CALLBACK_VARIABLE: ours,
        protocol.USERS_CALLBACK_VARIABLE: "" if given == ours else given,
        protocol.HAPROXY_VARIABLE: str(launcher.install(files)),
        protocol.USERS_HAPROXY_VARIABLE: os.environ.get(protocol.HAPROXY_VARIABLE, ""),
        **callback.variables(),
    }


def _node_id() -> str | None:
    """Reads the node's id from the raylet's command line. Returns None if no raylet runs."""
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if match := re.match(rb"[^\0]*/raylet(?:\0[^\0]*)*?\0--node_id=([0-9a-f]+)", path.read_bytes()):
                return match.group(1).decode()
    return None
