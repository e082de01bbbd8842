"""The PodGroup CRDs of Volcano and of the coscheduling plugin. Neither scheduler runs."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from testbed import golang, layout
from testbed.install import Job, install, locked
from testbed.kubectl import install_crds

_CRDS = {
    "volcano.sh/volcano@v1.14.1": "config/crd/volcano/bases/scheduling.volcano.sh_podgroups.yaml",
    "sigs.k8s.io/scheduler-plugins@v0.35.4-devel": "config/crd/bases/scheduling.x-k8s.io_podgroups.yaml",
}


def ensure() -> Path:
    """Return the folder of the CRDs. The first call must come from outside the cluster's network."""
    return install(layout.CACHE / "pod-groups", _CRDS, "fetching the schedulers' PodGroup CRDs", _fetch)


def _fetch(job: Job) -> None:
    for module, path in _CRDS.items():
        with golang.downloaded(job, module) as source:
            shutil.copyfile(source / path, job.target / Path(path).name)


@contextmanager
def crds() -> Iterator[None]:
    """Install the CRDs, and then remove them with every object. The caller must be inside `./dev run`."""
    folder = ensure()
    with locked("pod-group-crds", "using the PodGroup CRDs"), ExitStack() as cleanup:
        install_crds(cleanup, folder)
        yield
