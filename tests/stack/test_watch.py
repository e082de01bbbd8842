"""`rayservice watch`, `status` and `dashboard`. Each test leaves the service as it found it."""

import json
import re
import signal
import time

import pytest

from rayservice.model.merge import overlay
from tests.stack.configs import service
from tests.stack.harness import fetch, wait_for

pytestmark = pytest.mark.long

THRESHOLD = 45


def config():
    return service("v1", recovery={"unhealthyAfter": THRESHOLD})


@pytest.fixture(scope="module")
def shop(shared_stack):
    shared_stack.deploy(config())
    return shared_stack


def watch(stack, *flags):
    return stack.command("rayservice", "watch", "--stack", stack.name, *flags)


def status(stack, *flags, name="shop"):
    done = stack.command("rayservice", "status", name, "-n", stack.namespace, *flags).finish(None)
    return done.process.returncode, done.output


def stop(command):
    command.process.send_signal(signal.SIGTERM)
    return command.finish()


def edit_selector(stack):
    patch = {"spec": {"selector": {"ray.io/cluster": "another"}}}
    stack.kubectl("patch", "service", "shop-serve-svc", "--patch", json.dumps(patch))


def signal_dashboard(stack, name):
    """The head's dashboard, and not the node's agent, which answers the kubelet's probes."""
    script = """
import os, pathlib, re, signal, sys
for path in pathlib.Path("/proc").glob("[0-9]*/cmdline"):
    pid = int(path.parent.name)
    if pid != os.getpid() and path.exists() and re.search(rb"dashboard/dashboard[.]py", path.read_bytes()):
        os.kill(pid, signal.Signals[sys.argv[1]])
        print(pid)
"""
    (head,) = stack.pods(f"ray.io/cluster={stack.selected()},ray.io/node-type=head")
    assert stack.kubectl("exec", head["metadata"]["name"], "--", "python", "-c", script, name).strip()


def test_status_is_the_stack_output_and_time_causes_no_diff(shop):
    before = shop.outputs()
    code, text = status(shop, "--json")
    assert (code, json.loads(text)["activeServiceStatus"]["rayClusterName"]) == (0, shop.selected())
    assert json.loads(text) == before["services"]["shop"]["status"]
    assert all(item["lastTransitionTime"] for item in json.loads(text)["conditions"])
    shop.up("--expect-no-changes")
    assert shop.outputs() == before


def test_status_tells_missing_from_unreachable(shop, tmp_path):
    assert status(shop, name="nobody")[0] == 4
    revoked = shop.kubeconfig(tmp_path / "kubeconfig", user={"token": "not-a-token"})
    code, text = status(shop, "--kubeconfig", str(revoked))
    assert code == 3
    assert "does not accept the credentials" in text


def test_watch_reconciles_an_edited_selector_and_a_deleted_service(shop):
    generation, pods = shop.selected(), shop.pod_ids()
    edit_selector(shop)
    wait_for(lambda: status(shop)[0] == 1, "the status to be unhealthy")
    assert "Healed." in watch(shop, "--once").finish().output
    assert shop.selected() == generation

    watching = watch(shop, "shop", "--interval", "2s")
    watching.wait_for_line("Nothing to heal.")
    shop.kubectl("delete", "service", "shop-serve-svc")
    watching.wait_for_line("Healed.")
    stop(watching)
    wait_for(lambda: status(shop)[0] == 0, "the status to be healthy")
    shop.assert_settled("v1")
    assert shop.pod_ids() == pods


@pytest.mark.parametrize("change", [{"env": {"LOG_LEVEL": "debug"}}, {"service": {"annotations": {"note": "new"}}}])
def test_watch_refuses_a_changed_config(shop, change):
    generations = shop.generations()
    edit_selector(shop)
    shop.configure(overlay(config(), change))
    try:
        refused = watch(shop, "--once").finish(False)
        assert refused.process.returncode == 4
        assert "differs from what was last deployed" in refused.output
        assert (shop.selected(), shop.generations()) == ("another", generations)
        assert "note" not in shop.get("service", "shop-serve-svc")["metadata"]["annotations"]
    finally:
        shop.deploy(config())


def test_watch_refuses_a_step_on_another_resource(shop):
    program = shop.folder / "__main__.py"
    before = program.read_text()
    program.write_text(f'{before}\npulumi.ComponentResource("example:index:Extra", "extra")\n')
    try:
        refused = watch(shop, "--once").finish(False)
    finally:
        program.write_text(before)
    assert refused.process.returncode == 4
    assert "create Extra extra" in refused.output


def test_a_wedged_cluster_is_replaced_after_the_threshold_and_the_dashboard_follows(shop):
    wedged = shop.selected()
    forwarding = shop.command("rayservice", "dashboard", "shop", "-n", shop.namespace, "--port", "0")
    forwarding.wait_for_line("until Ctrl-C")
    address = re.search(r"http://(\S+)", forwarding.output)[1]
    assert "probe" in json.loads(fetch(address, "/api/serve/applications/"))["applications"]

    watching = watch(shop, "--interval", "2s")
    watching.wait_for_line("Nothing to heal.")
    began = time.time()
    signal_dashboard(shop, "SIGSTOP")
    code, text = status(shop)
    assert code == 1
    assert "dashboard: does not answer" in text
    assert watching.wait_for_line("Healing:", wedged, "unhealthy") - began >= THRESHOLD
    watching.wait_for_line("Healed.")
    stop(watching)
    assert shop.selected() != wedged
    assert f"{shop.selected()}: has the traffic" in watching.output
    shop.assert_settled("v1")

    assert "probe" in json.loads(fetch(address, "/api/serve/applications/"))["applications"]
    forwarding.wait_for_line(f"Forwarding to {shop.selected()}")
    printed = shop.command("rayservice", "dashboard", "shop", "-n", shop.namespace, "--print-token").finish()
    assert len(printed.output.strip()) == 64
    assert printed.output.strip() not in forwarding.output + watching.output + text
    forwarding.kill()
