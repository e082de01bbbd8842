import json
from pathlib import Path

import pytest

from rayservice.component.policy_inputs import policy_inputs
from rayservice.config.stack import load_services
from rayservice.model.errors import ConfigError
from rayservice.model.secrets import Secret
from rayservice.model.unknown import UNKNOWN
from rayservice.policies import RULES
from rayservice.state.identity import identity_of

SERVE = {"applications": [{"import_path": "a:app"}]}
MAIN = {"image": "one:2.61.0", "serve": SERVE, "env": {"A": 1}, "ingress": {"host": "shop.example.com"}}


def load(entry, defaults=None):
    return load_services({"shop": entry}, defaults, Path())["shop"]


def identity(service):
    return identity_of(service, b"key", {})


def test_it_is_the_generation_that_the_same_keys_make_as_the_main_config():
    keys = {"image": "two:2.61.0", "env": {"A": None, "B": Secret("hunter2")}, "ray_start_params": {"num_cpus": 3}}
    service = load({**MAIN, "standby": keys})
    assert identity(service) == identity(load(MAIN))
    assert identity(service.standby) == identity(load({**MAIN, **keys}))
    assert service.secret_texts == ["hunter2"]
    assert "hunter2" not in json.dumps(policy_inputs(service))


def test_without_inheritance_it_has_only_the_defaults_and_what_is_the_services():
    whole = {"image": "two:2.61.0", "serve": SERVE, "ingress": {"host": "other.example.com"}}
    standby = load({**MAIN, "standby": {**whole, "inherit": False}}, {"env": {"D": 1}}).standby
    assert list(standby.spec.env) == ["D"]
    assert standby.spec.ingress.host == "shop.example.com"


def test_policies_see_it():
    privileged = {"spec": {"containers": [{"name": "ray", "securityContext": {"privileged": True}}]}}
    inputs = policy_inputs(load({**MAIN, "standby": {"image": "two:2.61.0", "template": privileged}}))
    assert inputs["images"] == ["one:2.61.0", "two:2.61.0"]
    found = [text for rule in RULES for text in rule.violations(inputs, {}) if "privileged" in text]
    assert found
    assert all(text.startswith("standby: ") for text in found)


def test_it_is_checked_together_with_what_is_the_services():
    standby = {"inherit": False, "image": "two:2.61.0", "serve": SERVE, "auth": {"enabled": False}}
    with pytest.raises(ConfigError, match="an open dashboard"):
        load({**MAIN, "dashboard": {"ingress": {}}, "standby": standby})


def test_unknown_values_fail_no_preview():
    assert load({**MAIN, "standby": {"inherit": UNKNOWN, "namespace": UNKNOWN, "env": {"A": UNKNOWN}}}).standby
    assert "shows the service without one" in str(load({**MAIN, "standby": UNKNOWN}).warnings)
