"""Making Pulumi's host of dynamic providers fit for calls that last minutes.

As it comes, it runs four calls at a time, ignores Ctrl-C, shows errors as tracebacks, has no status line, and lives on
when the CLI is killed. None of that has a public remedy, so this module reaches into the host; where a later SDK has
moved what it looks for, the rollout still works and only that comfort is lost.
"""

import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import grpc
from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc

from rayservice.model.errors import RayServiceError
from rayservice.model.secrets import redact
from rayservice.rollout.errors import Interrupted

cancelled = threading.Event()

_THREADS = 512
_REPEAT_AFTER = 5  # Without a terminal, each change of the status is a line of the log.


class RayService(Exception):
    """The host prints an exception's class before its text."""

    __module__ = "builtins"


@cache
def prepare() -> None:
    with suppress(AttributeError, IndexError, TypeError):
        threading.current_thread()._args[0]()._max_workers = _THREADS  # type: ignore[attr-defined]
    with suppress(AttributeError, ValueError):
        # gRPC already holds the bound method, so only its code can be swapped.
        sys.modules["__main__"].DynamicResourceProviderServicer.Cancel.__code__ = _cancel.__code__


def _cancel(self: object, request: object, context: object) -> object:
    from google.protobuf.empty_pb2 import Empty

    from . import host

    host.cancelled.set()
    return Empty()


class ConsoleProgress:
    """One resource's row in Pulumi's display, and the run's clock: both tell the run when to stop."""

    def __init__(self, urn: str, secrets: Iterable[str] = ()) -> None:
        self._urn, self._secrets = urn, list(secrets)
        self._shown, self._shown_at = "", 0.0

    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        cancelled.wait(seconds)
        self.heartbeat()

    def heartbeat(self) -> None:
        """Raises if the user has cancelled or the CLI has died. It runs before every write."""
        if cancelled.is_set():
            raise Interrupted("Cancelled.")
        self._log(engine_pb2.DEBUG, "rayservice: still here")

    def show(self, text: str) -> None:
        only_counts_differ = _without_digits(text) == _without_digits(self._shown)
        if text != self._shown and (not only_counts_differ or time.time() - self._shown_at >= _REPEAT_AFTER):
            self._shown, self._shown_at = text, time.time()
            self._log(engine_pb2.INFO, text)

    def warn(self, text: str) -> None:
        self._log(engine_pb2.WARNING, text, ephemeral=False)

    def redact(self, text: str) -> str:
        return redact(text, self._secrets)

    @contextmanager
    def plain_errors(self, advice: str = "") -> Iterator[None]:
        """An error that the user can act on is shown as its text alone. A bug of ours keeps its traceback."""
        try:
            yield
        except RayServiceError as error:
            sys.tracebacklimit = 0
            raise RayService(self.redact(f"{error}\n{advice}".strip())) from None

    def _log(self, severity: Any, text: str, ephemeral: bool = True) -> None:
        request = engine_pb2.LogRequest(
            severity=severity, message=self.redact(text), urn=self._urn, ephemeral=ephemeral
        )
        try:
            if engine := _engine():
                engine.Log(request, timeout=60)
        except grpc.RpcError:
            raise Interrupted("Pulumi's CLI is gone.") from None


@cache
def _engine() -> Any:
    """The host's last argument is the engine's address."""
    address = sys.argv[-1]
    if not address.rpartition(":")[2].isdecimal():
        return None
    return engine_pb2_grpc.EngineStub(grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]))


def _without_digits(text: str) -> str:
    return "".join(character for character in text if not character.isdigit())
