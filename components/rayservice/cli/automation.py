"""The Pulumi project that `rayservice watch` and `rollback` run in, through the Automation API."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pulumi import automation
from pulumi.automation.errors import create_command_error

from rayservice.clients.kube.api import Api
from rayservice.clients.kube.client import KubeClient
from rayservice.clients.kube.credentials import Connection
from rayservice.model.errors import RayServiceError
from rayservice.planner.healing import HEAL_ONLY_VARIABLE
from rayservice.state.identity import digest
from rayservice.state.names import PROGRESS_TYPES, ROLLOUT_TYPE

_SOURCES = (".py", ".yaml", ".yml")
_API_TIMEOUT = 2
if sys.platform == "win32":  # It cannot send Ctrl-C to one process. Go takes Ctrl-Break for the same.
    _INTERRUPT, _OWN_GROUP = signal.CTRL_BREAK_EVENT, subprocess.CREATE_NEW_PROCESS_GROUP
else:
    _INTERRUPT, _OWN_GROUP = signal.SIGINT, 0


class Stopped(Exception):
    """A signal has come."""


class Locked(RayServiceError):
    """Another update holds the stack."""


class PulumiFailed(RayServiceError):
    """Its text is the errors that Pulumi reported."""


@dataclass(frozen=True)
class Watched:
    name: str
    namespace: str
    component: str
    """Its URN."""
    connection: Connection

    @property
    def key(self) -> str:
        """Its key in the stack's config, or its resource's name in a program."""
        return self.component.rpartition("::")[2]


@dataclass(frozen=True)
class Step:
    operation: str
    urn: str
    type: str
    parent: str = ""
    inputs: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return f"{self.operation} {self.type.rpartition(':')[2]} {name_of(self.urn)}"


class Project:
    def __init__(self, folder: Path, stack: str | None) -> None:
        if not any((folder / name).is_file() for name in ("Pulumi.yaml", "Pulumi.yml", "Pulumi.json")):
            raise RayServiceError(f"There is no Pulumi.yaml in {folder}. Run this in the Pulumi project's folder.")
        self._folder, self._stopped = folder, threading.Event()
        self._apis: dict[Connection, Api] = {}
        try:
            self._cli = _Cli(self._stopped)
        except (OSError, subprocess.CalledProcessError, automation.InvalidVersionError) as error:
            raise RayServiceError(f"The `pulumi` on PATH cannot be used: {error}") from None
        self._workspace = _Workspace(work_dir=str(folder), pulumi_command=self._cli)
        selected = None if stack else self._workspace.stack()
        self.stack = stack or (selected.name if selected else "")
        if not self.stack:
            raise RayServiceError("No stack is selected. Name one with --stack.")
        self._stack = automation.Stack.select(self.stack, self._workspace)

    def stop(self) -> None:
        """Pulumi is told as by Ctrl-C, so that it saves its state and releases its lock."""
        self._stopped.set()
        self._cli.interrupt()

    def sleep(self, seconds: float) -> None:
        if self._stopped.wait(seconds):
            raise Stopped

    def services(self) -> list[Watched]:
        """Those in the stack's state, each with the credentials of its last update."""
        state = self._stack.export_stack().deployment or {}
        rollouts = [item for item in state.get("resources") or [] if item["type"] == ROLLOUT_TYPE]
        return [_watched(item["parent"], item["inputs"]) for item in rollouts]

    def cluster(self, service: Watched) -> KubeClient:
        if service.connection not in self._apis:
            self._apis[service.connection] = Api(service.connection, _API_TIMEOUT, heartbeat=lambda: self.sleep(0))
        return KubeClient(self._apis[service.connection], service.namespace, service.name)

    def config(self, path: str) -> str | None:
        with suppress(PulumiFailed):
            return self._stack.get_config(path, path=True).value
        return None

    def set_config(self, path: str, value: str | None) -> None:
        """None removes the key, and its mapping too if that is then empty."""
        if value is not None:
            self._stack.set_config(path, automation.ConfigValue(value), path=True)
            return
        self._stack.remove_config(path, path=True)
        if self.config(parent := re.split(r"[.\[]", path)[0]) == "{}":
            self._stack.remove_config(parent)

    def up_in_terminal(self, flags: Sequence[str]) -> int:
        """Runs `pulumi up` with this process's streams, and returns its exit code. Ctrl-C is Pulumi's to handle."""
        with subprocess.Popen([self._cli.command, "up", "--stack", self.stack, *flags], cwd=self._folder) as process:
            while True:
                with suppress(KeyboardInterrupt):
                    return process.wait()

    def sources(self) -> str:
        """Changes when the program or a stack's config does."""
        return digest(sorted(_stamps(self._folder)))

    def preview(self, names: Collection[str]) -> list[Step]:
        steps: list[Step] = []

        def collect(event: automation.EngineEvent) -> None:
            if event.resource_pre_event:
                step = event.resource_pre_event.metadata
                state = step.new or step.old
                parent, inputs = (state.parent, state.inputs or {}) if state else ("", {})
                steps.append(Step(step.op.value, step.urn, step.type, parent, inputs))

        self._run(self._stack.preview, names, collect)
        return steps

    def up(self, names: Collection[str], say: Callable[[str], None]) -> None:
        def show(event: automation.EngineEvent) -> None:
            note = event.diagnostic_event
            if note and _type_of(note.urn or "") in PROGRESS_TYPES and note.severity in ("info", "warning"):
                say(note.message.strip())

        self._run(self._stack.up, names, show, message="rayservice watch", show_secrets=False)

    def _run(
        self,
        operation: Callable[..., object],
        names: Collection[str],
        on_event: Callable[[automation.EngineEvent], None],
        **options: object,
    ) -> None:
        errors: list[str] = []

        def listen(event: automation.EngineEvent) -> None:
            if event.diagnostic_event and event.diagnostic_event.severity == "error":
                errors.append(event.diagnostic_event.message.strip())
            on_event(event)

        self._workspace.env_vars = {HEAL_ONLY_VARIABLE: ",".join(names)}
        try:
            operation(refresh=True, color="never", on_event=listen, **options)
        except PulumiFailed as failure:  # What the engine has reported says more than what the CLI ends with.
            raise PulumiFailed("\n".join(dict.fromkeys(errors)) or str(failure)) from None


class _Workspace(automation.LocalWorkspace):
    def select_stack(self, stack_name: str) -> None:
        """Every command names its stack. To select it would also redirect the user's next `pulumi up` here."""


class _Cli(automation.PulumiCommand):
    """The SDK's own gives no hold on the process, so a SIGTERM could not be passed on."""

    def __init__(self, stopped: threading.Event) -> None:
        super().__init__()
        self._stopped = stopped
        self._process: subprocess.Popen[str] | None = None

    def interrupt(self) -> None:
        if process := self._process:
            process.send_signal(_INTERRUPT)

    def run(
        self, args: list[str], cwd: str, additional_env: Mapping[str, str], *_: object, **__: object
    ) -> automation.CommandResult:
        if self._stopped.is_set():
            raise Stopped
        # In a session of its own, since Pulumi would take the terminal's Ctrl-C and ours as two, and quit at once.
        self._process = subprocess.Popen(
            [self.command, "--non-interactive", *args],
            cwd=cwd,
            env={**os.environ, **additional_env, "PULUMI_AUTOMATION_API": "true", "PULUMI_SKIP_UPDATE_CHECK": "true"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
            creationflags=_OWN_GROUP,
        )
        if self._stopped.is_set():
            self.interrupt()
        stdout, stderr = self._process.communicate()
        if self._stopped.is_set():
            raise Stopped
        result = automation.CommandResult(stdout=stdout, stderr=stderr, code=self._process.returncode)
        if result.code:
            error = create_command_error(result)
            locked = isinstance(error, automation.ConcurrentUpdateError)
            raise (Locked if locked else PulumiFailed)(stderr.strip() or f"pulumi exited with {result.code}")
        return result


def _watched(component: str, inputs: Mapping[str, Any]) -> Watched:
    connection = inputs["connection"]
    text = connection if isinstance(connection, str) else json.loads(connection["plaintext"])
    return Watched(inputs["service"], inputs["namespace"], component, Connection.model_validate_json(text))


def _type_of(urn: str) -> str:
    return urn.rpartition("::")[0].rpartition("::")[2].rpartition("$")[2]


def _stamps(folder: Path) -> Iterator[tuple[str, int]]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [] if "pyvenv.cfg" in files else [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in files if name.endswith(_SOURCES)):
            try:
                yield str(path), path.stat().st_mtime_ns
            except OSError:  # Deleted since the listing, or a broken link.
                continue


def name_of(urn: str) -> str:
    return urn.rpartition("::")[2]
