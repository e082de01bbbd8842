"""Running a kubeconfig's exec plugin. The official client would wait for one for ever, and only log that it failed."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise

from rayservice.model.fields import Document
from rayservice.model.secrets import redact
from rayservice.state.errors import ClusterError

_TIMEOUT = 60
_QUOTED = 600
_CLUSTER_KEYS = ("server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data", "proxy-url")
_EXTENSION = "client.authentication.k8s.io/exec"
_SECRET_NAME = re.compile(r"(?i)(?:secret|password|token|key)$")


@dataclass(frozen=True)
class Credential:
    token: str | None = field(repr=False)
    certificate: str | None
    key: str | None = field(repr=False)
    expires: float | None


def run_plugin(plugin: Document, cluster: Document, folder: str) -> Credential:
    """`folder` is the kubeconfig's, where a command with a relative path starts."""
    name = str(plugin["command"])
    command = [os.path.join(folder, name) if os.sep in name else name, *map(str, plugin.get("args") or ())]
    interactive = plugin.get("interactiveMode") != "Never" and _is_at_a_terminal()
    variables = {item["name"]: str(item["value"]) for item in plugin.get("env") or ()}
    request = _request(plugin, cluster, interactive)
    failed = f"The kubeconfig's exec plugin `{name}`"
    try:
        done = subprocess.run(
            command,
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if interactive else subprocess.PIPE,
            timeout=None if interactive else _TIMEOUT,
        )
    except FileNotFoundError:
        raise ClusterError(f"{failed} is not installed. {plugin.get('installHint') or 'Put it on PATH.'}") from None
    except OSError as error:
        raise ClusterError(f"{failed} cannot be run: {error.strerror}.") from None
    except subprocess.TimeoutExpired as error:
        said = _said(error.stderr, command, variables)
        raise ClusterError(f"{failed} gave no answer in {_TIMEOUT}s. Does it wait for a login?{said}") from None
    if done.returncode:
        raise ClusterError(f"{failed} failed with exit code {done.returncode}.{_said(done.stderr, command, variables)}")
    try:
        return _credential(json.loads(done.stdout)["status"])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ClusterError(f"{failed} printed no ExecCredential with a token or a certificate.") from None


def _is_at_a_terminal() -> bool:
    return os.isatty(0) and sys.stderr.isatty()


def _request(plugin: Document, cluster: Document, interactive: bool) -> Document:
    spec: Document = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        extensions = {item["name"]: item["extension"] for item in cluster.get("extensions") or ()}
        spec["cluster"] = {key: cluster[key] for key in _CLUSTER_KEYS if key in cluster}
        spec["cluster"]["config"] = extensions.get(_EXTENSION)
    return {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}


def _credential(status: Document) -> Credential:
    token, certificate, key = (status.get(name) for name in ("token", "clientCertificateData", "clientKeyData"))
    if not (token or (certificate and key)):
        raise ValueError
    expires = status.get("expirationTimestamp")
    return Credential(token, certificate, key, datetime.fromisoformat(expires).timestamp() if expires else None)


def _said(stderr: bytes | None, command: list[str], variables: dict[str, str]) -> str:
    text = redact((stderr or b"").decode(errors="replace"), _secrets(command, variables)).strip()[-_QUOTED:]
    return f" It said: {text}" if text else ""


def _secrets(command: list[str], variables: dict[str, str]) -> Iterator[str]:
    """A plugin that is called wrongly may repeat what it was given."""
    flags = [*(argument.partition("=")[::2] for argument in command), *pairwise(command)]
    named = [*variables.items(), *((name, value) for name, value in flags if name.startswith("-"))]
    return (value for name, value in named if _SECRET_NAME.search(name))
