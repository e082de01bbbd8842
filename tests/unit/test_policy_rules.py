import json
import re

import pytest
from pulumi_policy import EnforcementLevel

from rayservice.cli import main
from rayservice.component.policy_inputs import policy_inputs
from rayservice.model.merge import overlay
from rayservice.model.secrets import HIDDEN, Secret, hiding_secret_variables
from rayservice.model.unknown import UNKNOWN
from rayservice.policies import RULES
from rayservice.policies.pack import settings_for
from tests.policy_breaches import BREACHES, stack_config
from tests.unit.raw_configs import ROOT, config, load, ray

PROD = stack_config("prod")
SIDECAR = {"name": "log", "image": "rayproject/log:1", "resources": {"limits": {"cpu": 9, "memory": "1Gi"}}}


def scaler(template):
    return {"workers": {"cpu": {"replicas": {"min": 3, "max": 4}}}, "autoscaler": {"template": template}}


def violations(raw, stack="prod", **changes):
    inputs, settings = policy_inputs(load(raw)), settings_for(stack, ROOT / "policies")
    found = {
        rule.name: rule.violations(inputs, {**settings[rule.name], **changes})
        for rule in RULES
        if settings[rule.name]["enforcementLevel"] != EnforcementLevel.DISABLED
    }
    return {name: lines for name, lines in found.items() if lines}


@pytest.mark.parametrize("stack", ["dev", "staging", "prod"])
def test_each_stack_is_valid_and_passes_its_policies(stack):
    assert main(["validate", "--strict", str(ROOT / f"stacks/Pulumi.{stack}.yaml")]) == 0
    assert violations(stack_config(stack), stack) == {}


@pytest.mark.parametrize("rule", [rule.name for rule in RULES if not rule.is_opt_in])
def test_each_rule_stops_a_config_that_breaks_only_it(rule):
    assert list(violations(overlay(PROD, BREACHES[rule]))) == [rule]


@pytest.mark.parametrize(
    ("rollout", "words"),
    [
        ({}, ["has no step", "neither latency nor queries"]),
        ({"canary": [{"weight": "60%"}], "analysis": {"latency": {"max": 1}}}, ["the maximum is 50%"]),
        ({"canary": [{"weight": "5%", "minRequests": 0}], "analysis": {"latency": {"max": 1}}}, ["no traffic"]),
        ({"canary": [{"weight": "5%"}], "analysis": {"latency": {"max": 1}}}, []),
    ],
)
def test_a_canary_is_required_only_by_a_file_that_names_the_rule(rollout, words, tmp_path):
    (rule,) = [rule for rule in RULES if rule.name == "canary-and-analysis"]
    inputs = policy_inputs(load(overlay(PROD, {"rollout": rollout})))
    for stack, settings in {"all": {"all": "mandatory"}, "named": {rule.name: "mandatory"}}.items():
        (tmp_path / f"{stack}.json").write_text(json.dumps(settings))
    assert rule.violations(inputs, settings_for("all", tmp_path)[rule.name]) == []
    found = rule.violations(inputs, settings_for("named", tmp_path)[rule.name])
    assert all(text in line for text, line in zip(words, found, strict=True))


def test_the_failsafe_is_required_only_on_request_and_prod_has_it():
    without = overlay(PROD, {"rollout": {"failsafe": False}})
    assert violations(without) == {}
    assert "failsafe" in violations(without, required=True)
    assert "failsafe" not in violations(PROD, required=True)


@pytest.mark.parametrize(
    ("change", "rule", "words"),
    [
        ({"template": ray({**SIDECAR, "image": "rayproject/log", "resources": {}})}, "pinned-images", "rayproject/log"),
        ({"image": "rayproject/ray:latest-py311", "rayVersion": "2.61.0"}, "pinned-images", "no version"),
        ({"image": "rayproject-fork/ray:2.61.0"}, "allowed-registries", "is not from"),
        ({"template": ray(SIDECAR)}, "resource-budget", "cpu peaks at 88 during an update (44 at rest)"),
        ({"workers": {"cpu": {"gpu": 1, "replicas": {"min": 3, "max": 5}}}}, "resource-budget", "gpu peaks at 10"),
        (scaler(ray(image="other/ray:2.61.0")), "allowed-registries", "other/ray"),
        (scaler(ray(securityContext={"privileged": True})), "no-privileged-pods", "autoscaler, container ray sets"),
        (scaler(ray(env=[{"name": "API_KEY", "value": "hunter2"}])), "no-plain-secrets", "autoscaler, container ray"),
        (scaler(ray(resources={"requests": {"cpu": 500}})), "resource-budget", "cpu peaks at 10"),
        ({"serve": config()["serve"]}, "redundant-replicas", "lists no deployments"),
        ({"head": {"rayStartParams": {"num-cpus": 1}}}, "idle-head", "offers CPUs"),
        ({"rollout": {"checks": []}}, "checks-and-bake", "no request with a path"),
        ({"rollout": {"checks": [{"url": "https://shop.example.com"}]}}, "checks-and-bake", "no request with a path"),
        ({"dashboard": {"ingress": {"tlsSecret": "a"}}}, "closed-dashboard", "exposes"),
        ({"image": "example.com/shop:1.4.0"}, "closed-dashboard", "Set auth.enabled: true"),
        ({"env": {"DATABASE": "postgres://app:hunter2@db/app"}}, "no-plain-secrets", "env: DATABASE"),
        ({"template": ray(env=[{"name": "API_KEY", "value": "hunter2"}])}, "no-plain-secrets", "API_KEY"),
        (config(application={"runtime_env": {"env_vars": {"HF_TOKEN": "hunter2"}}}), "no-plain-secrets", "HF_TOKEN"),
        ({"template": {"spec": {"hostNetwork": True}}}, "no-privileged-pods", "hostNetwork"),
        (
            {"template": ray(securityContext={"capabilities": {"add": ["SYS_ADMIN"]}})},
            "no-privileged-pods",
            "SYS_ADMIN",
        ),
    ],
)
def test_other_ways_to_break_a_rule(change, rule, words):
    found = violations(overlay(PROD, change))
    assert words in found[rule][0]
    assert "hunter2" not in str(found)


@pytest.mark.parametrize(
    "change",
    [
        {"image": f"registry.example.com/ml/shop@sha256:{'a' * 64}", "rayVersion": "2.61.0"},
        {"ingress": {"tlsSecret": None, "annotations": {"networking.gke.io/managed-certificates": "shop"}}},
        {"env": {"HF_TOKEN": Secret("hunter2"), "API_KEY": UNKNOWN}},
        {"env": {"MAX_TOKENS": 512, "USE_TOKEN": True, "GOOGLE_APPLICATION_CREDENTIALS": "/keys/a.json"}},
        {"serve": UNKNOWN},
        {"head": {"memory": "3.3Gi"}},
    ],
)
def test_what_only_looks_like_a_breach_passes(change):
    assert violations(overlay(PROD, change)) == {}


def test_settings_tighten_and_loosen_rules():
    assert set(violations(PROD, requireDigest=True, requireCpuLimit=True)) == {"pinned-images", "requests-and-limits"}
    assert violations(overlay(PROD, BREACHES["no-plain-secrets"]), allow=["HF_TOKEN"]) == {}


def test_only_secret_variables_of_serve_are_hidden():
    service = load(config(application={"runtime_env": {"env_vars": {"A": Secret("a"), "B": "b"}}}))
    (application,) = hiding_secret_variables(service.spec.serve, service.secrets)["applications"]
    assert application["runtime_env"]["env_vars"] == {"A": HIDDEN, "B": "b"}


def test_dev_advises_and_any_stack_without_settings_is_held_to_prods():
    def levels(stack):
        return {entry["enforcementLevel"].value for entry in settings_for(stack, ROOT / "policies").values()}

    assert (levels("org/project/dev"), levels("prod")) == ({"advisory", "disabled"}, {"mandatory"})
    assert settings_for("eu-west", ROOT / "policies") == settings_for("prod", ROOT / "policies")


@pytest.mark.parametrize("settings", [{"pinned-image": "mandatory"}, {"idle-head": {"cpu": 1}}, {"all": "strict"}, []])
def test_a_mistake_in_the_settings_names_the_file(tmp_path, settings):
    (tmp_path / "prod.json").write_text(json.dumps(settings))
    with pytest.raises(ValueError, match=r"prod\.json: "):
        settings_for("prod", tmp_path)


def test_the_command_writes_this_repositorys_pack_and_keeps_what_is_there(tmp_path):
    (tmp_path / "prod.json").write_text("{}")
    assert main(["policies", str(tmp_path)]) == 0
    assert (tmp_path / "prod.json").read_text() == "{}"
    for name in ("PulumiPolicy.yaml", "__main__.py", "dev.json", "staging.json"):
        assert (tmp_path / name).read_text() == (ROOT / "policies" / name).read_text()


def test_the_command_writes_the_prod_settings_that_the_docs_describe(tmp_path):
    assert main(["policies", str(tmp_path)]) == 0
    assert settings_for("prod", tmp_path) == settings_for("prod", ROOT / "policies")


def test_the_docs_list_every_rule_and_setting():
    rows = dict(re.findall(r"(?m)^\| `([-a-z]+)` \|(.*)", (ROOT / "docs/policies.md").read_text()))
    assert list(rows) == [rule.name for rule in RULES]
    assert [name for rule in RULES for name in rule.settings if f"`{name}`" not in rows[rule.name]] == []
