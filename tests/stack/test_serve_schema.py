"""Our tables of Serve's keys and of `ray start`'s flags, against the Ray in the image."""

import json
import os

from rayservice.config.schema import bare, serve
from rayservice.config.validate import flags
from rayservice.model.versions import NEWEST_KNOWN, parse_version
from tests.stack.harness import wait_for

PROGRAM = """
import json, sys
from ray.runtime_env import RuntimeEnv
from ray.scripts.scripts import start
from ray.serve import config, schema

found = {"RuntimeEnv": {key: {} for key in RuntimeEnv.known_fields}}
for name in sys.argv[1:]:
    model = getattr(schema, name, None) or getattr(config, name, None)
    if model and name != "RuntimeEnv":
        fields = getattr(model, "model_fields", None) or model.__fields__
        found[name] = {
            key: {
                "required": field.is_required() if hasattr(field, "is_required") else field.required,
                "type": str(field.annotation),
            }
            for key, field in fields.items()
        }
print(json.dumps({"structures": found, "flags": [name for option in start.params for name in option.opts]}))
"""
# Ray declares these only to refuse them.
REFUSED = {("ServeApplicationSchema", "host"), ("ServeApplicationSchema", "port")}
PYTHON_TYPES = {
    **dict.fromkeys(("int", "count", "count>0", "port", "replicas", "queueLength", "intOrText"), ("int", "Literal")),
    **dict.fromkeys(("amount", "amount>0", "fraction", "percent"), ("float", "int")),
    "text": ("str",),
    "bool": ("bool",),
}


def compare(real, ray):
    theirs = {(name, key): field for name, fields in real["structures"].items() for key, field in fields.items()}
    ours = {(name, key): kind for name, kinds in serve.TABLE.items() for key, kind in kinds.items()}
    assert {place for place, remark in serve.remarks(ray).items() if place in theirs} == set()
    for place in ours.keys() & theirs.keys():
        if field := theirs[place]:
            assert ours[place].endswith("!") == field["required"], place
            assert any(name in field["type"] for name in PYTHON_TYPES.get(bare(ours[place]), ("",))), place
    if ray >= NEWEST_KNOWN:
        assert ours.keys() == theirs.keys() - REFUSED
        assert {f"--{flag}" for flag in (*flags.OURS, *flags.NUMBERS, *flags.OTHERS)} == set(real["flags"]) - {"-v"}


def test_our_tables_match_the_ray_in_the_image(stack):
    image = os.environ["RAY_IMAGE"]
    wait_for(lambda: stack.get("serviceaccounts"), "the namespace's service account", 30)
    command = ["python", "-c", PROGRAM, *serve.TABLE]
    stack.kubectl("run", "schema", "--image", image, "--restart=Never", "--command", "--", *command)
    wait_for(lambda: stack.get("pod", "schema")["status"]["phase"] in ("Succeeded", "Failed"), "the pod to end")
    output = stack.kubectl("logs", "schema")
    assert stack.get("pod", "schema")["status"]["phase"] == "Succeeded", output
    compare(json.loads(output.splitlines()[-1]), parse_version(image.rpartition(":")[2]))
