"""A stale record, lost state, a lost proxy and a second deployer: `pulumi up` harms nothing that serves.

The tests share one deployment, which the last one destroys.
"""

import base64
import itertools
import json
import time

import pytest

from rayservice.model.merge import overlay
from testbed.load import Client
from tests.stack.configs import application, service
from tests.stack.harness import fetch, names, releases, wait_for

SECRETS = {"env": "hunter2-env", "template": "hunter2-template"}
NEW_CONNECTION = Client("sample", "/", keep_alive=False, ending="end")
MAX_OUTAGE = 5
MAX_TIME_TO_STOP = 10


class Serving:
    """A head with no workers, and two secrets. Each test may leave another release serving."""

    def __init__(self, stack):
        self.stack, self._numbers = stack, itertools.count(1)
        secret = {name: stack.encrypted(text) for name, text in SECRETS.items()}
        self._settings = {
            "env": {"TOKEN": secret["env"]},
            "template": {"metadata": {"annotations": {"example.com/key": secret["template"]}}},
            "rollout": {"readyTimeout": 90},
        }
        stack.deploy(self.config(self.next_release()))
        self.first_generation = stack.selected()
        self.first_record = stack.get("configmap", "shop-rayservice")["data"]

    def config(self, app, **rollout):
        return overlay(service(app, **self._settings), {"rollout": rollout})

    def without_template_secret(self):
        del self._settings["template"]
        return self.config(self.release)

    def next_release(self):
        """Returns a new release's name, and expects that release to serve from now on."""
        self.release = f"v{next(self._numbers)}"
        return self.release


@pytest.fixture(scope="module")
def serving(shared_stack):
    return Serving(shared_stack)


def assert_none_lost(load):
    print(load.summary())
    lost = load.lost
    assert not lost, f"{load.summary()}, over {lost[-1].ended - lost[0].began:.0f} s; the first: {lost[0]}"


def lose_state(stack):
    stack.pulumi("stack", "rm", "--yes", "--force", "--preserve-config")
    stack.pulumi("stack", "init", "--no-select")


def copy_state(stack, folder):
    """Copies the state to another backend, and returns the variables that select that backend."""
    (folder / "backend").mkdir()
    env = {"PULUMI_BACKEND_URL": f"file://{folder / 'backend'}"}
    stack.pulumi("stack", "export", "--file", str(folder / "state.json"))
    stack.pulumi("stack", "init", "--no-select", env=env)
    stack.pulumi("stack", "import", "--file", str(folder / "state.json"), env=env)
    return env


def resources(state):
    return {(item["type"], item.get("id")) for item in state["resources"] if "pulumi:providers:" not in item["type"]}


def assert_no_secret_shows(stack, said):
    data = stack.get("secret", stack.selected())["data"]
    tokens = [base64.b64decode(data[key]).decode() for key in ("auth_token", "control_token")]
    encoded = [base64.b64encode(text.encode()).decode() for text in SECRETS.values()]
    plain = said + json.dumps(stack.state())
    assert [text for text in (*SECRETS.values(), *encoded, *tokens, *data.values()) if text in plain] == []


def test_a_run_that_is_taken_over_in_its_gate_ends_within_seconds_and_says_why(serving, tmp_path):
    stack, old = serving.stack, serving.release
    copy = copy_state(stack, tmp_path)
    with stack.load() as load:
        stack.configure(serving.config(application("slow", start_seconds=600), readyTimeout=50))
        first = stack.start_up()
        first.wait_for_line("pods scheduled")
        stack.configure(serving.config(serving.next_release()))
        stack.env |= copy  # For the later tests too: this state will hold the generation that serves.
        second = stack.start_up()
        first.finish(succeeds=False)
        second.finish()
    late = first.began + first.seconds - second.wait_for_line(": starting")
    print(f"the first run ended {late:.1f} s after the second had started its generation")

    assert late < MAX_TIME_TO_STOP, first.output
    assert "Another `pulumi up` has taken over" in first.output
    assert "readyTimeout" not in first.output
    assert_none_lost(load)
    assert releases(load.results) == {old, serving.release}
    stack.assert_settled(serving.release)


def test_an_older_copy_of_the_record_is_corrected_from_what_serves(serving):
    stack = serving.stack
    if stack.selected() == serving.first_generation:
        stack.deploy(serving.config(serving.next_release()))
    generation, pods = stack.selected(), stack.pod_ids()
    restore = [{"op": "replace", "path": "/data", "value": serving.first_record}]
    with stack.load() as load:
        stack.kubectl("patch", "configmap", "shop-rayservice", "--type=json", "--patch", json.dumps(restore))
        stack.up()

    assert_none_lost(load)
    assert (stack.selected(), stack.pod_ids()) == (generation, pods)
    record = stack.record()
    assert (record["stable"], record.get("candidate"), set(record["generations"])) == (generation, None, {generation})
    stack.assert_settled(serving.release)
    assert stack.planned() == []


def test_traffic_goes_back_at_once_when_the_only_proxy_is_deleted_in_the_bake(serving):
    stack, old, pods = serving.stack, serving.stack.selected(), serving.stack.pod_ids()
    with stack.load() as load:
        stack.configure(serving.config("doomed", bake=45))
        up = stack.start_up()
        up.wait_for_line("baking")
        wait_for(lambda: fetch(stack.address()).startswith("doomed "), "the new generation to answer", 10)
        (head,) = names(stack.pods(f"ray.io/cluster={stack.selected()}"))

        def answers_since():
            """Only new connections count, since an idle client may never have left the old generation."""
            samples = [result for result in load.results if result.kind == NEW_CONNECTION.kind and not result.error]
            return [result.ended for result in samples if head not in result.answer]

        deleted = time.time()
        stack.kubectl("delete", "pod", head, "--grace-period=1", "--wait=false")
        # Each sample has a thread of its own, so one that hangs on the dead pod does not delay the next.
        wait_for(lambda: answers_since() or load.once(NEW_CONNECTION, 30), "answers to be back", 90)
        up.finish(succeeds=None)
    stack.configure(serving.config(serving.release))
    outage = min(answers_since()) - deleted
    outside = [result for result in load.lost if result.ended < deleted or result.began > deleted + MAX_OUTAGE]
    print(f"answers were back {outage:.1f} s after the deletion; {load.summary()}; {len(outside)} outside the gap")

    assert outage <= MAX_OUTAGE
    assert outside == []
    assert up.process.returncode != 0
    assert "failed the bake, and its traffic was put back" in up.output
    assert (stack.selected(), stack.pod_ids()) == (old, pods)
    stack.up()
    stack.assert_settled(serving.release)
    assert stack.pod_ids() == pods


@pytest.mark.parametrize("server_side_apply", ["true", "false"], ids=["provider-overwrites", "provider-refuses"])
def test_lost_state_takes_the_live_generation_back(serving, server_side_apply):
    """Without server-side apply this provider fails with AlreadyExists, as 4.29 and later always do."""
    stack = serving.stack
    if server_side_apply == "false":  # A Deployment that holds a secret is not imported, so it would be refused.
        stack.deploy(serving.without_template_secret())
    generation, pods, address, before = stack.selected(), stack.pod_ids(), stack.address(), resources(stack.state())
    assert ("kubernetes:apps/v1:Deployment", f"{stack.namespace}/{generation}-head") in before
    stack.configure(serving.config(serving.release), {"kubernetes:enableServerSideApply": server_side_apply})
    with stack.load() as load:
        lose_state(stack)
        up = stack.up(succeeds=None)

    assert_none_lost(load)
    assert up.process.returncode == 0, up.output
    assert (stack.selected(), stack.pod_ids(), stack.address()) == (generation, pods, address)
    assert resources(stack.state()) == before
    assert_no_secret_shows(stack, up.output)
    stack.assert_settled(serving.release)
    assert stack.planned() == []


def test_lost_state_and_a_changed_config_lose_nothing_and_leave_nothing_after_destroy(serving):
    stack, old = serving.stack, serving.release
    with stack.load() as load:
        lose_state(stack)
        up = stack.deploy(serving.config(serving.next_release()))

    assert_none_lost(load)
    assert releases(load.results) == {old, serving.release}
    assert_no_secret_shows(stack, up.output)
    stack.pulumi("destroy", "--yes", "--skip-preview")
    stack.assert_nothing_left()
