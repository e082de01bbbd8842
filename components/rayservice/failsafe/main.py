"""The failsafe's process. It runs on Python 3.10, with what `ray[serve]` installs and what is bundled."""

import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import urllib3

from rayservice.clients.kube.api import Api
from rayservice.clients.kube.archive import Archive
from rayservice.clients.kube.credentials import Connection, Login
from rayservice.clients.kube.route import Route
from rayservice.clients.ray.client import RayClient
from rayservice.model.errors import RayServiceError
from rayservice.model.secrets import redact
from rayservice.model.text import printable
from rayservice.rollout.run import Run
from rayservice.rollout.takeover import Failsafe

from .scope import ScopedClient
from .settings import Settings

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_OUTAGE_TIMEOUT = 120
_REPEAT_AFTER = 10


class _Account:
    """As much of the official client's configuration as a pod's own login needs. A Ray image lacks that client."""

    verify_ssl, ssl_ca_cert, cert_file, key_file = True, str(_ACCOUNT / "ca.crt"), None, None

    @property
    def host(self) -> str:
        address = os.environ["KUBERNETES_SERVICE_HOST"]
        return f"https://{f'[{address}]' if ':' in address else address}:{os.environ['KUBERNETES_SERVICE_PORT']}"

    def auth_settings(self) -> dict[str, Any]:
        return {"token": {"value": f"Bearer {(_ACCOUNT / 'token').read_text()}"}}  # The kubelet renews it.


class _PodApi(Api):
    def log_in(self) -> None:
        self._login = Login(_Account(), "", "the token of the failsafe's ServiceAccount")
        self.route = Route(self._login, urllib3.PoolManager())
        self.server = self.route.server


class _Log:
    """The run's clock, and its progress as the container's output."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets, self._shown, self._next = list(secrets), "", 0.0

    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def show(self, text: str) -> None:
        words = "".join(character for character in text if not character.isdigit())
        if words != self._shown or self.now() >= self._next:
            self._shown, self._next = words, self.now() + _REPEAT_AFTER
            self.warn(text)

    def warn(self, text: str) -> None:
        print(printable(self.redact(text)))

    def hide(self, secrets: Iterable[str]) -> None:
        self._secrets.extend(secrets)

    def redact(self, text: str) -> str:
        return redact(text, self._secrets)


def main() -> None:
    settings = Settings.model_validate_json(Path(sys.argv[1]).with_name("settings.json").read_bytes())
    log = _Log(settings.secrets)

    def connect() -> ScopedClient:
        api = _PodApi(Connection(), _OUTAGE_TIMEOUT)
        return ScopedClient(api, settings.namespace, settings.service, settings.scope)

    def new_run() -> Run:
        cluster = connect()
        run = Run(cluster, RayClient(cluster), Archive(cluster), clock=log, progress=log)
        cluster.api.while_waiting = run.check
        return run

    try:
        cluster = connect()
        cluster.api.expect_warm_up()  # Its Role is only moments old.
        cluster.record()
        Path(settings.started_file).touch()
        log.warn("waiting for as long as the deployer renews the lease")
        Failsafe(settings.name, new_run).serve()
        cluster.delete_regardless("Deployment", settings.name)
    except RayServiceError as error:
        sys.exit(log.redact(str(error)))
    log.warn("done")
    time.sleep(_OUTAGE_TIMEOUT)  # An exit would only start it again, before Kubernetes removes its pod.
