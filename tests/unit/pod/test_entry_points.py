"""Starts each command of the manifests, on the files as a kubelet mounts them, with stand-ins for Ray."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import httpx
import pytest

from rayservice.manifests import library
from rayservice.pod import protocol
from tests.unit.manifests.test_generation import by_name, objects

WORKERS = {"w": {"replicas": {"min": 0, "max": 3}}}
STAND_INS = {
    "ray/__init__.py": "",
    "ray/_version.py": "version = '2.61.0'",
    "ray/_private/gcs_utils.py": "def cleanup_redis_storage(**given): print('cleared', given['storage_namespace'])",
    "ray/autoscaler/_private/monitor.py": "raise SystemExit('the monitor imports Ray')",
    "ray/serve/__init__.py": "def get_replica_context(): pass",
    "ray/serve/exceptions.py": "RayServeException = LookupError",
    "starlette/middleware.py": "def Middleware(_): return 'ours'",
    "mine.py": "def stamp(): return ['mine']",
}
RAY_START = """
import importlib, os, time
module, _, name = os.environ["RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH"].rpartition(".")
print("the callback returns", getattr(importlib.import_module(module), name)(), flush=True)
time.sleep(30)
"""


@cache
def python():
    """The oldest Python that pods support, if this machine has it."""
    command = [shutil.which("python3.8") or sys.executable, "-c", "import sys; print(sys.executable)"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or sys.executable


class Container:
    """One container of a generation, with its absolute paths moved under `root` and its port on loopback."""

    def __init__(self, root, role):
        self.root = root
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.spec = objects(workers=WORKERS)[role]["spec"]["template"]["spec"]["containers"][0]
        mount = by_name(self.spec["volumeMounts"])["rayservice-lib"]["mountPath"]
        sources = {path: self._moved(text) for path, text in library.pod_sources().items()}
        self._mount(Path(self._moved(mount)), {protocol.LIBRARY_ARCHIVE: library.zipped(sources)})
        self._mount(Path(self._moved(protocol.SECRET_FOLDER)), {protocol.CONTROL_TOKEN: b"token"})
        Path(self._moved(protocol.RUN_FOLDER)).mkdir(parents=True)
        self._write(root / "site", STAND_INS)
        self._write(root, {"bin/ray": f"#!{python()}{RAY_START}", "status": "SigCgt:\t0000000000004000\n"})
        (root / "bin/ray").chmod(0o755)

    def _moved(self, text):
        for old, new in {
            "/opt/rayservice": f"{self.root}/opt",
            protocol.RUN_FOLDER: f"{self.root}/run",
            "/proc/1/status": f"{self.root}/status",
            f"AGENT_PORT = {protocol.AGENT_PORT}": f"AGENT_PORT = {self.port}",
            '"0.0.0.0"': '"127.0.0.1"',
        }.items():
            text = text.replace(old, new)
        return text

    def _write(self, folder, files):
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)

    def _mount(self, folder, files):
        (folder / "..timestamp").mkdir(parents=True)
        (folder / "..data").symlink_to("..timestamp")
        for name, content in files.items():
            (folder / "..timestamp" / name).write_bytes(content)
            (folder / name).symlink_to(f"..data/{name}")

    @contextmanager
    def running(self, command, **variables):
        env = {item["name"]: item["value"] for item in self.spec["env"] if "value" in item}
        env |= {"PATH": f"{self.root}/bin{os.pathsep}{os.defpath}", "PYTHONPATH": f"{self.root}/site", **variables}
        command = list(map(self._moved, command))
        with (self.root / "log").open("w") as log:
            process = subprocess.Popen(command, env=env, cwd=self.root, stdout=log, stderr=log)
        try:
            yield process
        finally:
            process.terminate()
            process.wait(20)

    def log(self, awaited=""):
        deadline = time.monotonic() + 20
        while awaited not in (text := (self.root / "log").read_text()) and time.monotonic() < deadline:
            time.sleep(0.02)
        return text

    def tell(self, action):
        url, headers = f"http://127.0.0.1:{self.port}{protocol.AGENT_PATH}", {"Authorization": "Bearer token"}
        return httpx.post(url, content=json.dumps({"action": action}), headers=headers, trust_env=False).json()


@pytest.fixture
def root():
    """A path short enough for a Unix socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def gcs():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield {protocol.HEAD_VARIABLE: f"127.0.0.1:{server.getsockname()[1]}"}


@pytest.mark.parametrize(("role", "address"), [("head", "127.0.0.1"), ("worker-w", "127.0.0.2")])
def test_the_agent_starts_ray_which_finds_the_callback_and_only_a_head_clears_redis(root, gcs, role, address):
    container, is_head = Container(root, role), role == "head"
    variables = {protocol.POD_IP_VARIABLE: address, "RAY_REDIS_ADDRESS": "x", "RAY_external_storage_namespace": "ours"}
    variables[protocol.CALLBACK_VARIABLE] = "mine.stamp" if is_head else ""
    with container.running([*container.spec["command"], *container.spec["args"]], **gcs, **variables) as agent:
        assert container.log("the callback") == f"the callback returns {['mine'] * is_head + ['ours']}\n"
        assert ("sickFor" in container.tell(protocol.FINISH)) == is_head
    assert (agent.returncode, "cleared ours" in container.log()) == (0, is_head)


def test_the_pre_stop_hook_returns_once_the_agent_handles_sigterm(root):
    container = Container(root, "head")
    with container.running(container.spec["lifecycle"]["preStop"]["exec"]["command"]) as hook:
        assert (hook.wait(20), container.log()) == (0, "")


def test_the_scaler_starts_rays_autoscaler(root, gcs):
    container = Container(root, "scaler")
    with container.running(container.spec["command"], **gcs):
        assert container.log("ended with code").startswith("the monitor imports Ray\n")


def test_every_module_imports_with_no_site_packages(root):
    Container(root, "head")
    program = """
import importlib, pkgutil, sys
sys.path.insert(0, sys.argv[1])
for module in pkgutil.walk_packages(sys.path[:1]):
    print(importlib.import_module(module.name).__name__)
"""
    archive = root / "opt/lib" / protocol.LIBRARY_ARCHIVE
    result = subprocess.run([python(), "-I", "-S", "-c", program, archive], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert len(result.stdout.split()) == len(library.pod_sources())


@pytest.mark.parametrize(
    ("first_line", "beside", "used"),
    [
        ("#!{root}/venv/python3.12", ["python"], "venv/python3.12"),
        ("#!/usr/bin/env python3", ["python3"], "bin/python3"),
        ("#!/bin/sh", ["python3"], "bin/python3"),  # A wrapper, as pyenv and uv write.
    ],
)
def test_a_command_runs_on_the_interpreter_that_ray_uses(root, first_line, beside, used):
    scripts = dict.fromkeys(("venv/python3.12", *(f"bin/{name}" for name in beside)), 'echo "$0" "$1"')
    for name, text in {**scripts, "bin/ray": ""}.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(f"#!/bin/sh\n{text}" if text else f"{first_line.format(root=root)}\n")
        (root / name).chmod(0o755)
    bash, *arguments = library.python("a $b  c")
    done = subprocess.run([shutil.which(bash), *arguments], env={"PATH": f"{root}/bin"}, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{root}/{used} a $b  c\n", "")


def test_the_agent_refuses_a_ray_that_is_too_old_and_says_why(root, gcs):
    container = Container(root, "head")
    (root / "site/ray/_version.py").write_text("version = '2.8.1'")
    variables = {protocol.POD_IP_VARIABLE: "127.0.0.1", **gcs}
    with container.running([*container.spec["command"], *container.spec["args"]], **variables) as agent:
        assert agent.wait(20) == 1
    assert container.log().startswith("rayservice: this image's Ray 2.8.1 is too old: Serve's REST API")
