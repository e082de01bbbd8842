"""Our patches, in the installed SDK's own host of dynamic providers, with an engine of ours on loopback."""

import base64
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from threading import Condition

import grpc
import pulumi.dynamic
import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.struct_pb2 import Struct
from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc, provider_pb2, provider_pb2_grpc

from rayservice.component.host import ConsoleProgress

TIMEOUT = 20
SDK = f"Pulumi SDK {version('pulumi')}"
PROVIDER = """
import threading
from pulumi.dynamic import CreateResult
from rayservice.component import host, providers

everyone = threading.Barrier(8)

class Probe(providers.RolloutProvider):
    def create(self, props):
        progress = host.ConsoleProgress("the-urn", ["hunter2"])
        with progress.plain_errors():
            if props["task"] == "meet":
                everyone.wait(10)
            progress.show("working")
            progress.warn("mind hunter2")
            while props["task"] in ("wait", "poll"):
                progress.sleep(600 if props["task"] == "wait" else 0.02)
        return CreateResult("made", {})
"""
PICKLED = base64.b64encode(b"cprobe\nProbe\n)R.").decode()


class Engine(engine_pb2_grpc.EngineServicer):
    def __init__(self, has_log=True):
        self.logs, self._changed = [], Condition()
        self.server = grpc.server(ThreadPoolExecutor(4))
        if has_log:
            engine_pb2_grpc.add_EngineServicer_to_server(self, self.server)
        self.address = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def Log(self, request, context):
        with self._changed:
            self.logs.append(request)
            self._changed.notify_all()
        return Empty()

    def warnings(self):
        return [log.message for log in self.logs if log.severity == engine_pb2.WARNING]

    def wait_for_warning(self):
        with self._changed:
            assert self._changed.wait_for(self.warnings, TIMEOUT)


class Host:
    def __init__(self, stack, folder, engine, address, edit):
        (folder / "probe.py").write_text(PROVIDER)
        module = "pulumi.dynamic"
        if edit:
            source, module = Path(pulumi.dynamic.__file__).with_name("__main__.py").read_text(), "later_host"
            assert edit[0] in source
            (folder / "later_host.py").write_text(source.replace(*edit))
        self.engine, self._stderr = engine, folder / "stderr"
        command = [sys.executable, "-u", "-m", module, address or engine.address]
        env = {**os.environ, "GRPC_VERBOSITY": "NONE"}
        stderr = stack.enter_context(self._stderr.open("w"))
        process = stack.enter_context(
            subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=stderr)
        )
        stack.callback(process.kill)
        channel = grpc.insecure_channel(f"127.0.0.1:{int(process.stdout.readline())}", [("grpc.enable_http_proxy", 0)])
        self.stub = provider_pb2_grpc.ResourceProviderStub(stack.enter_context(channel))

    def check(self, calls):
        request = provider_pb2.CheckRequest(news=properties())
        for call in [self.stub.Check.future(request, TIMEOUT) for _ in range(calls)]:
            call.result()

    def create(self, task=""):
        return self.stub.Create.future(provider_pb2.CreateRequest(properties=properties(task=task)), TIMEOUT)

    def stderr(self):
        return self._stderr.read_text().splitlines()


def properties(**given):
    struct = Struct()
    struct.update({"__provider": PICKLED, **given})
    return struct


@pytest.fixture
def start(tmp_path):
    """Starts a host, and checks more resources at once than it has threads, as a run with many services does."""
    with ExitStack() as stack:

        def run(address=None, edit=None, has_log=True):
            engine = Engine(has_log)
            stack.callback(engine.server.stop, 0)
            host = Host(stack, tmp_path, engine, address, edit)
            host.check(calls=12)
            return host

        yield run


def test_more_than_four_calls_run_at_once(start):
    host = start()
    calls = [host.create("meet") for _ in range(8)]
    assert [call.code() for call in calls] == [grpc.StatusCode.OK] * 8


def test_a_status_and_a_warning_reach_the_resources_row_and_nothing_else_is_said(start):
    host = start()
    host.create().result()
    assert [(log.severity, log.message, log.urn, log.ephemeral) for log in host.engine.logs] == [
        (engine_pb2.INFO, "working", "the-urn", True),
        (engine_pb2.WARNING, "mind [secret]", "the-urn", False),
    ]
    assert host.stderr() == []


def test_cancel_interrupts_a_waiting_call(start):
    host = start()
    call = host.create("wait")
    host.engine.wait_for_warning()
    cancel = host.stub.Cancel.future(Empty(), TIMEOUT)
    assert cancel.code() == grpc.StatusCode.OK, cancel.details()
    assert call.details().strip().endswith("RayService: Cancelled.")


def test_a_dead_engine_stops_the_run(start):
    host = start()
    call = host.create("poll")
    host.engine.wait_for_warning()
    host.engine.server.stop(0).wait()
    assert call.details().strip().endswith("RayService: Pulumi's CLI is gone.")


HIDES_THE_POOL = "max_workers=4, initializer=lambda: setattr(sys.modules['threading'].current_thread(), '_args', ())"
MOVED = {
    "the servicer is renamed": (("DynamicResourceProviderServicer", "Servicer"), "Ctrl-C"),
    "the pool is out of reach": (("max_workers=4", HIDES_THE_POOL), "four"),
}


@pytest.mark.parametrize(("edit", "lost"), MOVED.values(), ids=MOVED)
def test_a_host_whose_internals_have_moved_warns_once_and_still_works(start, edit, lost):
    host = start(edit=edit)
    assert host.create().result().id == "made"
    assert [(lost in text, SDK in text) for text in host.engine.warnings()] == [(True, True), (False, False)]


@pytest.mark.parametrize("keys", [{"address": "--later-flag"}, {"has_log": False}], ids=["no address", "not an engine"])
def test_with_no_engine_warnings_go_to_stderr(start, keys):
    host = start(**keys)
    assert [host.create().result().id for _ in range(2)] == ["made"] * 2
    assert [SDK in line and "engine" in line for line in host.stderr()] == [True, False, False]
    assert host.stderr()[1:] == ["warning: mind [secret]"] * 2


def test_hide_adds_to_what_is_redacted():
    progress = ConsoleProgress("the-urn", ["first"])
    progress.hide(iter(["second"]))
    assert [progress.redact("first, second, third") for _ in range(2)] == ["[secret], [secret], third"] * 2
