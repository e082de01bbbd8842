"""The state machine needs nothing that the Ray image lacks."""

import os
import zipfile

from tests.stack.harness import ROOT, wait_for

FOLDERS = ("rollout", "health", "state", "model", "pod")
PROGRAM = "import rayservice.rollout.converge, rayservice.rollout.machine as machine; print(machine.__file__)"


def test_the_state_machine_imports_in_the_ray_image(stack, tmp_path):
    package = ROOT / "components/rayservice"
    with zipfile.ZipFile(tmp_path / "machine.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in (package / "__init__.py", *(path for name in FOLDERS for path in (package / name).rglob("*.py"))):
            archive.write(path, path.relative_to(package.parent))
    stack.kubectl("create", "configmap", "machine", f"--from-file={tmp_path / 'machine.zip'}")
    wait_for(lambda: stack.get("serviceaccounts"), "the namespace's service account", 30)
    container = {
        "name": "ray",
        "image": os.environ["RAY_IMAGE"],
        "command": ["python", "-c", PROGRAM],
        "env": [{"name": "PYTHONPATH", "value": "/machine/machine.zip"}],
        "volumeMounts": [{"name": "machine", "mountPath": "/machine"}],
    }
    volume = {"name": "machine", "configMap": {"name": "machine"}}
    spec = {"restartPolicy": "Never", "containers": [container], "volumes": [volume]}
    stack.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "machine"}, "spec": spec})
    wait_for(lambda: stack.get("pod", "machine")["status"]["phase"] in ("Succeeded", "Failed"), "the pod to end")
    assert stack.kubectl("logs", "machine").strip() == "/machine/machine.zip/rayservice/rollout/machine.py"
