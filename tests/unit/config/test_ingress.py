"""What an Ingress's keys become: its object, the service's URL, and the policy's verdict."""

import pytest

from rayservice.component.policy_inputs import policy_inputs
from rayservice.manifests.metadata import Placement
from rayservice.manifests.routing import url_of
from rayservice.manifests.shared import shared_objects
from rayservice.policies import RULES
from tests.unit.raw_configs import config, errors, load, warnings

A, B = "a.example.com", "b.example.com"
ALB = "alb.ingress.kubernetes.io"


def place(**keys):
    return Placement(load(config(**keys)), "ml", "owner")


def routes(spec):
    return [(rule.get("host"), path["path"]) for rule in spec["rules"] for path in rule["http"]["paths"]]


@pytest.mark.parametrize("role", ["ingress", "dashboard"])
def test_every_host_has_every_path_and_the_certificate(role):
    given = {"hosts": [A, B, A], "paths": ["/x", "/y"], "tlsSecret": "tls", "className": "edge"}
    spec = shared_objects(place(ingress=given, dashboard={"ingress": given}))[role]["spec"]
    assert routes(spec) == [(A, "/x"), (A, "/y"), (B, "/x"), (B, "/y")]
    assert (spec["tls"], spec["ingressClassName"]) == ([{"secretName": "tls", "hosts": [A, B]}], "edge")


def test_spec_adds_keys_and_replaces_lists():
    more = {"tls": [{"secretName": "own"}], "defaultBackend": {"service": {"name": "sorry", "port": {"number": 80}}}}
    spec = shared_objects(place(ingress={"tlsSecret": "tls", "spec": more}))["ingress"]["spec"]
    assert routes(spec) == [(None, "/")]
    assert spec == {"rules": spec["rules"], **more}


@pytest.mark.parametrize(
    ("ingress", "url", "violation"),
    [
        ({"hosts": ["*.example.com", A, B]}, f"http://{A}", "ingress has no certificate"),
        ({"hosts": [A, B], "tlsSecret": "tls"}, f"https://{A}", None),
        ({"host": A, "annotations": {"networking.gke.io/managed-certificates": "a"}}, f"https://{A}", None),
        ({"host": A, "annotations": {f"{ALB}/certificate-arn": "arn"}}, f"https://{A}", None),
        ({"host": A, "annotations": {f"{ALB}/listen-ports": '[{"HTTPS": 443}]'}}, f"https://{A}", None),
        ({"hosts": [A, B], "spec": {"tls": [{"hosts": ["*.example.com"]}]}}, f"https://{A}", None),
        (
            {"hosts": [A, B], "spec": {"tls": [{"hosts": [B]}]}},
            f"http://{A}",
            "ingress has no certificate for 1 of its hosts",
        ),
        ({"host": A, "tlsSecret": "tls", "spec": {"tls": []}}, f"http://{A}", "ingress has no certificate"),
        ({"tlsSecret": "tls", "spec": {"rules": [{"host": B}]}}, f"https://{B}", None),
        ({"tlsSecret": "tls"}, "http://shop-serve-svc.ml.svc.cluster.local:8000", None),
    ],
)
def test_the_url_and_the_policy_agree_on_tls(ingress, url, violation):
    placed = place(ingress=ingress)
    rule = next(rule for rule in RULES if rule.name == "ingress-tls")
    assert url_of(placed) == url
    assert rule.violations(policy_inputs(placed.service), {}) == ([violation] if violation else [])


@pytest.mark.parametrize(
    ("ingress", "start"),
    [
        ({"host": A, "hosts": [B]}, "ingress.host: hosts is set too"),
        ({"path": "/", "paths": ["/x"]}, "ingress.path: paths is set too"),
        ({"paths": ["/x", "/a/../b"]}, 'ingress.paths[1]: got "/a/../b": Kubernetes refuses'),
        ({"className": "a", "annotations": {"kubernetes.io/ingress.class": "b"}}, "ingress.className: the annotation"),
    ],
)
def test_it_is_refused(ingress, start):
    first, second = errors(config(ingress=ingress, dashboard={"ingress": ingress}))
    assert first.startswith(start)
    assert second == f"dashboard.{first}"


@pytest.mark.parametrize(
    ("ingress", "start"),
    [
        ({"path": "/*"}, 'ingress.path: got "/*"'),
        ({"hosts": [A], "spec": {"rules": []}}, "ingress.hosts: has no effect"),
    ],
)
def test_it_gets_a_warning(ingress, start):
    (warning,) = warnings(config(ingress=ingress))
    assert warning.startswith(start)
