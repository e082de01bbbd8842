import base64
import json

from rayservice.manifests.network import network_policy
from rayservice.manifests.shared import shared_objects
from rayservice.model.secrets import Secret
from rayservice.pod import protocol
from tests.unit.manifests.test_generation import GENERATION, objects, place, pod
from tests.unit.raw_configs import config, errors, identity, ray, warnings

EVERYTHING = {"podMonitor": True, "alerts": True, "grafana": True, "labels": {"release": "kps"}}


def test_turning_it_on_changes_no_pod_and_only_then_is_the_port_opened():
    off, on = place(), place(monitoring=EVERYTHING)
    assert identity(off.service) == identity(on.service)
    assert pod() == pod(monitoring=EVERYTHING)
    policies = [json.dumps(network_policy(item, GENERATION)) for item in (off, on)]
    assert [str(protocol.METRICS_PORT) in policy for policy in policies] == [False, True]


def test_each_key_makes_its_object():
    plain = shared_objects(place()).keys()
    assert shared_objects(place(monitoring={})).keys() - plain == {"metrics-token"}
    made = shared_objects(place(monitoring=EVERYTHING))
    labelled = {item["kind"] for item in made.values() if item["metadata"]["labels"].get("release") == "kps"}
    assert labelled == {"PodMonitor", "PrometheusRule", "ConfigMap"}


def test_a_suspended_service_is_not_missed():
    def alerts(**keys):
        return json.dumps(shared_objects(place(monitoring=EVERYTHING, **keys))["alerts"])

    assert ["MetricsMissing" in alerts(suspend=suspend) for suspend in (False, True)] == [True, False]


def test_an_update_that_may_wait_in_a_queue_is_not_stuck_meanwhile():
    def waits(**keys):
        placed = place(monitoring=EVERYTHING, rollout={"readyTimeout": "10m", "queueTimeout": "2h"}, **keys)
        rules = shared_objects(placed)["alerts"]["spec"]["groups"][0]["rules"]
        return next(rule["for"] for rule in rules if rule["alert"] == "RayServiceUpdateStuck")

    assert (waits(), waits(scheduling={"scheduler": "kueue", "queue": "ml"})) == ("60m", "260m")


def test_agents_are_told_what_to_hide():
    reference = {"valueFrom": {"secretKeyRef": {"name": "db", "key": "url"}}}
    serve = {"applications": [{"import_path": "a:b", "args": {"key": Secret("in-args")}}]}
    env = {"PLAIN": "x", "OURS": Secret("in-env"), "THEIRS": reference}
    made = objects(serve=serve, env=env, template=ray(env=[{"name": "IN_TEMPLATE", **reference}]))
    told = json.loads(base64.b64decode(made["secret"]["data"][protocol.REDACTED]))
    assert told == {"texts": ["in-args"], "variables": ["IN_TEMPLATE", "OURS", "THEIRS"]}


def test_settings_that_would_do_nothing_are_named():
    assert "Set monitoring.podMonitor" in warnings(config(monitoring={"alerts": True}))[0]
    assert "expected on, off or access" in errors(config(env={protocol.LOGS_VARIABLE: "loud"}))[0]
