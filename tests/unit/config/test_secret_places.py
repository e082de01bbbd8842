"""A secret stays hidden wherever it is put, and however it is quoted."""

import json
from pathlib import Path

import pytest

from rayservice.clients.kube.credentials import Connection, log_in
from rayservice.component.policy_inputs import policy_inputs
from rayservice.config.load import load_service
from rayservice.model.merge import overlay
from rayservice.model.secrets import Secret, is_sensitive, redact, variable_at
from rayservice.state.errors import NoCredentials

MINIMAL = {"image": "ray:2.61.0", "serve": {"applications": [{"import_path": "a:app"}]}}


def load(**change):
    return load_service("shop", overlay(MINIMAL, change), Path())


@pytest.mark.parametrize("name", ["serve", "template", "env", "value"])
def test_no_name_of_a_group_or_variable_shows_its_secret_to_policies(name):
    env = {name: Secret("hunter2")}
    shown = policy_inputs(load(env=env, head={"env": env}, workers={name: {"env": env}}))["spec"]
    assert "hunter2" not in shown
    assert json.loads(shown)["workers"][name]["env"][name] == {"value": "[secret]", "secret": True}


@pytest.mark.parametrize(
    "path",
    [("ingress", "annotations", "password"), ("service", "annotations", "env"), ("env", "A", "valueFrom", "name")],
)
def test_only_a_variables_text_is_left_to_the_kubernetes_secret(path):
    assert variable_at(path) is None


@pytest.mark.parametrize(
    ("path", "sensitive"),
    [
        (("template", "spec", "containers", 0, "env", 0, "value"), True),
        (("head", "rayStartParams", "redis-password"), True),
        (("rollout", "checks", 0, "json", "key"), True),
        (("serve", "applications", 0, "runtime_env", "working_dir"), True),
        (("faultTolerance", "redis", "address"), True),
        (("template", "spec", "containers", 0, "env", 0, "name"), False),
        (("image",), False),
    ],
)
def test_where_credentials_are_assumed(path, sensitive):
    assert is_sensitive(path) == sensitive


def test_a_secret_of_several_lines_is_hidden_when_indented():
    assert (
        redact("    first-line-of-the-key\n    other", ["first-line-of-the-key\nsecond"]) == "    [secret]\n    other"
    )


def test_a_value_inside_secret_serve_text_is_hidden():
    service = load(serve=Secret("applications: [{import_path: 'a:app', args: {key: hunter2}}]"))
    assert redact("a:app refused hunter2", service.secrets.values()) == "a:app refused [secret]"


def test_a_kubeconfig_that_is_neither_path_nor_yaml_is_not_quoted():
    with pytest.raises(NoCredentials) as caught:
        log_in(Connection(kubeconfig="YXBpVmVyc2lvbjog" * 40))
    assert "YXBp" not in str(caught.value)
