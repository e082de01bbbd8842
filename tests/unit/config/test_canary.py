import json

import pytest

from rayservice.clients.ray.prometheus import reading
from rayservice.model.errors import ConfigError
from rayservice.model.secrets import Secret
from rayservice.state.identity import identity_of
from tests.unit.config.test_kuberay import incremental
from tests.unit.raw_configs import config, load

STEP = {"weight": "10%", "for": "1m"}
QUERY = {"name": "q", "url": "http://prometheus:9090", "query": "up", "max": 1}


def analysis(**keys):
    return {"rollout": {"analysis": keys}}


@pytest.mark.parametrize(
    ("keys", "path", "words"),
    [
        ({"rollout": {"strategy": "canary"}}, "rollout.strategy", "set rollout.canary"),
        ({"rollout": {"canary": [{"weight": 10}]}}, "rollout.canary[0].weight", "with its sign, such as 5%"),
        ({"rollout": {"canary": [{"weight": "0%"}]}}, "rollout.canary[0].weight", "above 0%"),
        ({"rollout": {"canary": [{"weight": "101%"}]}}, "rollout.canary[0].weight", "at most 100%"),
        ({"rollout": {"canary": [{"for": "1m"}]}}, "rollout.canary[0].weight", "is required"),
        ({"rollout": {"canary": [STEP, STEP]}}, "rollout.canary[1].weight", "more than the step before"),
        ({"rollout": {"canary": [{**STEP, "for": "soon"}]}}, "rollout.canary[0].for", "a duration"),
        ({"rollout": {"canary": [STEP] * 101}}, "rollout.canary", "100"),
        ({"rollout": {"canary": STEP}}, "rollout.canary", "a list"),
        (analysis(latency={"percentile": 99}), "rollout.analysis.latency", "max, maxIncrease or both"),
        (analysis(latency={"percentile": 100, "max": 1}), "rollout.analysis.latency.percentile", "less than 100"),
        (analysis(queries=[{**QUERY, "max": None}]), "rollout.analysis.queries[0]", "min, max or both"),
        (analysis(queries=[{**QUERY, "query": "{{gen}}"}]), "rollout.analysis.queries[0].query", "{{generation}}"),
        (analysis(queries=[{**QUERY, "url": "http://p/api/v1/query"}]), "rollout.analysis.queries[0].url", "base URL"),
        (analysis(queries=[QUERY, QUERY]), "rollout.analysis.queries", "two queries are named q"),
        ({"traffic": {"weight": "1%"}}, "traffic", "Move it to standby.traffic"),
        ({"standby": {"traffic": {"weight": 0.1}}}, "standby.traffic.weight", "with its sign"),
        ({"standby": {"traffic": {"mirror": {"weight": "1%"}}}}, "standby.traffic.mirror.paths", "is required"),
        ({"standby": {"traffic": {"sticky": "x session"}}}, "standby.traffic.sticky", "name of an HTTP header"),
    ],
)
def test_mistakes_are_named(keys, path, words):
    with pytest.raises(ConfigError) as raised:
        load(config(**keys))
    assert f"{path}:" in str(raised.value)
    assert words in str(raised.value)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"rollout": {"canary": [STEP], "strategy": "recreate"}}, "recreate stops the old generation first"),
        ({"rollout": {"canary": [STEP], "serveUpdates": "in-place"}}, "a change in place takes no steps"),
        ({"rollout": {"canary": [STEP]}, "env": {"RAY_SERVE_ENABLE_HA_PROXY": 1}}, "HAProxy cannot split"),
        (
            {"rollout": {"canary": [{"weight": "50%"}], "strategy": "rolling"}, "workers": {"a": {"replicas": 8}}},
            "has room for 25% of the requests",
        ),
        ({"rollout": {"analysis": {"minRequests": 5}, "bake": 0}}, "no phase would run it"),
        ({"standby": {"traffic": {"sticky": "x-id"}}}, "gives the standby no request"),
    ],
)
def test_what_would_not_happen_is_warned_of(keys, words):
    assert words in "\n".join(map(str, load(config(**keys)).warnings))


def test_none_of_it_is_in_a_hash_even_with_a_secret():
    traffic = {"weight": "5.50 %", "headers": {"x-key": Secret("hunter2")}}
    plain = load(config(standby={"epoch": "b"}))
    split = load(config(rollout={"canary": [STEP], "analysis": {}}, standby={"epoch": "b", "traffic": traffic}))
    assert split.standby.spec.traffic.weight == "5.5%"
    for one, other in zip(plain.releases, split.releases, strict=True):
        assert identity_of(one, b"key", {}) == identity_of(other, b"key", {})


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"stepSizePercent": 25, "intervalSeconds": 30}, ["25%", "50%", "75%"]),
        ({"stepSizePercent": 10, "intervalSeconds": 30, "maxSurgePercent": 20}, ["10%", "20%"]),
        ({"stepSizePercent": 100, "intervalSeconds": 30}, []),
        ({"stepSizePercent": 0, "intervalSeconds": 30}, []),
    ],
)
def test_kuberays_timed_weights_become_steps_that_wait_for_no_traffic_and_can_be_turned_off(options, weights):
    service = load({"manifest": incremental(**options)})
    steps = service.spec.rollout.canary
    assert [(step.weight, step.duration, step.min_requests) for step in steps] == [(item, 30, 0) for item in weights]
    assert ("`canary: []` turns that off" in "".join(map(str, service.warnings))) == bool(weights)
    assert load({"manifest": incremental(**options), "rollout": {"canary": []}}).spec.rollout.canary == ()


def success(kind, result):
    return {"status": 200, "text": json.dumps({"status": "success", "data": {"resultType": kind, "result": result}})}


@pytest.mark.parametrize(
    ("reply", "values", "trouble", "is_invalid"),
    [
        (success("vector", [{"value": [1, "0.5"]}, {"value": [1, "+Inf"]}]), (0.5, float("inf")), "", False),
        (success("scalar", [1, "3"]), (3,), "", False),
        (success("vector", []), (), "empty", False),
        (success("vector", [{"value": [1, "NaN"]}]), (), "NaN", False),
        (success("matrix", []), (), "instant vector", True),
        ({"status": 400, "text": '{"status": "error", "error": "parse error"}'}, (), "parse error", True),
        ({"status": 503, "text": '{"status": "error", "error": "timed out"}'}, (), "timed out", False),
        ({"status": 200, "text": "<html>Sign in</html>"}, (), "not as Prometheus does", False),
        ({"status": 0, "text": "Connection refused"}, (), "refused", False),
        (None, (), "too old", False),
    ],
)
def test_what_prometheus_answers(reply, values, trouble, is_invalid):
    found = reading(reply)
    assert (found.values, trouble in found.trouble, found.is_invalid) == (values, True, is_invalid)
