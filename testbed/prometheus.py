"""Prometheus and promtool, and the Prometheus Operator's CRDs. The operator itself does not run."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from testbed import debian, golang, layout
from testbed.install import Job, install, locked
from testbed.kubectl import install_crds

FOLDER = layout.TOOLS / "prometheus"
PROMETHEUS, PROMTOOL = FOLDER / "env/bin/prometheus", FOLDER / "promtool"

_PACKAGE = "prometheus=2.34.0"
_MODULE = "github.com/prometheus-operator/prometheus-operator@v0.85.0"
_CRDS = ("monitoring.coreos.com_podmonitors.yaml", "monitoring.coreos.com_prometheusrules.yaml")


def ensure() -> Path:
    """Return the folder of it all. The first call must come from outside the cluster's network."""
    return install(FOLDER, (_PACKAGE, _MODULE, _CRDS), "fetching Prometheus and its operator's CRDs", _fetch)


def _fetch(job: Job) -> None:
    job.create_conda_env(job.target / "env", _PACKAGE)
    debian.unpack_promtool(job)  # conda-forge's Prometheus lacks it, and Debian's lacks Kubernetes discovery.
    with golang.downloaded(job, _MODULE) as source:
        for name in _CRDS:
            shutil.copyfile(source / "example/prometheus-operator-crd" / name, job.target / name)


@contextmanager
def crds() -> Iterator[None]:
    """Install the CRDs, and then remove them with every object. The caller must be inside `./dev run`."""
    files = [ensure() / name for name in _CRDS]
    with locked("prometheus-crds", "using the Prometheus Operator's CRDs"), ExitStack() as cleanup:
        install_crds(cleanup, *files)
        yield
