"""Certificates between Ray's nodes. Each pod signs its own as it starts, since only then is its address known.

The generation's Secret holds a random seed, from which every pod derives the same key for the generation's authority.
Ray reads certificates once, so none expires: they end with the generation, whose successor has another seed.
"""

from __future__ import annotations

import ipaddress
import os
import sys
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

from . import protocol
from .files import replace

SEED_KEY = "tls_seed"
"""In the generation's Secret: 31 random bytes in hex, which is always less than the curve's order."""
SEED_VARIABLE = "RAYSERVICE_TLS_SEED"
VARIABLES = {
    "RAY_USE_TLS": "1",
    "RAY_TLS_CA_CERT": f"{protocol.RUN_FOLDER}/tls/ca.crt",
    "RAY_TLS_SERVER_CERT": f"{protocol.RUN_FOLDER}/tls/tls.crt",
    "RAY_TLS_SERVER_KEY": f"{protocol.RUN_FOLDER}/tls/tls.key",
}

# The first allows for any skew between clocks, and the second is RFC 5280's "no expiry".
_NOT_BEFORE, _NOT_AFTER = datetime(2000, 1, 1), datetime(9999, 12, 31, 23, 59, 59)
_NO_LIBRARY = "rayservice: tls needs the Python package `cryptography`, as Ray's own images have it. Add it to this one"


def install(hosts: Iterable[str]) -> None:
    """Writes the files that Ray's variables name, if the pod has a seed. Ray's processes do not inherit the seed."""
    if (seed := os.environ.pop(SEED_VARIABLE, None)) is None:
        return
    try:
        issued = issue(seed, hosts)
    except ImportError:
        sys.exit(_NO_LIBRARY)
    for variable, text in zip(("RAY_TLS_CA_CERT", "RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY"), issued):
        path = Path(os.environ[variable])
        path.parent.mkdir(mode=0o700, exist_ok=True)
        replace(path, text)


def issue(seed: str, hosts: Iterable[str]) -> tuple[str, str, str]:
    """Returns, as PEM, the authority's certificate, and a certificate and a key for these names or addresses."""
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.x509.oid import ExtendedKeyUsageOID

    authority_key, key = ec.derive_private_key(int(seed, 16), ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    names = [_general_name(host) for host in dict.fromkeys(("localhost", "127.0.0.1", "::1", *hosts))]
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    authority = _signed(authority_key, authority_key)
    certificate = _signed(key, authority_key, x509.SubjectAlternativeName(names), x509.ExtendedKeyUsage(uses))
    plain = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return authority, certificate, plain.decode()


def _signed(key: Any, authority_key: Any, *extensions: Any) -> str:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization

    def name_of(owner: Any) -> x509.Name:
        text = "pulumi-rayservice authority" if owner is authority_key else "Ray node"
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

    serial = x509.random_serial_number()
    builder = x509.CertificateBuilder(
        name_of(authority_key), name_of(key), key.public_key(), serial, _NOT_BEFORE, _NOT_AFTER
    ).add_extension(x509.BasicConstraints(ca=key is authority_key, path_length=None), critical=True)
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(authority_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def _general_name(host: str) -> Any:
    from cryptography import x509

    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
