"""Nothing that happens to `pulumi up` takes the service down, and the next run converges."""

import itertools
import json
import signal
import time

import pytest

from testbed.cluster import restart_api_server
from testbed.load import Client
from tests.stack.configs import application, service
from tests.stack.harness import end_processes, releases, wait_for

long = pytest.mark.long
_numbers = itertools.count(1)

# What `pulumi up` prints as each step begins.
STEPS = {
    "create": ("kubernetes:apps/v1:Deployment", "creating"),
    "gate": ("pods scheduled", "probe DEPLOYING"),
    "switch": ("passed the gate",),
    "bake": ("baking",),
    "drain": ("in flight",),
    "delete": ("kubernetes:apps/v1:Deployment", "deleting"),
}


def config(release, **overrides):
    return service(release, **{"rollout": {"bake": 2}, **overrides})


class Serving:
    """A service under load. Each test may leave another release serving."""

    def __init__(self, stack):
        self.stack, self.release = stack, "v0"

    def next_release(self):
        return f"v{next(_numbers)}"

    def converge_on(self, release, *flags):
        self.stack.deploy(config(release), *flags)
        self.stack.assert_settled(release)
        self.release = release


@pytest.fixture(scope="module")
def deployed(shared_stack):
    shared_stack.without_refresh()  # A refresh would hide the paths on which Pulumi's state is wrong.
    serving = Serving(shared_stack)
    serving.converge_on(serving.release)
    return serving


@pytest.fixture
def serving(deployed):
    with deployed.stack.load() as deployed.load:
        yield deployed
    print(deployed.load.summary())
    assert deployed.load.lost == []
    assert "bad" not in releases(deployed.load.results)


@pytest.mark.parametrize(
    ("step", "then"),
    [
        *(
            pytest.param(step, then, marks=() if (step, then) in (("create", "revert"), ("bake", "revert")) else long)
            for step in STEPS
            for then in ("revert", "same")
        ),
        pytest.param("bake", "third", marks=long),
    ],
)
def test_kill_9(serving, step, then):
    stack, old, new = serving.stack, serving.stack.selected(), serving.next_release()
    if step == "drain":
        serving.load.once(Client("long", "/?hold", ending="end"), 600)
    stack.configure(config(new))
    up = stack.start_up()
    up.wait_for_line(*STEPS[step])
    up.kill()
    if step == "drain":
        stack.end_held_requests(old)
    stack.pulumi("cancel", "--yes")

    serving.converge_on({"revert": serving.release, "same": new, "third": serving.next_release()}[then])

    if then == "revert" and step != "delete":
        assert stack.selected() == old


@long
def test_a_provider_whose_cli_has_died_writes_nothing_more(serving):
    stack, old, new = serving.stack, serving.stack.selected(), serving.next_release()
    stack.configure(config(new))
    up = stack.start_up()
    up.wait_for_line(*STEPS["gate"])
    orphans = up.kill(plugins_too=False)
    try:
        record = stack.record()
        (pending,) = stack.generations() - {old}
        wait_for(lambda: stack.replicas(pending) == 1, "the new generation to be fit for traffic")
        time.sleep(8)
        assert (stack.selected(), stack.record()) == (old, record)
    finally:
        end_processes(orphans)
    stack.pulumi("cancel", "--yes")
    serving.converge_on(new)


@pytest.mark.parametrize(
    ("presses", "step"), [(1, "gate"), pytest.param(2, "gate", marks=long), pytest.param(1, "bake", marks=long)]
)
def test_ctrl_c(serving, presses, step):
    """The wait would last for minutes, so a run that ends at all has heard the signal."""
    stack, new = serving.stack, serving.next_release()
    slow = application(new, start_seconds=600) if step == "gate" else new
    stack.configure(config(slow, rollout={"bake": "10m"}))
    up = stack.start_up()
    up.wait_for_line(*(("pods scheduled",) if step == "gate" else STEPS[step]))
    pressed = time.time()
    for _ in range(presses):
        up.process.send_signal(signal.SIGINT)
        time.sleep(0.02)
    up.finish(succeeds=False)
    print(f"stopped {time.time() - pressed:.1f} s after Ctrl-C")

    assert presses == 2 or "Cancelled." in up.output
    serving.converge_on(serving.release)


def test_continue_on_error_with_a_failed_gate(serving):
    stack, old, pods = serving.stack, serving.stack.selected(), serving.stack.pod_ids()
    up = stack.deploy(config("bad", rollout={"readyTimeout": 1}), "--continue-on-error", succeeds=False)

    assert "failed the gate" in up.output
    assert (stack.selected(), stack.pod_ids()) == (old, pods)
    serving.converge_on(serving.release)
    assert stack.pod_ids() == pods


FAILING_UPSTREAM = """
import json, pulumi, pulumi.dynamic
from rayservice import RayService

class Failing(pulumi.dynamic.ResourceProvider):
    def create(self, props):
        raise Exception("the build failed")

class Image(pulumi.dynamic.Resource):
    pass

args = json.loads(pulumi.Config().require("services"))["shop"]
image = Image(Failing(), "image", {"ref": None})
RayService("shop", {**pulumi.Config().require_object("defaults"), **args, "image": image.ref})
"""


def test_continue_on_error_with_a_failed_upstream_resource(serving):
    stack, address, pods = serving.stack, serving.stack.address(), serving.stack.pod_ids()
    program = stack.folder / "__main__.py"
    original = program.read_text()
    program.write_text(FAILING_UPSTREAM)
    try:
        up = stack.up("--continue-on-error", succeeds=False)
    finally:
        program.write_text(original)

    assert "the build failed" in up.output
    assert (stack.address(), stack.pod_ids()) == (address, pods)
    serving.converge_on(serving.release)
    assert stack.pod_ids() == pods


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("Deployment", "-head"),
        *(pytest.param(*case, marks=long) for case in [("Guard", ""), ("Service", "-serve-svc"), ("Rollout", "")]),
    ],
)
def test_target(serving, kind, name):
    stack, pods = serving.stack, serving.stack.pod_ids()
    stack.deploy(config("bad"), "--target", stack.urn(kind, name), succeeds=None)

    assert stack.pod_ids() == pods
    serving.converge_on(serving.release)
    assert stack.pod_ids() == pods


def test_target_leaves_a_sound_state_when_it_passes_a_new_service_over(serving):
    stack = serving.stack
    stack.configure(config(serving.release), added=config("added"))
    stack.up("--target", stack.urn("Rollout", "::shop"), succeeds=None)

    resources = stack.state()["resources"]
    assert {item["parent"] for item in resources if "parent" in item} <= {item["urn"] for item in resources}
    serving.converge_on(serving.release)


@pytest.mark.parametrize(
    ("kind", "name", "succeeds"),
    [
        ("Deployment", "-head", False),
        ("Service", "-serve-svc", False),
        *(
            pytest.param(*case, marks=long)
            for case in [
                ("Secret", "", False),
                ("ConfigMap", "-record", False),
                ("Guard", "", False),
                ("Rollout", "", True),
            ]
        ),
    ],
)
def test_replace(serving, kind, name, succeeds):
    stack, address, pods = serving.stack, serving.stack.address(), serving.stack.pod_ids()
    up = stack.up("--replace", stack.urn(kind, name), succeeds=succeeds)
    print(up.output.partition("Diagnostics:")[2])

    assert (stack.address(), stack.pod_ids()) == (address, pods)
    assert stack.planned() == []


def test_refresh(serving):
    stack, pods = serving.stack, serving.stack.pod_ids()
    stack.deploy(config("bad", rollout={"readyTimeout": 1}), succeeds=False)
    stack.pulumi("refresh", "--yes", "--skip-preview")
    serving.converge_on(serving.release)
    stack.pulumi("refresh", "--yes", "--skip-preview")

    assert stack.planned() == []
    assert stack.pod_ids() == pods


@long
def test_a_service_update_that_the_api_rejects(serving):
    stack, pods = serving.stack, serving.stack.pod_ids()
    rejected = config("bad", service={"spec": {"externalTrafficPolicy": "Local"}})
    for flags in ((), ("--continue-on-error",)):
        assert "externalTrafficPolicy" in stack.deploy(rejected, *flags, succeeds=False).output
        assert stack.pod_ids() == pods
    serving.converge_on(serving.release)


EXEC_PLUGIN = """
import json, pathlib, sys
status = {"token": pathlib.Path(sys.argv[1]).read_text()}
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""


def test_an_api_server_restart_and_an_expired_token_during_the_gate(serving, tmp_path):
    stack, new = serving.stack, serving.next_release()
    token = tmp_path / "token"
    token.write_text(stack.token_for("first"))
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "interactiveMode": "Never",
        "command": "python",
        "args": ["-c", EXEC_PLUGIN, str(token)],
    }
    stack.configure(config(new))
    up = stack.start_up(env={"KUBECONFIG": str(stack.kubeconfig(tmp_path / "config", user={"exec": plugin}))})
    up.wait_for_line("pods scheduled")
    token.write_text(stack.token_for("second"))
    stack.kubectl("delete", "serviceaccount", "first")
    restart_api_server(down_for=8)
    up.finish()

    stack.assert_settled(new)
    serving.release = new


@long
def test_the_guard_fails_closed_and_has_an_override(serving, tmp_path):
    stack, generation, pods = serving.stack, serving.stack.selected(), serving.stack.pod_ids()
    unreachable = {"KUBECONFIG": str(stack.kubeconfig(tmp_path / "config", server="https://127.0.0.1:1"))}
    remove = ("destroy", "--yes", "--skip-preview", "--target", stack.urn("Guard", ""))
    # Only the Guard is to go, so the state must not say that anything depends on it.
    state = {"version": 3, "deployment": stack.state()}
    for resource in state["deployment"]["resources"]:
        resource["dependencies"] = [urn for urn in resource.get("dependencies", []) if ":Guard::" not in urn]
    (tmp_path / "state").write_text(json.dumps(state))
    stack.pulumi("stack", "import", "--file", str(tmp_path / "state"))

    assert "has the Service's traffic" in stack.pulumi(*remove, succeeds=False).output
    refused = stack.pulumi(*remove, succeeds=False, env=unreachable).output
    assert "out of reach" in refused
    assert f"RAYSERVICE_FORCE_DELETE={generation}" in refused
    stack.pulumi(*remove, env={**unreachable, "RAYSERVICE_FORCE_DELETE": generation})

    serving.converge_on(serving.release)
    assert stack.pod_ids() == pods
