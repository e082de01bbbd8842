"""The files that `python -m tools` writes."""

import json

import jsonschema
import pytest

from rayservice.config.documents import read_yaml
from tests.unit.config.test_any_value import NATIVE
from tests.unit.raw_configs import ROOT, config, ray
from tools import generated

EDITOR = jsonschema.Draft202012Validator(json.loads((ROOT / "docs/stack.schema.json").read_text()))


def stack_of(service):
    return {"config": {"rayservice:services": {"shop": service}}}


def test_they_are_in_step_with_the_model():
    stale = [path for path, text in generated().items() if (ROOT / path).read_text() != text]
    assert stale == [], "run `python -m tools`"


def test_the_schema_accepts_valid_stacks():
    EDITOR.check_schema(EDITOR.schema)
    stacks = [read_yaml(path) for path in (ROOT / "stacks").glob("Pulumi.*.yaml")]
    short = config(env={"A": 1, "B": {"secure": "x"}, "C": None}, workers={"a": {"replicas": 2}})
    for stack in (*stacks, stack_of(NATIVE), stack_of(short), stack_of({"manifest": "a.yaml"})):
        assert [error.message for error in EDITOR.iter_errors(stack)] == []


@pytest.mark.parametrize(
    "service",
    [config(worker={}), config({"num_replica": 1}), config(template=ray(imag="a")), config(service={"type": "Public"})],
)
def test_the_schema_refuses_mistakes(service):
    assert not EDITOR.is_valid(stack_of(service))
