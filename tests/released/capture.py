"""Freezes what a released commit stores, from a real deployment: `./dev run python -m tests.released.capture COMMIT`.

The commit's folder must hold the application in `code/`. That is hashed, so it must not change afterwards.
"""

import base64
import json
import shutil
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from testbed.load import Client
from tests.stack.configs import WORKER, service
from tests.stack.harness import HEAD, WORKERS, Stack

PROGRAM = """
import json, pathlib, pulumi, rayservice
args = json.loads(pathlib.Path("args.json").read_text())
args["env"]["TOKEN"] = pulumi.Output.secret(args["env"]["TOKEN"])
rayservice.RayService("shop", args)
"""


def arguments(namespace):
    deployment = {"name": "Hello", "num_replicas": 1, "ray_actor_options": {"num_cpus": 0.1}}
    return service(
        {"name": "hello", "route_prefix": "/", "import_path": "hello:app", "deployments": [deployment]},
        namespace=namespace,
        code="code",
        env={"TOKEN": "an-example-secret"},
        workers={"cpu": WORKER},
        ingress={"host": "shop.example.com"},
        rollout={"bake": 30, "overlap": 2, "minDrain": 3, "checks": [{"path": "/", "expect": {"contains": "hello"}}]},
    )


def revealed(value):
    """An exported state's value, as a provider is given it."""
    if isinstance(value, dict):
        if "plaintext" in value:
            return revealed(json.loads(value["plaintext"]))
        return {key: revealed(item) for key, item in value.items()}
    return [revealed(item) for item in value] if isinstance(value, list) else value


def report(stack, token):
    """After two good answers and a 500, with one request in flight."""
    (head,), addresses = stack.pods(HEAD), [pod["status"]["podIP"] for pod in stack.pods()]
    with stack.load(clients=[]) as load:
        for path in ("/", "/?status=500", "/?sleep=5"):
            load.once(Client("sample", path), 30)
        time.sleep(2)
        body = json.dumps({"action": "report", "pods": addresses}).encode()
        request = urllib.request.Request(f"http://{head['status']['podIP']}:52400/v1", body)
        request.add_header("Authorization", f"Bearer {token}")
        with urllib.request.urlopen(request, timeout=30) as response:
            return json.load(response)


def capture(stack, folder):
    args = arguments(stack.namespace)
    shutil.copytree(folder / "code", stack.folder / "code")
    (stack.folder / "__main__.py").write_text(PROGRAM)
    (stack.folder / "args.json").write_text(json.dumps(args))
    stack.configure()
    stack.up()

    secret = {key: base64.b64decode(text) for key, text in stack.get("secret", stack.selected())["data"].items()}
    notes = stack.get("configmap", "shop-rayservice")["data"]
    files = {
        "program.json": {"stack": stack.name, "args": args, "hashKey": secret["hash_key"].hex()},
        "report.json": report(stack, secret["control_token"].decode()),
        "runtime.json": json.loads(secret["runtime.json"]),
        **{name: json.loads(notes[name]) for name in ("deployed.json", "times.json")},
    }
    for role, selector in (("head", HEAD), ("worker", WORKERS)):
        (files[f"{role}-pod.json"],) = stack.pods(selector)
        (files[f"{role}-deployment.json"],) = stack.get("deployments", "--selector", selector)
    for resource in stack.state("--show-secrets")["resources"]:
        if resource["type"].startswith("pulumi-python:dynamic/"):
            name = resource["type"].rpartition(":")[2].lower()
            files[f"{name}.json"] = {"id": resource["id"], "outputs": revealed(resource["outputs"])}

    for name, document in files.items():
        text = json.dumps(document, indent=1, sort_keys=True)
        assert not [key for key in ("auth_token", "control_token") if secret[key].decode() in text], name
        (folder / name).write_text(f"{text}\n")


def main(commit):
    with tempfile.TemporaryDirectory() as temporary, Stack(Path(temporary)) as stack:
        stack.use_release(commit)
        capture(stack, Path(__file__).parent / commit)


if __name__ == "__main__":
    main(*sys.argv[1:])
