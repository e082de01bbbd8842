"""What the image's Ray can do, and how it is started on this pod. A config need not tell Ray's version."""

from __future__ import annotations

import os
import runpy
import subprocess
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from .. import protocol, versions
from ..versions import format_version, parse_version

_NIGHTLY = (3, 0)


class Installation(NamedTuple):
    version: str
    can_authenticate: bool

    @property
    def has_auth(self) -> bool:
        return self.can_authenticate and os.environ.get("RAY_AUTH_MODE", "disabled") != "disabled"

    def refusal(self) -> str | None:
        """Returns why this Ray cannot run this pod's config, if it cannot."""
        version = parse_version(self.version)
        if version < versions.OLDEST_SUPPORTED:
            return self._too_old(versions.WHY_NO_OLDER, versions.OLDEST_SUPPORTED)
        if protocol.AUTH_REQUIRED_VARIABLE in os.environ and not self.can_authenticate:
            return self._too_old("auth.enabled is true, and it has no token auth", versions.TOKEN_AUTH)
        if os.environ.get("RAY_gcs_storage") == "rocksdb" and version < versions.ROCKSDB:  # noqa: SIM112
            return self._too_old("it cannot store its state in faultTolerance.rocksdb", versions.ROCKSDB)
        if is_on_ipv6() and version < versions.IPV6:
            return self._too_old("the pod's address is IPv6, on which its Serve cannot listen", versions.IPV6)
        return None

    def completed(self, flags: list[str]) -> list[str]:
        """Returns the flags of `ray start`, with those that depend on the pod's address or on Ray's version."""
        # Ray would take the address of its route to the internet, which on EKS with IPv6 is a link-local IPv4 one.
        defaults = {"--node-ip-address": os.environ[protocol.POD_IP_VARIABLE]}
        if "--head" in flags:
            # With no token, anyone who reaches the dashboard can run code. A port-forward reaches loopback too.
            defaults["--dashboard-host"] = "0.0.0.0" if self.has_auth else "127.0.0.1"
        if parse_version(self.version) >= versions.OPTIONAL_LOG_MONITOR:
            # It only copies workers' output to drivers, and Serve has none that prints. The agent ships the logs.
            defaults["--include-log-monitor"] = "false"
        given = {flag.partition("=")[0] for flag in flags}
        flags = [*flags, *(f"{flag}={value}" for flag, value in defaults.items() if flag not in given)]
        # No host means both families. With `::` the dashboard would refuse a port-forward, which comes over IPv4
        # wherever the node's /etc/hosts does not give `localhost` the address ::1.
        everywhere = "--dashboard-host=" if is_on_ipv6() else "--dashboard-host=0.0.0.0"
        return [everywhere if flag == "--dashboard-host=0.0.0.0" else flag for flag in flags]

    def report(self) -> dict[str, Any]:
        lacks_auth = os.environ.get("RAY_AUTH_MODE") == "token" and not self.can_authenticate
        return {"ray": self.version, "lacksAuth": lacks_auth}

    def _too_old(self, reason: str, needed: versions.Version) -> str:
        return f"this image's Ray {self.version} is too old: {reason}. Use Ray {format_version(needed)} or later"


def find() -> Installation:
    """Reads the package without importing it, which takes a second. Asks the `ray` command if that shows nothing."""
    spec = find_spec("ray")
    folder = Path(spec.origin).parent if spec and spec.origin else None
    if folder and (folder / "_version.py").exists():
        version = runpy.run_path(str(folder / "_version.py"))["version"]
    else:
        version = subprocess.check_output(["ray", "--version"], text=True).split()[-1]
    if parse_version(version) == _NIGHTLY and folder:  # Every nightly build has this number.
        return Installation(version, (folder / "_private/authentication/http_token_authentication.py").exists())
    return Installation(version, parse_version(version) >= versions.TOKEN_AUTH)


def is_on_ipv6() -> bool:
    return ":" in os.environ.get(protocol.POD_IP_VARIABLE, "")


def all_addresses() -> str:
    """Returns the address on which a server takes connections to the pod's own."""
    return "::" if is_on_ipv6() else "0.0.0.0"


def flag_value(flags: list[str], name: str) -> str | None:
    """Returns the value of one of `ray start`'s flags."""
    return next((flag.partition("=")[2] for flag in flags if flag.startswith(f"--{name}=")), None)
