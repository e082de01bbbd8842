"""Go, for the programs that come only as Go modules."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from testbed import layout
from testbed.install import Job, install, remove

# GOTOOLCHAIN lets Go fetch the patch release that Pulumi asks for, which conda-forge may not have yet.
ENV = {"CGO_ENABLED": "0", "GOGC": "400", "GOTOOLCHAIN": "auto", "GOWORK": "off"}

_MINIMUM = (1, 26)


def new_module(job: Job, name: str) -> tuple[Path, Path]:
    """Return the `go` command, and the folder of a module that requires nothing yet."""
    go = ensure()
    module = layout.CACHE / "build" / name
    module.mkdir(parents=True, exist_ok=True)
    for file in ("go.mod", "go.sum"):
        (module / file).unlink(missing_ok=True)
    job.run(go, "mod", "init", "testbed", cwd=module, env=ENV)
    return go, module


@contextmanager
def downloaded(job: Job, module: str) -> Iterator[Path]:
    """Yield the folder of a module's source, for its files, and then remove it."""
    modules = job.target / "modules"
    job.run(ensure(), "mod", "download", "-modcacherw", module, env={"GOMODCACHE": str(modules), "GOWORK": "off"})
    yield modules / module
    remove(modules)


def ensure() -> Path:
    if found := shutil.which("go"):
        banner = subprocess.run([found, "version"], cwd="/", capture_output=True, text=True).stdout
        if (match := re.search(r"go(\d+)\.(\d+)", banner)) and (int(match[1]), int(match[2])) >= _MINIMUM:
            return Path(found)
    package = "go-nocgo>={}.{}".format(*_MINIMUM)
    folder = install(
        layout.TOOLS / "go", package, "installing Go", lambda job: job.create_conda_env(job.target / "env", package)
    )
    return folder / "env/bin/go"
