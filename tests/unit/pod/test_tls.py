import os
import secrets
import ssl
import sys

import pytest

from rayservice.pod import tls

SEED, OTHER = secrets.token_hex(31), secrets.token_hex(31)


@pytest.fixture
def pod(tmp_path, monkeypatch):
    def context(side, seed, *hosts):
        paths = {name: str(tmp_path / str(side) / name) for name in tls.VARIABLES}
        for name, value in {**paths, tls.SEED_VARIABLE: seed}.items():
            monkeypatch.setenv(name, value)
        tls.install(hosts)
        made = ssl.SSLContext(side)
        made.verify_mode = ssl.CERT_REQUIRED
        made.load_verify_locations(paths["RAY_TLS_CA_CERT"])
        made.load_cert_chain(paths["RAY_TLS_SERVER_CERT"], paths["RAY_TLS_SERVER_KEY"])
        return made

    return context


def handshake(client, server, host):
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, server_side=True)
    for end in ends:
        with pytest.raises(ssl.SSLWantReadError):
            end.do_handshake()
    for end in ends:
        end.do_handshake()
    return ends[0].getpeercert()


@pytest.mark.parametrize("host", ["10.0.0.7", "fd00::7", "shop-a-head.ml.svc", "localhost", "127.0.0.1"])
def test_pods_of_one_generation_trust_each_other_for_ever(pod, host):
    server = pod(ssl.PROTOCOL_TLS_SERVER, SEED, "10.0.0.7", "fd00::7", "shop-a-head.ml.svc")
    assert handshake(pod(ssl.PROTOCOL_TLS_CLIENT, SEED), server, host)["notAfter"].endswith("9999 GMT")
    assert tls.SEED_VARIABLE not in os.environ


@pytest.mark.parametrize(("seed", "host"), [(OTHER, "10.0.0.7"), (SEED, "10.0.0.8")], ids=["generation", "address"])
def test_another_is_refused(pod, seed, host):
    server = pod(ssl.PROTOCOL_TLS_SERVER, SEED, "10.0.0.7")
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(pod(ssl.PROTOCOL_TLS_CLIENT, seed), server, host)


def test_an_image_without_the_library_is_told_so_only_with_tls(pod, monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography", None)
    tls.install(["10.0.0.7"])
    with pytest.raises(SystemExit, match="tls needs the Python package `cryptography`"):
        pod(ssl.PROTOCOL_TLS_SERVER, SEED)
