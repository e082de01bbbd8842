"""The commands of `./dev`, which has already checked the machine and the command's name."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import NoReturn

from testbed import (
    cluster,
    embeddings,
    environment,
    install,
    kueue,
    language_model,
    layout,
    linux,
    network_policy,
    node,
    pod_groups,
    prometheus,
    pulumi_tools,
    two_nodes,
    venv,
)
from testbed.gateway import ensure_crds, serve_until_stopped
from testbed.install import DevError, say
from testbed.machines import Machine

_RUNS_IN_PODS = [
    f"components/rayservice/{name}" for name in ("clients", "rollout", "health", "state", "model", "failsafe/main.py")
]
_LINTERS = (
    ["ruff", "check"],
    ["ruff", "format", "--check"],
    ["mypy"],
    ["mypy", "--python-version=3.10", "--follow-imports=silent", *_RUNS_IN_PODS],
    ["lint-imports"],
)


def up(arguments: list[str]) -> int:
    _expect_none(arguments)
    _prepare()
    return 0


def down(arguments: list[str]) -> int:
    _expect_none(arguments)
    cluster.down()
    return 0


def run(arguments: list[str]) -> NoReturn:
    if not arguments:
        raise DevError("run needs a command, as in: ./dev run kubectl get pods")
    running, _, env = _prepare()
    _enter(running)
    _become(arguments, env)


def gateway(arguments: list[str]) -> int:
    _expect_none(arguments)
    ensure_crds()
    running, _, _ = _prepare()
    with linux.visiting_network(running.pid):
        serve_until_stopped()
    return 0


def second_node(arguments: list[str]) -> int:
    _expect_none(arguments)
    network_policy.ensure()
    running, _ = cluster.up(os.environ.get("DEV_RAY"))
    with linux.visiting_network(running.pid):
        two_nodes.run_until_stopped()
    return 0


def test(arguments: list[str]) -> int:
    if any(argument == "--all" or argument.startswith("-m") for argument in arguments):
        embeddings.ensure()  # These are for long tests, and out of reach from the cluster's network.
        language_model.ensure()
        ensure_crds()
        network_policy.ensure()
        kueue.ensure()
        pod_groups.ensure()
        prometheus.ensure()
    return _on_cluster(pytest_command(arguments))


def bench(arguments: list[str]) -> int:
    return _on_cluster(["python", "-m", "bench", *arguments])


def soak(arguments: list[str]) -> int:
    return _on_cluster(["python", "-m", "soak", *arguments])


def demo(arguments: list[str]) -> NoReturn:
    command = ["python", "-m", "testbed.demo", *arguments]
    if not pulumi_tools.is_at_hand():
        os.environ["DEV_PULUMI"] = os.environ.get("DEV_PULUMI") or pulumi_tools.OLD_CLI
    if not any(argument.partition("=")[0] == "--context" for argument in arguments):
        sys.exit(_on_cluster(command))
    folders = [venv.ensure(), *pulumi_tools.ensure(pulumi_tools.selected_cli())]
    os.chdir(layout.CHECKOUT)
    _become(command, environment.for_own_cluster(folders))


def lint(arguments: list[str]) -> int:
    _expect_none(arguments)
    env = environment.with_programs([venv.ensure()])
    failed = [" ".join(linter) for linter in _LINTERS if subprocess.call(linter, cwd=layout.CHECKOUT, env=env) != 0]
    if failed:
        raise DevError(f"failed: {', '.join(failed)}")
    return 0


def pytest_command(arguments: Sequence[str]) -> list[str]:
    """pytest obeys the last `-m`, so one among the arguments overrides ours."""
    marker = [] if "--all" in arguments else ["-m", "not long"]
    return ["pytest", *marker, *(argument for argument in arguments if argument != "--all")]


def _expect_none(arguments: list[str]) -> None:
    if arguments:
        raise DevError(f"unexpected argument {arguments[0]!r}")


def _prepare() -> tuple[Machine, bool, dict[str, str]]:
    """Install everything and have the cluster running. Also return whether this started it, and the environment."""
    cli = pulumi_tools.selected_cli()
    pulumi = _in_background(lambda: pulumi_tools.ensure(cli))
    python = venv.ensure()
    running, started = cluster.up(os.environ.get("DEV_RAY"))
    try:
        return running, started, environment.for_test_cluster([python, *pulumi.result()], running.ray_version)
    except BaseException:
        if started:
            cluster.down()
        raise


def _in_background(work: Callable[[], list[Path]]) -> Future[list[Path]]:
    """Unlike an executor's, this thread does not keep a failed `./dev` waiting for a long build."""
    future: Future[list[Path]] = Future()

    def resolve() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=resolve, daemon=True).start()
    return future


def _enter(running: Machine) -> None:
    """Take on the cluster's network and DNS. Files and processes stay the machine's."""
    linux.join_network(running.pid)
    linux.unshare(linux.CLONE_NEWNS)
    linux.mount("none", "/", flags=linux.MS_REC | linux.MS_SLAVE)
    node.use_cluster_dns()


def _become(command: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), env)
    except OSError as error:
        say(f"{command[0]}: {error.strerror}")
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


def _on_cluster(command: Sequence[str]) -> int:
    """Run a command in the checkout, and leave the cluster as it was found: up or down."""
    running, started, env = _prepare()
    os.chdir(layout.CHECKOUT)
    if not started:
        _enter(running)
        _become(command, env)
    try:
        process = subprocess.Popen([layout.CHECKOUT / "dev", "run", *command])

        def forward(number: int, _: object) -> None:
            if number != signal.SIGINT or not _in_foreground():
                process.send_signal(number)

        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, forward)
        code = process.wait()
        return code if code >= 0 else 128 - code
    finally:
        cluster.down()


def _in_foreground() -> bool:
    """Whether Ctrl-C reaches our children straight from the terminal."""
    try:
        with open("/dev/tty") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def main() -> NoReturn:
    commands = {
        command.__name__.replace("_", "-"): command
        for command in (up, down, run, gateway, second_node, test, bench, soak, demo, lint)
    }
    for number in (signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        sys.exit(commands[sys.argv[1]](sys.argv[2:]))
    except DevError as error:
        say(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        install.abandon()
