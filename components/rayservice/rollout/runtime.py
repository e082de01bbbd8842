"""What a generation's pods need to know to heal and drain with no deployer there. It is kept in their Secret."""

import json

from rayservice.clients.kube.client import KubeClient
from rayservice.model.fields import Document
from rayservice.pod import protocol
from rayservice.state.plan import Settings
from rayservice.state.record import Stored

from .run import Run


class Runtime(Stored):
    version: int = 0
    serve: Document | None = None
    """The last Serve config that passed the gate."""
    min_drain: float = 2
    drain_timeout: float = 600


def read_runtime(cluster: KubeClient, generation: str) -> Runtime:
    return Runtime.model_validate_json(cluster.secret(generation, protocol.RUNTIME) or "{}")


def write_runtime(run: Run, generation: str, settings: Settings, serve: Document | None = None) -> None:
    """Without `serve`, the last good config stays."""
    before = read_runtime(run.cluster, generation)
    after = before.but(serve=serve or before.serve, min_drain=settings.min_drain, drain_timeout=settings.drain_timeout)
    if after != before:
        document = after.but(version=before.version + 1).model_dump(mode="json", by_alias=True)
        run.cluster.write_secret(generation, protocol.RUNTIME, json.dumps(document).encode())
        run.ray.tell(run.pods(generation), protocol.CONFIGURE, document)
