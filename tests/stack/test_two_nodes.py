"""Two nodes, with NetworkPolicies enforced: updates, `kubectl drain`, and a node that is cut off during an update.

A silent node is marked as not ready after 25 s here, where Kubernetes' default is 50 s.
"""

import os
import time

import pytest

from rayservice.model.merge import overlay
from testbed import two_nodes
from testbed.layout import FIRST, SECOND
from testbed.load import Client
from tests.stack.configs import SLOW_CLIENTS, WORKER, application, service
from tests.stack.harness import CLIENTS, WORKERS, names, releases, wait_for
from tests.stack.steps import fail_the_bake

pytestmark = pytest.mark.long

GCS, DASHBOARD, SERVE, AGENT = 6379, 8265, 8000, 52400
ON_EVERY_POD = {"num_replicas": 2, "max_replicas_per_node": 1}
_CONNECT = """
import socket, sys
for port in sys.argv[2:]:
    try:
        socket.create_connection((sys.argv[1], int(port)), 3).close()
        print(port)
    except OSError:
        pass
"""


@pytest.fixture(scope="module", autouse=True)
def _second_node():
    with two_nodes.running():
        yield


def on(node):
    return {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": node.name}}}}


def spread(release, head=FIRST, worker=SECOND, **overrides):
    """A head and a worker, each with a proxy and a replica."""
    app = application(release, deployment=ON_EVERY_POD)
    pods = {"head": {**on(head), "runReplicas": True}, "workers": {"cpu": {**WORKER, **on(worker)}}}
    return service(app, **pods, **overrides)


def nodes_of(pods):
    return sorted(pod["spec"]["nodeName"] for pod in pods)


def start_outsider(stack, node):
    """A pod in the service's namespace that is no part of it."""
    name, placed = f"outsider-{node.name}", f'--overrides={{"spec": {{"nodeName": "{node.name}"}}}}'
    stack.kubectl("run", name, f"--image={os.environ['RAY_IMAGE']}", placed, "--", "sleep", "3600")
    stack.kubectl("wait", f"pod/{name}", "--for=condition=Ready", "--timeout=60s")
    return name


def open_ports(stack, source, target, ports=(GCS, SERVE, AGENT)):
    arguments = ("python", "-c", _CONNECT, target["status"]["podIP"], *map(str, ports))
    return {int(port) for port in stack.kubectl("exec", source, "--", *arguments).split()}


def test_an_update_loses_nothing_and_only_the_generation_reaches_its_gcs(stack):
    settings = {"ingress": {"host": stack.host}, "rollout": {"minDrain": 3}}
    stack.deploy(spread("v1", **settings))
    old = stack.pods()
    with stack.load(ingress=True, clients=CLIENTS + SLOW_CLIENTS) as load:
        stack.configure(spread("v2", head=SECOND, worker=FIRST, **settings))
        up = stack.up_with_held_requests(load, 10)
    print(f"the update took {up.seconds:.0f} s; {load.summary()}")

    assert load.lost == []
    assert min(result.ended for result in load.results if result.kind == "long") > up.wait_for_line("has the traffic")
    stack.assert_settled("v2")
    for pods in (old, stack.pods()):
        assert nodes_of(pods) == sorted([FIRST.name, SECOND.name])
        assert all(any(name in result.answer for result in load.results) for name in names(pods))

    head, (worker,) = stack.head(), names(stack.pods(WORKERS))
    outsiders = [start_outsider(stack, node) for node in (FIRST, SECOND)]
    ports = (GCS, DASHBOARD, SERVE, AGENT)
    assert open_ports(stack, worker, head, ports) == set(ports)
    for outsider in outsiders:
        assert open_ports(stack, outsider, head, ports) == {SERVE}

    stack.kubectl("delete", "networkpolicies", "--all")
    wait_for(lambda: GCS in open_ports(stack, outsiders[0], head), "the GCS to be open without the policy", 30)


def test_serve_from_keeps_others_out_and_lets_a_failed_generation_forward(stack):
    clients = {"ipBlock": {"cidr": f"{FIRST.address}/{128 if ':' in FIRST.address else 32}"}}
    policy = {"networkPolicy": {"serveFrom": [clients]}}
    stack.deploy(service("v1", head=on(SECOND), **policy))
    assert open_ports(stack, start_outsider(stack, FIRST), stack.head()) == set()

    with stack.load() as load:
        fail_the_bake(stack, service("v2", head=on(FIRST), **policy), "turn_sour", back_to="v1")
    print(load.summary())

    assert load.lost == []
    assert releases(load.results) == {"v1", "v2"}


def test_draining_a_node_loses_nothing(stack):
    second = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [SECOND.name]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": second}]}
    workers = {**WORKER, "replicas": 2, "template": {"spec": {"affinity": {"nodeAffinity": preferred}}}}
    settings = {"service": {"excludeHead": True}, "ingress": {"host": stack.host}, "rollout": {"minDrain": 3}}
    stack.deploy(
        service(application("v1", deployment=ON_EVERY_POD), head=on(FIRST), workers={"cpu": workers}, **settings)
    )
    evicted = stack.ready_pods(WORKERS)
    assert nodes_of(evicted) == [SECOND.name] * 2

    try:
        with stack.load(ingress=True, clients=(*CLIENTS, *SLOW_CLIENTS[:3])) as load:
            for _ in range(4):
                load.once(Client("long", "/?sleep=12", ending="end"), 60)
            began = time.time()
            stack.kubectl("drain", SECOND.name, "--delete-emptydir-data", "--force", "--timeout=5m")
            seconds = time.time() - began
            wait_for(lambda: len(stack.ready_pods(WORKERS)) == 2, "both replicas to have moved")
    finally:
        stack.kubectl("uncordon", SECOND.name)
    print(f"the drain took {seconds:.0f} s; {load.summary()}")

    assert load.lost == []
    assert nodes_of(stack.pods()) == [FIRST.name] * 3
    assert all(any(name in result.answer for result in load.results) for name in names(evicted))


PATIENCE = 10
CUT_CLIENTS = [client._replace(patience=PATIENCE) for client in CLIENTS]
CUT_ROLLOUT = {"drainTimeout": 20, "stopTimeout": 10, "readyTimeout": 75}
MAX_SECONDS_TO_END = 330


class Cut:
    """The release `near` runs on the first node. Of `far`, the worker or both pods run on the second."""

    def __init__(self, stack, whole):
        self.stack = stack
        self.near = spread("near", worker=FIRST, rollout=CUT_ROLLOUT)
        self.far = spread("far", head=SECOND if whole else FIRST, rollout=CUT_ROLLOUT)

    def update(self, config, when, before=None):
        """Cuts the node off at the line `when`, until `pulumi up` has ended and `near` has been seen to serve."""
        stack = self.stack
        stack.configure(config)
        with stack.load(clients=CUT_CLIENTS) as self.load:
            if before:
                before(self.load)
            up = stack.start_up()
            up.wait_for_line(when)
            with two_nodes.cut_off():
                self.at = time.time()
                try:
                    up.process.wait(MAX_SECONDS_TO_END)
                finally:
                    print("".join(f"{moment - self.at:4.0f} s {line}" for moment, line in up.lines))
                ended = time.time()
                with stack.load(clients=CUT_CLIENTS) as afterwards:
                    time.sleep(5)
        lost = self.load.lost
        last = f", the last sent {max(result.began for result in lost) - self.at:.0f} s after the cut" if lost else ""
        print(f"exit code {up.process.returncode}, {ended - self.at:.0f} s after the cut; {self.load.summary()}{last}")
        assert afterwards.lost == []
        assert releases(afterwards.results) == {"near"}
        assert [result for result in lost if result.ended < self.at] == []
        return up.finish(succeeds=None)

    def converge(self, config, release):
        """With the node back."""
        self.stack.kubectl("wait", f"node/{SECOND.name}", "--for=condition=Ready", "--timeout=120s")
        with self.stack.load() as load:
            self.stack.deploy(config)
        assert load.lost == []
        self.stack.assert_settled(release)
        assert self.stack.planned() == []


@pytest.mark.parametrize("whole", [False, True], ids=["worker", "generation"], scope="class")
class TestCutOff:
    """Each test begins with what the one before it ends with, to save starting Ray."""

    @pytest.fixture
    def cut(self, class_stack, whole):
        return Cut(class_stack, whole)

    def test_in_the_gate_the_update_fails_and_nothing_is_lost(self, cut):
        cut.stack.deploy(cut.near)
        pods = cut.stack.pod_ids()

        up = cut.update(cut.far, when="1/1 workers joined")

        assert up.process.returncode != 0
        assert "failed the gate" in up.output or "could not be observed" in up.output
        assert "has the traffic" not in up.output
        assert cut.load.lost == []
        assert pods <= cut.stack.pod_ids()
        cut.converge(cut.far, "far")

    def test_in_the_drain_the_update_succeeds_and_only_connections_to_the_old_generation_are_lost(self, cut):
        cut.stack.deploy(cut.far)
        old = cut.stack.selected()
        held = Client("held", "/?stream=held", ending="end")

        up = cut.update(cut.near, when=f"{old}: draining", before=lambda load: load.once(held, PATIENCE))

        assert up.process.returncode == 0
        assert "was not quiet within rollout.drainTimeout" in up.output
        assert "gave no count" in up.output
        # A client that has lost a request connects again, and then reaches the new generation.
        assert (
            len([result for result in cut.load.lost if result.kind != held.kind])
            <= sum(client.keep_alive for client in CUT_CLIENTS) + 1
        )
        assert [result for result in cut.load.lost if result.kind == "new" and result.began > cut.at] == []
        cut.converge(cut.near, "near")

    def test_in_the_bake_the_traffic_goes_back(self, cut):
        cut.stack.deploy(cut.near)
        pods = cut.stack.pod_ids()

        up = cut.update(overlay(cut.far, {"rollout": {"bake": 60}}), when="baking")

        assert up.process.returncode != 0
        assert "traffic was put back" in up.output
        # Kubernetes sends connections to a node until it marks it as not ready, and an idle client finds out later.
        noticed = cut.at + two_nodes.NODE_GRACE_SECONDS + 15
        assert [result for result in cut.load.lost if result.began > noticed and result.kind != "idle"] == []
        assert len([result for result in cut.load.lost if result.began > noticed]) <= 2
        assert pods <= cut.stack.pod_ids()
        cut.converge(cut.near, "near")
