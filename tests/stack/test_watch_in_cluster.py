"""examples/in-cluster/watch.yaml, with this machine's files in place of the image that a user would build."""

import json
import os

import pytest
import yaml

from rayservice.model.merge import overlay
from tests.stack.configs import service
from tests.stack.harness import ROOT, fetch, wait_for

pytestmark = pytest.mark.long

VARIABLES = ("PATH", "PULUMI_HOME", "PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE", "PULUMI_SKIP_UPDATE_CHECK")


def start_watch(stack):
    *others, deployment = yaml.safe_load_all((ROOT / "examples/in-cluster/watch.yaml").read_text())
    pod = deployment["spec"]["template"]["spec"]
    folders = {"/project": str(stack.folder), **{str(path): str(path) for path in (ROOT, os.environ["DEV_CACHE"])}}
    pod["volumes"] = [{"name": f"v{n}", "hostPath": {"path": path}} for n, path in enumerate(folders.values())]
    pod["containers"][0] |= {
        "image": os.environ["RAY_IMAGE"],
        "args": ["--stack", stack.name, "--interval", "2s"],
        "volumeMounts": [{"name": f"v{n}", "mountPath": path} for n, path in enumerate(folders)],
        "securityContext": {"runAsUser": 0},  # Only root can read the cache.
    }
    secret = {"stringData": {name: os.environ[name] for name in VARIABLES}}
    stack.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "rayservice-watch"}, **secret})
    stack.kubectl("apply", "--filename", ROOT / "examples/deployer-role.yaml")
    for manifest in (*others, deployment):
        stack.create(manifest)


def test_it_corrects_drift_and_replaces_a_damaged_generation_with_no_deployer_outside(stack):
    stack.deploy(overlay(service("v1"), {"rollout": {"failsafe": True}}))
    old, pods = stack.selected(), stack.pod_ids()
    start_watch(stack)
    try:
        patch = {"spec": {"selector": {"ray.io/cluster": "another"}}}
        stack.kubectl("patch", "service", "shop-serve-svc", "--patch", json.dumps(patch))
        wait_for(lambda: stack.selected() == old, "the selector to be restored", 120)
        assert (stack.pod_ids(), fetch(stack.address()).split()[0]) == (pods, "v1")

        with stack.load() as load:
            stack.kubectl("set", "env", f"deployment/{old}-head", "EDITED=1")
            wait_for(lambda: old not in stack.generations(), "a new generation to take over", 240)
        print(load.summary())
        assert load.lost == []
        stack.assert_settled("v1")
    finally:
        print(stack.kubectl("logs", "deployment/rayservice-watch"))
