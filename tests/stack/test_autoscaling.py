"""Worker groups follow the demand, and neither that nor an update at the peak loses a request."""

import time
from contextlib import contextmanager

import pytest

from tests.stack.configs import AUTOSCALED, BURST, ONE_SLOT, WORKER, application, service
from tests.stack.harness import releases, wait_for
from tests.stack.watcher import Watcher

pytestmark = pytest.mark.long

SCALER = "pulumi-rayservice/scaler"
DRIVER = """
import socket, ray
ray.init(address="auto", namespace="test", log_to_driver=False)

@ray.remote(num_cpus=0, lifetime="detached")
class Holder:
    def where(self):
        return socket.gethostname()
"""


def config(release):
    """Each pod holds one replica, and the first is on the head. No node takes a pod of `gpu`."""
    nowhere = {"spec": {"nodeSelector": {"example.com/absent": "true"}}}
    grace_period = {"name": "RAYSERVICE_UNSCHEDULED_SECONDS", "value": "10"}
    return service(
        application(release, deployment=AUTOSCALED),
        head={"runReplicas": True, **ONE_SLOT},
        workers={
            "cpu": {**WORKER, **ONE_SLOT, "replicas": {"min": 0, "max": 3}},
            "gpu": {**WORKER, **ONE_SLOT, "replicas": {"min": 0, "max": 2}, "gpu": 1, "template": nowhere},
        },
        autoscaler={"idleTimeout": 10, "template": {"spec": {"containers": [{"name": "ray", "env": [grace_period]}]}}},
    )


@pytest.fixture(scope="module")
def deployed(shared_stack):
    shared_stack.kubectl("label", "namespace", shared_stack.namespace, "pod-security.kubernetes.io/enforce=restricted")
    shared_stack.deploy(config("v1"))
    return shared_stack


@pytest.fixture
def stack(deployed):
    yield deployed
    print(deployed.kubectl("get", "pods"), deployed.kubectl("logs", "--selector", SCALER, "--tail=60"))


def sizes(stack):
    found = stack.get("deployments", "--selector", f"ray.io/cluster={stack.selected()},ray.io/node-type=worker")
    return {item["metadata"]["labels"]["ray.io/group"]: item["spec"]["replicas"] for item in found}


def workers(stack, group="cpu"):
    return {pod["metadata"]["name"] for pod in stack.pods(f"ray.io/cluster={stack.selected()},ray.io/group={group}")}


def head(stack):
    (pod,) = stack.pods(f"ray.io/cluster={stack.selected()},ray.io/node-type=head")
    return pod["metadata"]["name"]


def replicas(stack):
    script = "cat /proc/[0-9]*/cmdline 2>/dev/null; true"
    pods = (head(stack), *workers(stack))
    return sum(stack.kubectl("exec", pod, "--", "sh", "-c", script).count("ray::ServeReplica") for pod in pods)


def drive(stack, code):
    return stack.kubectl("exec", head(stack), "--", "python", "-c", DRIVER + code).split()


def until(condition, what, timeout):
    """Polls slowly, since each look costs the node a process."""
    wait_for(lambda: condition() or time.sleep(1.5), what, timeout)


@contextmanager
def timed(what):
    began = time.time()
    yield
    print(f"{what}: {time.time() - began:.0f} s")


def test_the_scalers_account_can_do_no_more_than_it_must(stack):
    generation = stack.selected()
    account = f"--as=system:serviceaccount:{stack.namespace}:{generation}-scaler"
    own = f"deployments/{generation}-worker-cpu"
    allowed = [("get", own), ("patch", own, "--subresource=scale"), ("list", "pods"), ("patch", "pods")]
    refused = [
        *((verb, own) for verb in ("patch", "update", "delete")),
        *(("patch", f"deployments/{name}", "--subresource=scale") for name in (f"{generation}-head", "another")),
        *((verb, "pods") for verb in ("create", "delete")),
        ("create", "pods", "--subresource=exec"),
        ("list", "deployments"),
        ("patch", "replicasets"),
        ("get", "secrets"),
        ("patch", "services"),
        ("list", "pods", "--all-namespaces"),
    ]
    for request in (*allowed, *refused):
        stack.kubectl("auth", "can-i", account, *request, succeeds=request in allowed)
    assert stack.get("pod", head(stack))["spec"]["serviceAccountName"] == "default"


def test_only_pods_without_work_go_and_the_scaler_outlives_the_head(stack):
    scaler = stack.pod_ids(SCALER)
    # Ray plans a slot on the pod of `gpu`, until the scaler stops counting on that.
    start = """
Holder.options(name="gpu", num_gpus=1).remote()
holders = [Holder.options(name=name, resources={"slot": 1}).remote() for name in ("busy", "idle")]
print(*ray.get([holder.where.remote() for holder in holders], timeout=120))
"""
    busy, idle = drive(stack, start)[-2:]
    assert (sizes(stack), workers(stack)) == ({"cpu": 2, "gpu": 1}, {busy, idle})

    # Neither pod has a proxy, so neither is Ready. Left to itself, the ReplicaSet would now pick the busy one.
    stack.kubectl("annotate", "pod", busy, "controller.kubernetes.io/pod-deletion-cost=-100")
    drive(stack, "for name in ('gpu', 'idle'): ray.kill(ray.get_actor(name))")
    until(lambda: len(workers(stack)) == 1 and not workers(stack, "gpu"), "the idle and the pending pod to go", 90)
    assert (sizes(stack), workers(stack)) == ({"cpu": 1, "gpu": 0}, {busy})

    stack.kubectl("delete", "pod", head(stack))
    with timed("from losing the head to removing the worker that this left idle"):
        until(lambda: sizes(stack) == {"cpu": 0, "gpu": 0}, "the worker to be removed under a new head", 150)
    until(lambda: not workers(stack) and replicas(stack) == 1, "Serve to be back", 90)
    assert stack.pod_ids(SCALER) == scaler
    assert "Traceback" not in stack.kubectl("logs", "--selector", SCALER, "--tail=-1")


def test_a_burst_an_update_at_its_peak_and_the_way_back_lose_nothing(stack):
    old = stack.selected()
    with Watcher(stack.namespace) as watcher, stack.load() as load:
        assert sizes(stack) == {"cpu": 0, "gpu": 0}
        with stack.load(clients=BURST) as burst:
            answering = lambda: {result.answer.split()[1] for result in burst.results if not result.error}  # noqa: E731
            with timed("from the burst to answers of two new workers"):
                wait_for(lambda: len(answering()) == 3, "two workers to answer", 80)
            assert sizes(stack) == {"cpu": 2, "gpu": 0}

            stack.pulumi("refresh", "--yes", "--skip-preview", "--expect-no-changes")
            assert stack.planned() == []
            assert sizes(stack) == {"cpu": 2, "gpu": 0}

            stack.configure(config("v2"))
            up = stack.start_up()
            up.wait_for_line("has the traffic", timeout=240)
            new = stack.selected()
            assert (sizes(stack), replicas(stack)) == ({"cpu": 2, "gpu": 0}, 3)
            at_the_switch = workers(stack)
            up.finish()
            assert workers(stack) == at_the_switch

        with timed("from the end of the burst to no worker"):
            until(lambda: not workers(stack), "the workers to go", 150)
        assert sizes(stack) == {"cpu": 0, "gpu": 0}
    print(load.summary(), burst.summary())

    assert load.lost == burst.lost == []
    assert releases(load.results) == releases(burst.results) == {"v1", "v2"}
    # No pod of `gpu`, and no third of `cpu`, could ever have been Ready.
    assert old != new
    assert watcher.all_ready(new) < watcher.first_selected(new)
    assert watcher.all_ready(old) < watcher.first_selected(new)
    stack.assert_settled("v2")
    assert stack.generations("serviceaccounts,roles,rolebindings") == {new}
    stack.pulumi("refresh", "--yes", "--skip-preview", "--expect-no-changes")
    assert stack.planned() == []

    stack.kubectl("scale", "deployment", f"{new}-scaler", "--replicas=0")
    stack.up("--refresh")
    assert stack.get("deployment", f"{new}-scaler")["spec"]["replicas"] == 1
