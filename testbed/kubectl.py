"""kubectl, CRDs and controllers, as the cluster's admin. The caller must be in the cluster's network."""

import subprocess
from contextlib import ExitStack
from pathlib import Path

from testbed import layout
from testbed.install import DevError


def kubectl(*arguments: str, stdin: str = "") -> str:
    command = [str(layout.CONDA / "bin/kubectl"), f"--kubeconfig={layout.KUBECONFIG}", *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if done.returncode != 0:
        raise DevError(f"kubectl {' '.join(arguments)} failed: {done.stderr.strip()}")
    return done.stdout


def install_crds(cleanup: ExitStack, *paths: Path) -> None:
    """Install the CRDs in these files or folders. `cleanup` removes them, with every object."""
    files = [f"--filename={path}" for path in paths]
    cleanup.callback(kubectl, "delete", "--ignore-not-found", *files)
    kubectl("apply", "--server-side", *files)
    kubectl("wait", "--for=condition=Established", "--timeout=120s", *files)


def start_controller(cleanup: ExitStack, log: Path, *command: str | Path) -> subprocess.Popen[bytes]:
    """Start a program that talks to the API server. `cleanup` kills it, and waits for its end."""
    process = subprocess.Popen(
        command,
        cwd=layout.STATE,
        env={"KUBECONFIG": str(layout.KUBECONFIG)},
        stdin=subprocess.DEVNULL,
        stdout=cleanup.enter_context(log.open("w")),
        stderr=subprocess.STDOUT,
    )
    cleanup.enter_context(process)
    cleanup.callback(process.kill)
    return process
