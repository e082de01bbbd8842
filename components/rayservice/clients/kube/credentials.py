"""Logging in to the cluster that Pulumi's Kubernetes provider uses, by the rules that it and kubectl go by."""

import base64
import json
import os
import re
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field

from rayservice.model.fields import Document, Model
from rayservice.state.errors import ClusterError, NoCredentials

from .exec_plugin import run_plugin

_LONGEST_PATH = 200
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_TOKEN_KEYS = ("token", "tokenFile")
_CERTIFICATE_KEYS = ("client-certificate", "client-certificate-data")
_RENEWED_EARLY = 10

# The official client copies inline certificates to shared files, and hands one out before it has been written.
_loading = threading.Lock()


class Connection(Model):
    """The provider's settings of the same names. With none, the environment decides, as for kubectl."""

    kubeconfig: str | None = Field(None, repr=False)
    """A path, or the file's content."""
    context: str | None = None
    cluster: str | None = None


@dataclass(frozen=True)
class Login:
    configuration: Any = field(repr=False)
    """The official client's."""
    namespace: str
    source: str
    """Where the credentials come from, for a message."""
    proxy_url: str | None = field(default=None, repr=False)
    expires: float | None = None
    impersonation: tuple[tuple[str, str], ...] = ()

    @property
    def is_due(self) -> bool:
        return self.expires is not None and time.time() >= self.expires - _RENEWED_EARLY

    def headers(self) -> list[tuple[str, str]]:
        return [*([("Authorization", token)] if (token := self._authorization()) else []), *self.impersonation]

    def why_refused(self) -> str:
        """The API server does not say, but a token may."""
        with suppress(ValueError, LookupError, TypeError, OverflowError):
            expired = json.loads(base64.urlsafe_b64decode(self._authorization().split(".")[1] + "=="))["exp"]
            if expired < time.time():
                return f"{self.source} expired at {datetime.fromtimestamp(expired, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
        if self._authorization() or self.configuration.cert_file:
            return f"{self.source} has expired, has been revoked, or is for another cluster"
        return "the context's user is missing, or has no token, client certificate or exec plugin"

    def _authorization(self) -> str:
        value = next((item["value"] for item in self.configuration.auth_settings().values()), None) or ""
        if not value.strip().isprintable() or not value.isascii():  # An HTTP client's error would quote it.
            raise ClusterError(f"The credentials cannot be used: {self.source} is not one line of ASCII text.")
        return value.strip()


def log_in(connection: Connection) -> Login:
    from kubernetes.config import ConfigException

    try:
        document, path = _kubeconfig(connection.kubeconfig)
        if document is not None:
            return _from_kubeconfig(document, connection)
        if "KUBERNETES_SERVICE_HOST" not in os.environ or connection.kubeconfig:
            where = "the provider's path" if len(path) > _LONGEST_PATH else path  # Else it may be a credential.
            raise NoCredentials(f"There is no kubeconfig at {where}. Set KUBECONFIG, or the provider's kubeconfig.")
        return _from_pod()
    except ConfigException as error:
        without_entries = re.sub(r"(?s)/\{.*\}", "", str(error))  # It names an entry by its whole content.
        raise ClusterError(f"The kubeconfig cannot be used: {without_entries}") from None
    except (yaml.YAMLError, OSError, TypeError, AttributeError, ValueError, KeyError) as error:
        raise ClusterError(f"The kubeconfig cannot be read ({type(error).__name__}). Try it with kubectl.") from None


def _kubeconfig(given: str | None) -> tuple[Any, str]:
    from kubernetes.config.kube_config import ConfigNode, KubeConfigMerger

    if given and ("\n" in given or given.lstrip().startswith("{")):
        return ConfigNode("kubeconfig", yaml.safe_load(given)), ""
    paths = given or os.environ.get("KUBECONFIG") or "~/.kube/config"
    merger = KubeConfigMerger(paths)
    # The official client takes the last file's current context; kubectl and Pulumi's provider take the first's.
    if current := next(filter(None, (file.get("current-context") for file in merger.config_files.values())), None):
        merger.config.value["current-context"] = current
    return merger.config, paths


def _from_pod() -> Login:
    from kubernetes import client, config

    configuration = client.Configuration()
    try:
        config.load_incluster_config(configuration)
    except config.ConfigException as error:
        advice = "Set automountServiceAccountToken on this pod, or KUBECONFIG."
        raise ClusterError(f"There is no kubeconfig, and the pod's own login fails: {error} {advice}") from None
    namespace = os.environ.get("POD_NAMESPACE") or _POD_NAMESPACE.read_text().strip()
    return Login(configuration, namespace, "the token of this pod's ServiceAccount")


def _from_kubeconfig(document: Any, connection: Connection) -> Login:
    from kubernetes import client, config

    context = _context(document, connection.context)
    if connection.cluster:
        context.value["cluster"] = connection.cluster
    cluster = document["clusters"].get_with_name(context["cluster"])["cluster"].value
    name = context.safe_get("user")
    entry = document["users"].get_with_name(name, safe=True) if document.safe_get("users") else None
    user: Document = entry["user"].value if entry else {}
    has_token, has_certificate = (any(map(user.get, keys)) for keys in (_TOKEN_KEYS, _CERTIFICATE_KEYS))
    source, expires = f"the {'client certificate' if has_certificate and not has_token else 'token'} of {name}", None
    if (plugin := user.pop("exec", None)) and not (has_token or has_certificate):
        credential = run_plugin(plugin, cluster, os.path.dirname(entry.path or "") if entry else "")
        pair = {"client-certificate-data": credential.certificate, "client-key-data": credential.key}
        user |= {key: base64.b64encode(text.encode()).decode() for key, text in pair.items() if text}
        user |= {"token": credential.token} if credential.token else {}
        source, expires = f"the login from `{plugin['command']}`", credential.expires
    configuration = client.Configuration()
    loader = config.kube_config.KubeConfigLoader(document, connection.context, config_base_path=None)
    with _loading:
        loader.load_and_set(configuration)
    _require_key_pair(configuration, source)
    namespace = context.safe_get("namespace") or "default"
    return Login(configuration, namespace, source, cluster.get("proxy-url"), expires, _impersonation(user))


def _context(document: Any, given: str | None) -> Any:
    name = given or document.safe_get("current-context")
    known = [item["name"] for item in document.safe_get("contexts") or ()]
    if name not in known:
        missing = f"no context {name}" if name else "no current context"
        raise ClusterError(f"The kubeconfig has {missing}. Its contexts are: {', '.join(known) or 'none'}.")
    return document["contexts"].get_with_name(name)["context"]


def _require_key_pair(configuration: Any, source: str) -> None:
    """Later, this would look like an outage."""
    if configuration.cert_file:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_cert_chain(configuration.cert_file, configuration.key_file, password=b"")
        except ssl.SSLError:
            raise ClusterError(
                f"The kubeconfig cannot be used: {source} is not PEM, or its key does not fit."
            ) from None


def _impersonation(user: Document) -> tuple[tuple[str, str], ...]:
    groups = (("Impersonate-Group", group) for group in user.get("as-groups") or ())
    headers = (("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid")), *groups)
    return tuple((name, str(value)) for name, value in headers if value)
