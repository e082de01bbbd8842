"""A KubeRay manifest on the real stack."""

import json
import os
import shutil
import urllib.request

import pytest
import yaml

from rayservice.config.load import load_service
from rayservice.manifests.generation import generation_objects
from rayservice.manifests.metadata import Placement
from rayservice.manifests.shared import shared_objects
from tests.stack.configs import QUICK
from tests.stack.harness import ROOT
from tests.unit.config.test_kuberay import HONOURED

BESIDE = {"code": "shop", "rollout": QUICK}


@pytest.fixture
def converted(stack):
    """Puts the manifest and its code in the project, and gives what `rayservice convert` makes of it."""
    image = os.environ["RAY_IMAGE"]
    text = (ROOT / "tests/manifests/shop.yaml").read_text().replace("rayproject/ray:2.61.0", image)
    (stack.folder / "shop.yaml").write_text(text.replace("2.61.0", image.rpartition(":")[2]))
    shutil.copytree(ROOT / "examples/shop", stack.folder / "shop")
    printed = stack.command("rayservice", "convert", "shop.yaml").finish().output
    return yaml.safe_load(printed)["config"]["rayservice:services"]["corner-shop"]


def test_the_api_server_takes_what_each_field_becomes(stack):
    objects = []
    for index, (manifest, _, _) in enumerate(HONOURED):
        raw = {"manifest": manifest, "name": f"m{index}", "service": {"name": None}}
        place = Placement(load_service("legacy", raw, ROOT), stack.namespace, "owner")
        objects += [*generation_objects(place, f"m{index}-1", b"key").values(), *shared_objects(place).values()]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    output = stack.kubectl("create", "--dry-run=server", "--validate=strict", "--filename", "-", stdin=listed)
    assert output.count("(server dry run)") == len(objects)


def test_a_preview_lists_a_manifests_mistakes_with_their_lines(stack, converted):
    manifest = stack.folder / "shop.yaml"
    manifest.write_text(manifest.read_text().replace("num_replicas", "num_replica").replace("3Gi", "300m"))
    stack.configure(legacy={"manifest": "shop.yaml"})
    output = stack.pulumi("preview", succeeds=False).output
    assert "shop.yaml:16: rayservice:services.legacy.manifest.spec.serveConfigV2.applications[0]" in output
    assert "shop.yaml:42: " in output
    assert "Traceback" not in output


@pytest.mark.long
def test_a_manifest_deploys_and_its_conversion_changes_nothing(stack, converted):
    stack.configure(**{"corner-shop": {"manifest": "shop.yaml", **BESIDE}})
    stack.up()
    address = stack.address("corner-shop")
    with urllib.request.urlopen(f"http://{address}/fruit", b'["MANGO", 4]', timeout=30) as response:
        assert (address.rpartition(":")[2], json.load(response)) == ("8100", 12)
    (head,) = stack.pods("ray.io/node-type=head")
    assert stack.kubectl("exec", head["metadata"]["name"], "--", "printenv", "GREETING") == 'say "hi" $(echo there)\n'

    stack.configure(**{"corner-shop": {**converted, **BESIDE}})
    assert stack.planned() == []
