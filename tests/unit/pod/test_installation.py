"""The agent chooses by the Ray that the image has, and by the pod's address."""

import json
import sys

import pytest

from rayservice.pod import protocol
from rayservice.pod.agent import dashboard, installation

V4, V6 = "10.0.0.5", "2001:db8::5"


@pytest.fixture
def pod(monkeypatch, tmp_path):
    def pod(version, files=(), **variables):
        for name, text in {"__init__.py": "", "_version.py": f"version = {version!r}", **dict(files)}.items():
            (tmp_path / "ray" / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / "ray" / name).write_text(text)
        monkeypatch.delitem(sys.modules, "ray", raising=False)
        monkeypatch.syspath_prepend(tmp_path)
        for name, value in {protocol.POD_IP_VARIABLE: V4, "RAY_AUTH_MODE": "token", **variables}.items():
            monkeypatch.setenv(name, value)
        return installation.find()

    return pod


@pytest.mark.parametrize(
    ("version", "variables", "host", "lacks_auth"),
    [
        ("2.61.0", {}, "0.0.0.0", False),
        ("2.52.0", {protocol.POD_IP_VARIABLE: V6}, "", False),
        ("2.61.0", {"RAY_AUTH_MODE": "disabled"}, "127.0.0.1", False),
        ("2.51.1", {}, "127.0.0.1", True),
        ("2.9.0", {"RAY_AUTH_MODE": "disabled"}, "127.0.0.1", False),
        ("3.0.0.dev0", {}, "127.0.0.1", True),
    ],
)
def test_the_dashboard_is_reachable_only_if_it_asks_for_a_token(pod, version, variables, host, lacks_auth):
    ray = pod(version, **variables)
    address = variables.get(protocol.POD_IP_VARIABLE, V4)
    assert ray.completed(["--head"])[:3] == ["--head", f"--node-ip-address={address}", f"--dashboard-host={host}"]
    assert (ray.refusal(), ray.report()) == (None, {"ray": version, "lacksAuth": lacks_auth})


def test_a_nightly_build_has_auth_if_it_has_the_code(pod):
    assert pod("3.0.0.dev0", {"_private/authentication/http_token_authentication.py": ""}).has_auth


def test_the_users_addresses_stay_but_all_addresses_means_both_families_on_ipv6(pod):
    given = ["--head", "--node-ip-address=10.1.1.1", "--include-log-monitor=true", "--dashboard-host=0.0.0.0"]
    assert pod("2.46.0").completed(given) == given
    assert pod("2.61.0", **{protocol.POD_IP_VARIABLE: V6}).completed(given) == [*given[:3], "--dashboard-host="]


@pytest.mark.parametrize(("version", "is_left_out"), [("2.40.0", False), ("2.46.0", True)])
def test_the_log_monitor_is_left_out_where_ray_has_the_flag(pod, version, is_left_out):
    assert ("--include-log-monitor=false" in pod(version).completed([])) == is_left_out


@pytest.mark.parametrize(
    ("version", "variables", "reason", "needed"),
    [
        ("2.8.1", {}, "REST API", "2.9"),
        ("2.51.1", {protocol.AUTH_REQUIRED_VARIABLE: "1"}, "auth.enabled is true", "2.52"),
        ("2.59.0", {"RAY_gcs_storage": "rocksdb"}, "faultTolerance.rocksdb", "2.60"),
        ("2.51.1", {protocol.POD_IP_VARIABLE: V6}, "IPv6", "2.52"),
    ],
)
def test_a_ray_that_cannot_run_the_config_is_refused(pod, version, variables, reason, needed):
    refusal = pod(version, **variables).refusal()
    assert all(part in refusal for part in (f"Ray {version} is too old", reason, f"Use Ray {needed} or later"))
    assert installation.Installation(f"{needed}.0", needed != "2.9").refusal() is None


@pytest.mark.parametrize(
    ("address", "given", "sent"),
    [
        (V4, None, None),
        (V6, None, {"host": "::"}),
        (V6, {"host": "0.0.0.0", "port": 8100}, {"host": "::", "port": 8100}),
    ],
)
def test_serve_listens_on_the_pods_address_family(monkeypatch, address, given, sent):
    monkeypatch.setenv(protocol.POD_IP_VARIABLE, address)
    monkeypatch.setattr(dashboard, "_call", lambda method, body, timeout: (200, body))
    assert json.loads(dashboard.put_config({"http_options": given})[1]) == {"http_options": sent}
