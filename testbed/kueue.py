"""A real Kueue on the test cluster: its CRDs, its webhooks and its controller, built from its Go module.

It is there only on request, so that every other test runs with no CRD and no webhook.
"""

import shutil
import subprocess
from pathlib import Path

from testbed import golang, layout
from testbed.install import Job, install

_MODULE = "sigs.k8s.io/kueue@v0.17.8"
_PACKAGE = "sigs.k8s.io/kueue/cmd/kueue"


def ensure() -> Path:
    """Return the folder of the program and its manifests. The first call must come from outside the cluster's network."""
    return install(layout.TOOLS / "kueue", _MODULE, "building Kueue", _build)


def _build(job: Job) -> None:
    go, module = golang.new_module(job, "kueue")
    job.run(go, "get", "-tool", f"{_PACKAGE}@{_MODULE.partition('@')[2]}", cwd=module, env=golang.ENV)
    flags = ("-mod=mod", "-gcflags=all=-N -l -dwarf=false", "-gcflags=std=-dwarf=false", "-ldflags=-s -w")
    job.run(go, "build", *flags, "-o", job.target / "kueue", _PACKAGE, cwd=module, env=golang.ENV)
    cache = subprocess.run([go, "env", "GOMODCACHE"], capture_output=True, text=True, check=True).stdout.strip()
    components = Path(cache) / _MODULE / "config/components"
    shutil.copytree(components / "crd/bases", job.target / "crds", copy_function=shutil.copyfile)
    shutil.copyfile(components / "webhook/manifests.yaml", job.target / "webhooks.yaml")
