"""Gateway API on the test cluster: its CRDs, a Gateway, and a Traefik of its own that serves it.

They are there only on request, so that the cluster starts no slower and every other test runs with no CRD.
"""

import json
import shutil
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from testbed import golang, layout
from testbed.install import DevError, Job, install, locked, say, tail
from testbed.kubectl import install_crds, kubectl, start_controller

NAMESPACE, NAME, LISTENER = "infra", "public", "web"
GATEWAY = f"{NAMESPACE}/{NAME}"
ADDRESS = layout.host_port(layout.NODE_ADDRESS, layout.GATEWAY_PORT)

_MODULE = "sigs.k8s.io/gateway-api@v1.5.1"
_API_VERSION = "gateway.networking.k8s.io/v1"
_LISTENER = {
    "name": LISTENER,
    "protocol": "HTTP",
    "port": layout.GATEWAY_PORT,  # Traefik finds the entry point by its port.
    "allowedRoutes": {"namespaces": {"from": "All"}},
}
_OBJECTS = (
    {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
    {
        "apiVersion": _API_VERSION,
        "kind": "GatewayClass",
        "metadata": {"name": "traefik"},
        "spec": {"controllerName": "traefik.io/gateway-controller"},
    },
    {
        "apiVersion": _API_VERSION,
        "kind": "Gateway",
        "metadata": {"name": NAME, "namespace": NAMESPACE},
        "spec": {"gatewayClassName": "traefik", "listeners": [_LISTENER]},
    },
)
_TRAEFIK_FLAGS = (
    "--global.checknewversion=false",
    "--global.sendanonymoususage=false",
    "--log.level=INFO",
    "--log.nocolor",
    f"--entrypoints.web.address={ADDRESS}",
    "--entrypoints.web.transport.respondingtimeouts.readtimeout=0",
    "--providers.kubernetesgateway",
)


def ensure_crds() -> Path:
    """Return the folder of the CRDs. The first call must come from outside the cluster's network."""
    return install(layout.CACHE / "gateway-api", _MODULE, "fetching Gateway API's CRDs", _fetch)


def _fetch(job: Job) -> None:
    with golang.downloaded(job, _MODULE) as source:
        for file in (source / "config/crd/standard").glob("*.yaml"):
            if "\nkind: CustomResourceDefinition\n" in file.read_text():
                shutil.copyfile(file, job.target / file.name)


@contextmanager
def serving() -> Iterator[None]:
    """Serve GATEWAY at ADDRESS, and then remove the CRDs with every route. The caller must be inside `./dev run`."""
    crds, log = ensure_crds(), layout.DAEMON_LOGS / "gateway.log"
    with locked("gateway", "serving Gateway API"), ExitStack() as cleanup:
        install_crds(cleanup, crds)
        kubectl("apply", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": _OBJECTS}))
        start_controller(cleanup, log, layout.CONDA / "bin/traefik", *_TRAEFIK_FLAGS)
        try:
            kubectl("wait", "--for=condition=Programmed", "--timeout=120s", "-n", NAMESPACE, f"gateway/{NAME}")
        except DevError as error:
            raise DevError(f"{error}\n{tail(log)}") from None
        yield


def serve_until_stopped() -> None:
    with suppress(KeyboardInterrupt), serving():
        say(f"the Gateway {GATEWAY} is at {ADDRESS} until Ctrl-C")
        signal.pause()
