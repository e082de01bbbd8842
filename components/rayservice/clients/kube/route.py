"""The way to the API server, for calls and port-forwards alike: its TLS settings, and any proxy in between."""

import re
import ssl
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote
from urllib.request import getproxies_environment

import urllib3
from urllib3.util import Url, create_urllib3_context, parse_url

from rayservice.state.errors import ClusterError

from .credentials import Login

_LOOPBACK = re.compile(r"localhost|127(\.[0-9]+){3}|\[::1\]")
_REFUSED_BY_PROXY = re.compile(r"Tunnel connection failed: (40[137])|SOCKS5 authentication (?:failed|methods)")


class Route:
    """With `pool`, it needs no official client, and goes through no proxy."""

    def __init__(self, login: Login, pool: urllib3.PoolManager | None = None) -> None:
        configuration = login.configuration
        self.server: str = configuration.host
        proxy = None if pool else _proxy(self.server, login.proxy_url)
        configuration.proxy = proxy and proxy.url
        if login.proxy_url:
            configuration.no_proxy = ""
        if proxy and proxy.auth and proxy.scheme != "socks5h":
            configuration.proxy = proxy._replace(auth=None).url
            configuration.proxy_headers = urllib3.make_headers(proxy_basic_auth=unquote(proxy.auth))
        if proxy and proxy.scheme == "https":
            configuration.proxy_ssl_context = _tls(configuration)
        self.pool = pool or _official_pool(configuration)
        if parse_url(self.server).scheme == "https":
            # With its files still named, each connection would replace the certificate in the context that all share.
            self.pool.connection_pool_kw |= {"cert_file": None, "key_file": None, "ssl_context": _tls(configuration)}
        is_proxied = proxy and type(self.pool) is not urllib3.PoolManager
        self.name = f"{self.server} (through the proxy {proxy.netloc})" if proxy and is_proxied else self.server

    def connect(self, timeout: float) -> Any:
        """A socket of the caller's own, past the TLS handshake. urllib3 has no public call for that."""
        connection: Any = self.pool.connection_from_url(self.server)._new_conn()
        connection.timeout = timeout
        if isinstance(self.pool, urllib3.ProxyManager) and self.pool.proxy:
            server = parse_url(self.server)
            port = server.port or (443 if server.scheme == "https" else 80)
            connection.set_tunnel(server.host, port, self.pool.proxy_headers, self.pool.proxy.scheme)
        try:
            connection.connect()
        except BaseException:
            connection.close()
            raise
        return connection.sock

    def explain(self, error: Exception) -> str:
        """What went wrong on the way. Raises if waiting cannot cure it."""
        trouble = str(error.__cause__ or error)
        if "CERTIFICATE_VERIFY_FAILED" in trouble:
            raise ClusterError(f"The certificate of {self.name} is not trusted: {trouble}") from None
        if _REFUSED_BY_PROXY.search(trouble):
            advice = "Check the proxy's rules, and the user and password in its URL."
            raise ClusterError(f"The proxy refuses the way to {self.name}: {trouble}. {advice}") from None
        return trouble


def _official_pool(configuration: Any) -> urllib3.PoolManager:
    from kubernetes.client.rest import RESTClientObject

    pool: urllib3.PoolManager = RESTClientObject(configuration).pool_manager
    return pool


def _tls(configuration: Any) -> ssl.SSLContext:
    """Verifies as kubectl does. Python 3.13 also demands key identifiers, which some EKS and GKE authorities lack."""
    context = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if configuration.verify_ssl else ssl.CERT_NONE)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        if configuration.ssl_ca_cert:
            context.load_verify_locations(configuration.ssl_ca_cert)
        else:
            context.load_default_certs()
    except OSError:
        raise ClusterError("The kubeconfig cannot be used: its certificate authority is not PEM.") from None
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    return context


def _proxy(server: str, given: str | None) -> Url | None:
    """As for kubectl, `proxy-url` always counts, and the environment's proxy is never for this machine."""
    try:
        target = parse_url(server)
        inherited = None if _LOOPBACK.fullmatch(target.host or "") else getproxies_environment().get(str(target.scheme))
        if not (url := given or inherited):
            return None
        proxy = parse_url(url if "://" in url else f"http://{url}")
    except ValueError:
        raise ClusterError("The kubeconfig's server, or its proxy, is not a URL. Try it with kubectl.") from None
    if proxy.scheme in ("http", "https") and proxy.host:
        return proxy
    if proxy.scheme not in ("socks5", "socks5h") or not proxy.host:
        raise ClusterError("The kubeconfig's proxy is not an http://, https:// or socks5:// URL.")
    if find_spec("socks") is None:
        raise ClusterError("The kubeconfig has a SOCKS proxy, which needs another package: pip install PySocks")
    return proxy._replace(scheme="socks5h")  # kubectl too leaves the server's name for the proxy to look up.
