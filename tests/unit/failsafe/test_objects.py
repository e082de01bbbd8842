import subprocess
import sys
import zipfile
from io import BytesIO

import pytest
import yaml

from rayservice.clients.kube.access import granted_by
from rayservice.failsafe.bundle import bundle
from rayservice.failsafe.scope import scope_of
from rayservice.manifests import failsafe
from rayservice.manifests.generation import generation_objects
from rayservice.manifests.metadata import Placement
from rayservice.model.secrets import Secret
from rayservice.state.live import Live
from rayservice.state.observations import LiveObject
from tests.unit.raw_configs import ROOT, config, load

OBJECTS = [
    LiveObject("Service", "shop-serve-svc"),
    LiveObject("Secret", "shop-metrics"),
    LiveObject("Ingress", "shop"),
    *(LiveObject(kind, "shop-1", generation="shop-1") for kind in ("Secret", "Deployment", "ConfigMap", "Role")),
]


def bootstrap(prelude, path):
    program = f"import sys\n{prelude}\n{failsafe.BOOTSTRAP}"
    return subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True).stderr.strip()


def test_its_role_names_every_object_but_pods_and_is_within_the_deployers():
    rules = scope_of(Live(OBJECTS), "shop", "shop-failsafe-1", ["hf-token"]).rules()
    unnamed = {resource for rule in rules if not rule.get("resourceNames") for resource in rule["resources"]}
    assert unnamed == {"pods", "pods/portforward", "events", "endpointslices"}
    named = {
        (rule["resources"][0], name, verb)
        for rule in rules
        for name in rule.get("resourceNames", ())
        for verb in rule["verbs"]
    }
    assert {name for kind, name, _ in named if kind == "secrets"} == {
        *("shop-1", "hf-token", "shop-rayservice-history", "shop-rayservice-evidence")
    }
    assert {item for item in named if item[2] not in ("get", "patch")} == {("deployments", "shop-failsafe-1", "delete")}
    assert ("secrets", "hf-token", "patch") not in named
    deployer = yaml.safe_load((ROOT / "examples/deployer-role.yaml").read_text())["rules"]
    assert set(granted_by(rules)) <= set(granted_by(deployer))


def test_its_pod_has_the_heads_image_and_placement_and_nothing_of_the_application():
    template = {"spec": {"nodeSelector": {"pool": "a"}, "volumes": [{"name": "models", "emptyDir": {}}]}}
    service = load(config(env={"TOKEN": Secret("hunter2")}, labels={"team": "ml"}, template=template))
    head = generation_objects(Placement(service, "ml", ""), "shop-1", b"key")["head"]["spec"]["template"]
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "shop-rayservice", "uid": "1"}}
    pod = failsafe.deployment("shop-failsafe-1", "shop", head, owner)["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    assert (container["image"], pod["spec"]["nodeSelector"]) == (service.spec.image, {"pool": "a"})
    assert not {"env", "envFrom"} & container.keys()
    assert [volume["name"] for volume in pod["spec"]["volumes"]] == ["failsafe", "run"]
    assert set(pod["metadata"]["labels"]) == {"team", "pulumi-rayservice/failsafe", "sidecar.istio.io/inject"}


def test_the_bundle_fits_a_secret_and_needs_nothing_that_a_ray_image_lacks(tmp_path):
    assert len(bundle()) < 800_000
    assert "httpx/__init__.py" in zipfile.ZipFile(BytesIO(bundle())).namelist()
    (tmp_path / "code.zip").write_bytes(bundle())
    lacking = "sys.modules.update(dict.fromkeys(['kubernetes', 'pulumi', 'pathspec', 'rich', 'pygments']))"
    said = bootstrap(lacking, tmp_path / "code.zip")
    assert "code.zip/rayservice/failsafe/main.py" in said
    assert said.endswith(f"'{tmp_path}/settings.json'")  # The first thing that it reads.


@pytest.mark.parametrize(
    ("prelude", "reason"),
    [
        ("sys.version_info = (3, 8, 18)", "it needs Python 3.10 or later, and the image has 3.8"),
        ("import pydantic; pydantic.VERSION = '1.10.13'", "it needs pydantic 2, and the image has 1"),
        ("sys.modules['pydantic'] = None", "it needs what ray[serve] installs: import of pydantic halted"),
    ],
)
def test_an_image_that_is_too_old_says_why(prelude, reason, tmp_path):
    assert bootstrap(prelude, tmp_path).startswith(reason)
