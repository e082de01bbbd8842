"""Making Pulumi's host of dynamic providers fit for calls that last minutes.

As it comes, it runs four calls at a time, ignores Ctrl-C, shows errors as tracebacks, has no status line, and lives on
when the CLI is killed. None of that has a public remedy, so this module reaches into the host; where a later SDK has
moved what it looks for, the rollout still works, and a warning says what is lost.
"""

import platform
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import grpc
from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc

from rayservice.model.errors import Cancelled, Interrupted, RayServiceError
from rayservice.model.secrets import redact
from rayservice.model.text import printable

from .narrow import StepRows, is_narrow

cancelled = threading.Event()

_lock = threading.Lock()
_prepared = threading.Event()
_reported: set[str] = set()

_THREADS = 512
_REPEAT_AFTER = 5  # Without a terminal, each change of the status is a line of the log.

_NO_THREADS = "Only four calls run at a time, so further services, and Ctrl-C, wait for a rollout to end."
_NO_CANCEL = "Ctrl-C does not stop a rollout. A second Ctrl-C kills it, and the next `pulumi up` resumes it."
_NO_ENGINE = "The engine cannot be found, so no progress is shown, and a rollout goes on if Pulumi's CLI is killed."


class RayService(Exception):
    """The host prints an exception's class before its text."""

    __module__ = "builtins"


def prepare() -> None:
    """Patches the host, once, and warns of each patch that fails. Call it on one of the host's threads."""
    with _lock:
        if _prepared.is_set():
            return
        _prepared.set()
        losses = []
        for patch, loss in ((_add_threads, _NO_THREADS), (_handle_cancel, _NO_CANCEL), (_engine, _NO_ENGINE)):
            try:
                if not patch():
                    losses.append(loss)
            except Exception:
                losses.append(loss)
    for loss in losses:
        with suppress(Interrupted):
            _report_loss(loss)


def _add_threads() -> bool:
    thread: Any = threading.current_thread()
    pool = thread._args[0]()
    pool._max_workers = max(pool._max_workers, _THREADS)
    # Each call that is already queued needs its thread now, or the pool later counts idle threads that it has not got.
    with pool._shutdown_lock:
        for _ in range(pool._work_queue.qsize()):
            pool._adjust_thread_count()
    return True


def _handle_cancel() -> bool:
    """Swaps the code of the host's Cancel, since gRPC already holds the bound method."""
    sys.modules["__main__"].DynamicResourceProviderServicer.Cancel.__code__ = _cancel.__code__
    return True


def _report_loss(loss: str) -> None:
    """Warns, once per run, that a patch has failed."""
    from importlib.metadata import version

    with _lock:
        if loss in _reported:
            return
        _reported.add(loss)
    versions = f"Pulumi SDK {version('pulumi')} on Python {platform.python_version()}"
    ConsoleProgress("").warn(f"rayservice cannot fully adapt the provider host of {versions}. {loss}")


def _cancel(self: object, request: object, context: object) -> object:
    """Runs with the host's globals, so it imports all that it uses, by absolute names."""
    from google.protobuf.empty_pb2 import Empty

    from rayservice.component import host

    host.cancelled.set()
    return Empty()


class ConsoleProgress:
    """One resource's row in Pulumi's display, and the run's clock: both tell the run when to stop."""

    def __init__(self, urn: str, secrets: Iterable[str] = ()) -> None:
        self._urn, self._secrets = urn, list(secrets)
        self._shown, self._shown_at = "", 0.0
        self._rows = StepRows(urn) if is_narrow() else None

    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        cancelled.wait(seconds)
        self.heartbeat()

    def heartbeat(self) -> None:
        """Raises if the user has cancelled or the CLI has died. It runs before every write."""
        if cancelled.is_set():
            raise Cancelled("Cancelled.")
        self._log(engine_pb2.DEBUG, "rayservice: still here")

    def show(self, text: str) -> None:
        only_counts_differ = _without_digits(text) == _without_digits(self._shown)
        if text != self._shown and (not only_counts_differ or time.time() - self._shown_at >= _REPEAT_AFTER):
            self._shown, self._shown_at = text, time.time()
            self._log(engine_pb2.INFO, text)
            for urn in self._rows.urns(printable(self.redact(text)), only_counts_differ) if self._rows else ():
                _send(engine_pb2.LogRequest(severity=engine_pb2.INFO, message="·", urn=urn, ephemeral=True))

    def warn(self, text: str) -> None:
        self._log(engine_pb2.WARNING, text, ephemeral=False)

    def hide(self, secrets: Iterable[str]) -> None:
        """Adds texts to those that `redact` hides."""
        self._secrets.extend(secrets)

    def redact(self, text: str) -> str:
        return redact(text, self._secrets)

    @contextmanager
    def plain_errors(self, advice: str = "") -> Iterator[None]:
        """An error that the user can act on is shown as its text alone. A bug of ours keeps its traceback."""
        try:
            yield
        except RayServiceError as error:
            sys.tracebacklimit = 0
            raise RayService(printable(self.redact(f"{error}\n{advice}".strip()))) from None

    def _log(self, severity: Any, text: str, ephemeral: bool = True) -> None:
        request = engine_pb2.LogRequest(
            severity=severity, message=printable(self.redact(text)), urn=self._urn, ephemeral=ephemeral
        )
        if not _send(request):
            _report_loss(_NO_ENGINE)
            if severity == engine_pb2.WARNING:
                print(f"warning: {request.message}\n", end="", file=sys.stderr, flush=True)


def _send(request: engine_pb2.LogRequest) -> bool:
    """Logs to the engine. Returns False if it cannot be found, and raises if it has died."""
    engine = _engine()
    if engine is None:
        return False
    try:
        engine.Log(request, timeout=60)
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.UNIMPLEMENTED:  # Something else listens at that address.
            return False
        raise Interrupted("Pulumi's CLI is gone.") from None
    return True


@cache
def _engine() -> Any:
    """Connects to the engine, whose address is the host's last argument. Returns None if that is no address."""
    address = sys.argv[-1]
    if not address.rpartition(":")[2].isdecimal():
        return None
    return engine_pb2_grpc.EngineStub(grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]))


def _without_digits(text: str) -> str:
    return "".join(character for character in text if not character.isdigit())
