"""What `route` becomes: its HTTPRoute, the service's URL and defaults, and the policy's verdict."""

import pytest

from rayservice.component.policy_inputs import policy_inputs
from rayservice.manifests.routing import url_of
from rayservice.manifests.shared import shared_objects
from rayservice.model.secrets import Secret
from rayservice.policies import RULES
from tests.unit.config.test_ingress import A, B, place
from tests.unit.raw_configs import config, errors, identity, load, warnings

ROUTE = {"gateway": "infra/public", "hosts": [A]}
PARENT = {"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": "public"}


def rendered(route, **keys):
    return shared_objects(place(route=route, **keys))["route"]


def test_it_leads_every_host_and_path_to_the_serve_service():
    given = {**ROUTE, "listener": "https", "hosts": [A, B, A], "paths": ["/x", "/y"], "labels": {"a": "b"}}
    route = rendered(given, service={"name": "door", "port": 80})
    assert (route["apiVersion"], route["kind"]) == ("gateway.networking.k8s.io/v1", "HTTPRoute")
    assert (route["metadata"]["name"], route["metadata"]["labels"]["a"]) == ("shop", "b")
    assert route["spec"] == {
        "parentRefs": [{**PARENT, "namespace": "infra", "sectionName": "https"}],
        "hostnames": [A, B],
        "rules": [
            {
                "matches": [{"path": {"type": "PathPrefix", "value": path}} for path in ("/x", "/y")],
                "backendRefs": [{"group": "", "kind": "Service", "name": "door", "port": 80, "weight": 1}],
                "timeouts": {"request": "600s"},
            }
        ],
    }


def test_a_gateways_name_is_enough():
    spec = rendered({"gateway": "public"})["spec"]
    assert (spec["parentRefs"], "hostnames" in spec) == ([PARENT], False)
    assert spec["rules"][0]["matches"] == [{"path": {"type": "PathPrefix", "value": "/"}}]


@pytest.mark.parametrize(
    ("timeout", "drain", "expected"),
    [
        (None, "5s", "600s"),
        (None, "1h", "3600s"),
        ("1.5s", 1, "1500ms"),
        ("30h", 1, "30h"),
        (0, "10m", "0s"),
        ("gateway", "10m", None),
    ],
)
def test_a_request_may_last_as_long_as_the_drain_waits(timeout, drain, expected):
    (rule,) = rendered({**ROUTE, "timeout": timeout}, rollout={"drainTimeout": drain})["spec"]["rules"]
    assert rule.get("timeouts") == (expected and {"request": expected})


def test_it_has_the_ingresss_defaults_and_makes_no_generation():
    routed, behind_ingress = load(config(route={**ROUTE, "hosts": [Secret(A)]})), load(config(ingress={}))
    assert (routed.overlap, routed.min_drain) == (behind_ingress.overlap, behind_ingress.min_drain) == (60, 30)
    assert identity(routed) == identity(load(config()))


@pytest.mark.parametrize("inherit", [True, False])
def test_a_standby_has_its_services_route(inherit):
    service = load(config(route=ROUTE, standby=config(inherit=inherit, route={"gateway": "other"})))
    assert service.standby.spec.route == service.spec.route


@pytest.mark.parametrize(
    ("route", "url", "violation"),
    [
        ({"hosts": ["*.example.com", B]}, f"http://{B}", "route does not say that its listener has a certificate"),
        ({"https": True}, f"https://{A}", "route names no listener, so it also attaches to those without TLS"),
        ({"https": True, "listener": "secure"}, f"https://{A}", None),
        ({"https": True, "listener": "secure", "hosts": []}, "http://shop-serve-svc.ml.svc.cluster.local:8000", None),
    ],
)
def test_the_url_and_the_policy(route, url, violation):
    placed = place(route={**ROUTE, **route})
    rule = next(rule for rule in RULES if rule.name == "ingress-tls")
    assert url_of(placed) == url
    assert rule.violations(policy_inputs(placed.service), {}) == ([violation] if violation else [])


def test_beside_an_ingress_the_url_stays():
    placed = place(route=ROUTE, ingress={"host": B})
    assert url_of(placed) == f"http://{B}"
    assert {"ingress", "route"} <= shared_objects(placed).keys()


@pytest.mark.parametrize(
    ("route", "start"),
    [
        ({"gateway": None}, "route.gateway: is required"),
        ({"gateway": "infra/public/https"}, 'route.gateway: got "infra/public/https": expected a Gateway as NAME or'),
        ({"gateway": "/public"}, 'route.gateway: got "/public": expected a Gateway'),
        ({"gateway": Secret("infra/public")}, "route.gateway: a secret cannot be a name"),
        ({"host": B}, "route.host: hosts is set too"),
        ({"hosts": [A, "10.0.0.1"]}, 'route.hosts[1]: got "10.0.0.1": an HTTPRoute takes no IP address'),
        ({"hosts": [f"h{number}.example.com" for number in range(17)]}, "route.hosts: an HTTPRoute takes at most 16"),
        ({"paths": [f"/{number}" for number in range(65)]}, "route.paths: an HTTPRoute takes at most 64"),
        ({"path": "/" + "a" * 1024}, 'route.path: got "/aaa'),
        ({"path": "/a/../b"}, 'route.path: got "/a/../b": Kubernetes refuses'),
        ({"paths": ["/a?b=1"]}, 'route.paths[0]: got "/a?b=1": expected a path with no query'),
        ({"path": "/100%"}, 'route.path: got "/100%": expected a path'),
        ({"timeout": "never"}, 'route.timeout: got "never": expected a duration such as 10m, 0s for no limit'),
        ({"labels": {"ray.io/cluster": "a"}}, 'route.labels["ray.io/cluster"]: updates find'),
        ({"tlsSecret": "tls"}, "route.tlsSecret: unknown key"),
    ],
)
def test_it_is_refused(route, start):
    (error,) = errors(config(route={**ROUTE, **route}))
    assert error.startswith(start)


@pytest.mark.parametrize(
    ("route", "start"),
    [
        ({"path": "/*"}, 'route.path: got "/*": this is a prefix'),
        ({"timeout": "1m"}, "route.timeout: the Gateway ends a request after 60s, and the drain waits 600s"),
    ],
)
def test_it_gets_a_warning(route, start):
    (warning,) = warnings(config(route={**ROUTE, **route}))
    assert warning.startswith(start)
