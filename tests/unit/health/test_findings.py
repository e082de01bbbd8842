from dataclasses import replace
from math import inf

import pytest

from rayservice.health import findings
from rayservice.state import names
from rayservice.state.observations import (
    Application,
    Container,
    Deployment,
    Eviction,
    LiveGroup,
    Pod,
    RayNode,
    Report,
    Serve,
    Snapshot,
)
from rayservice.state.reasons import Reason

RUNNING = (Container("ray", running=True),)
HEAD = Pod("head", {names.GROUP_LABEL: "headgroup"}, "ip-1", scheduled=True, ready=True, containers=RUNNING)
WORKER = replace(HEAD, name="worker", labels={names.GROUP_LABEL: "cpu"}, ip="ip-2")
NODES = (RayNode("ip-1", {"CPU": 1}), RayNode("ip-2", {"CPU": 1}))
NO_DRIVER_YET = "driver name secrets-store.csi.k8s.io not found in the list of registered CSI drivers"


def snapshot(*pods, groups=(), **seen):
    return Snapshot(groups, pods or (HEAD, WORKER), **seen)


def with_container(**state):
    return snapshot(replace(HEAD, containers=(Container("ray", **state),)))


def waiting(reason, message=""):
    return with_container(waiting_reason=reason, waiting_message=message)


def cannot_create(why):
    return snapshot(groups=(LiveGroup("shop-1", "cpu", 1, "", why),))


def of_stand(status="RUNNING", *, to_target=True, **stand):
    deployment = Deployment("fruit", "Stand", **{"status": "HEALTHY", "replica_states": ("RUNNING",), **stand})
    serve = Serve({"fruit": Application("fruit", status, "of the application", (deployment,))})
    return list(findings.of_applications(snapshot(serve=serve, nodes=NODES), ["fruit"], to_target=to_target))


@pytest.mark.parametrize(
    ("seen", "text", "grace"),
    [
        (waiting("ErrImagePull", "ray:9: not found"), "cannot pull its image: ray:9: not found", 0),
        (waiting("ImagePullBackOff", "pull access denied"), "cannot pull its image", 0),
        (waiting("InvalidImageName"), "cannot pull its image", 0),
        (waiting("ErrImagePull", "i/o timeout"), "i/o timeout", inf),
        (replace(waiting("ImagePullBackOff"), failed_pulls={("head", "ray"): 2, ("head", "logs"): 9}), "pull", inf),
        (replace(waiting("ImagePullBackOff"), failed_pulls={("head", "ray"): 3}), "cannot pull its image", 0),
        (waiting("CreateContainerConfigError", 'secret "hf" not found'), 'secret "hf" not found', 5),
        (with_container(restarts=1, exit_code=1, exit_reason="Error"), "last with exit code 1 (Error)", 0),
        (with_container(restarts=3, exit_code=0, waiting_reason="CrashLoopBackOff"), "keeps crashing", 0),
        (snapshot(replace(HEAD, scheduler_message="Insufficient cpu")), "unschedulable: Insufficient cpu", inf),
        (snapshot(mount_failures={"head": 'configmap "x" not found'}), "cannot mount a volume", 10),
        (snapshot(mount_failures={"head": 'for volume "a" : secret "hf" not found'}), "cannot mount", 10),
        (snapshot(mount_failures={"head": "references non-existent secret key: token"}), "cannot mount", 10),
        (snapshot(mount_failures={"head": "configmap references non-existent config key: a"}), "cannot mount", 10),
        (snapshot(mount_failures={"head": NO_DRIVER_YET}), "cannot mount a volume", inf),
        (snapshot(mount_failures={"head": "timed out waiting"}), "cannot mount a volume", inf),
        (cannot_create("exceeded quota: gpus"), "group cpu cannot create pods", inf),
        (cannot_create("violates PodSecurity"), "violates PodSecurity", 5),
    ],
)
def test_trouble_with_a_pod_and_how_long_it_is_tolerated(seen, text, grace):
    (finding,) = findings.of_pods(seen)
    assert text in finding.text
    assert finding.grace == grace


@pytest.mark.parametrize(
    "seen",
    [
        snapshot(),
        waiting("ContainerCreating"),
        with_container(exit_code=1),
        with_container(running=True, restarts=2, exit_code=1),
        with_container(exit_code=0, exit_reason="Completed", restarts=1),
    ],
    ids=["well", "starting", "a first crash", "recovered", "an init container that has ended"],
)
def test_what_is_no_trouble_with_a_pod(seen):
    assert list(findings.of_pods(seen)) == []


def test_a_kill_for_memory_is_seen_with_or_without_a_restart():
    (restarted,) = findings.of_memory(with_container(running=True, exit_reason="OOMKilled"))
    (silent,) = findings.of_memory(snapshot(reports={"head": None, "worker": Report(oom_kills=1)}))
    assert restarted.text.endswith("Raise the memory of the head")
    assert silent.text.endswith("Raise the memory of group cpu")
    assert restarted.grace == silent.grace == 0


@pytest.mark.parametrize(
    ("reason", "message", "grace"),
    [
        ("Evicted", "Pod ephemeral local storage usage exceeds the total limit of containers 5Ki.", 0),
        ("Evicted", 'Container ray exceeded its local ephemeral storage limit "20Mi".', 0),
        ("Evicted", 'Usage of EmptyDir volume "models" exceeds the limit "1Gi".', 0),
        ("Evicted", "The node was low on resource: memory. Container ray was using 9Gi, which exceeds its", inf),
        ("UnexpectedAdmissionError", "Pod was rejected: no healthy devices present", inf),
    ],
)
def test_an_eviction_is_a_fault_only_if_another_node_would_not_help(reason, message, grace):
    (finding,) = findings.of_evictions([Eviction("a", "gpu", "Evicted", ""), Eviction("b", "gpu", reason, message)])
    assert finding.text == f"the kubelet ended pod b ({reason}), as it did 1 more of group gpu: {message}"
    assert finding.grace == grace


def test_a_pod_counts_once_it_is_a_node_of_the_ray_cluster():
    def texts(**seen):
        groups = tuple(LiveGroup("shop-a", name, 1, "") for name in ("headgroup", "cpu"))
        return [item.text for item in findings.of_nodes(snapshot(groups=groups, **seen), {"headgroup": 1, "cpu": 1})]

    assert texts(serve=Serve(), nodes=NODES) == []
    assert texts(serve=Serve(), nodes=NODES[:1]) == ["0 of 1 pods of group cpu have joined the Ray cluster"]
    assert texts(dashboard_error="refused") == ["Ray's dashboard does not answer: refused"]


def test_running_is_not_enough():
    assert of_stand() == []
    (finding,) = of_stand(replica_states=("STARTING",), message="waiting for a GPU\nand more")
    assert finding.text == "deployment Stand of application fruit has 0 of 1 replicas: waiting for a GPU"
    assert not finding.is_fault


@pytest.mark.parametrize(
    ("states", "unplaced", "expected"),
    [
        (("RUNNING", "STOPPING"), 1, True),
        (("RUNNING", "STOPPING"), 0, False),
        (("STARTING", "STOPPING"), 1, False),
        (("RUNNING", "STOPPING", "STOPPING"), 1, False),
        (("RUNNING",), 0, False),
    ],
)
def test_a_replica_that_never_had_a_node_is_not_waited_for(states, unplaced, expected):
    stand = Deployment("fruit", "Stand", "UPDATING", replica_states=states, unplaced=unplaced)
    serve = Serve(applications={"fruit": Application("fruit", "DEPLOYING", deployments=(stand,))})
    assert findings.waits_only_for_unplaced(snapshot(serve=serve)) == expected


def test_a_scale_up_holds_back_a_new_generation_only():
    assert of_stand(target=3, to_target=False) == []
    assert [item.text[-19:] for item in of_stand(target=3)] == ["has 1 of 3 replicas"]


def test_a_failure_is_told_once_with_the_message_that_holds_the_traceback():
    application = Application(
        "fruit", "DEPLOY_FAILED", "vague", (Deployment("fruit", "Stand", "DEPLOY_FAILED", "why"),)
    )
    seen = snapshot(serve=Serve({"fruit": application}))
    assert [(item.grace, item.detail) for item in findings.of_applications(seen, ["fruit"], to_target=True)] == [
        (0, "why")
    ]
    assert [(item.grace, item.detail) for item in of_stand("DEPLOY_FAILED")] == [(0, "of the application")]


def test_a_missing_application_or_a_status_of_a_newer_ray_is_waited_for():
    found = [*of_stand("PONDERING"), *findings.of_applications(snapshot(serve=Serve()), ["calc"], to_target=True)]
    assert [item.text for item in found] == ["application fruit is PONDERING", "application calc has not been deployed"]
    assert not any(item.is_fault for item in found)


@pytest.mark.parametrize(
    ("status", "ready", "selector", "subjects"),
    [
        ("HEALTHY", True, WORKER.labels, []),
        ("STARTING", True, HEAD.labels, ["proxy ip-2"]),
        ("HEALTHY", False, HEAD.labels, ["proxy ip-2"]),
        ("DRAINING", False, HEAD.labels, []),
        ("DRAINING", False, WORKER.labels, ["endpoints"]),
    ],
)
def test_proxies_must_be_healthy_in_ready_pods(status, ready, selector, subjects):
    serve = Serve(proxies=(("ip-1", "HEALTHY"), ("ip-2", status), ("ip-of-a-lost-pod", "UNHEALTHY")))
    seen = snapshot(HEAD, replace(WORKER, ready=ready), serve=serve)
    assert [item.subject for item in findings.of_proxies(seen, selector)] == subjects


@pytest.mark.parametrize(
    ("routes_to", "has_route", "door_states", "waits"),
    [
        (frozenset(), True, ("RUNNING",), True),
        (frozenset({"stopped", "of another application"}), True, ("RUNNING",), True),
        (frozenset({"door"}), True, ("RUNNING",), False),
        (None, True, ("RUNNING",), False),
        (frozenset(), False, ("RUNNING",), False),
        (frozenset(), True, (), False),
    ],
)
def test_haproxy_must_have_a_replica_of_each_application_that_it_can_have(routes_to, has_route, door_states, waits):
    door = Deployment("fruit", "Door", "HEALTHY", replica_states=door_states, replica_ids=frozenset({"door"}))
    stand = Deployment("fruit", "Stand", "HEALTHY", replica_states=("RUNNING",), replica_ids=frozenset({"stand"}))
    serve = Serve({"fruit": Application("fruit", "RUNNING", deployments=(door, stand), has_route=has_route)})
    reports = {"head": Report(routes_to=frozenset({"door"})), "worker": Report(routes_to=routes_to)}
    found = findings.of_haproxies(snapshot(serve=serve, reports=reports))
    assert [item.subject for item in found] == ["HAProxy of worker for fruit"] * waits


def test_a_long_traceback_keeps_its_first_line_and_its_end_without_colours():
    detail = "\n".join(f"\x1b[36mline {number}\x1b[39m" for number in range(100))
    lines = findings.Finding(Reason.UNHEALTHY, "subject", "it failed", detail=detail).in_full().splitlines()
    assert lines == ["it failed", "    line 0", "    ...", *(f"    line {number}" for number in range(70, 100))]


@pytest.mark.parametrize(("attempts", "fails"), [("aaaaa", False), ("abc", False), ("abcd", True)])
def test_a_replica_that_serve_retries_for_ever_is_a_fault_but_a_slow_second_try_is_not(attempts, fails):
    seen, message = {}, "A replica failed to start with exception. Retrying. Error:\nRuntimeError: no licence"
    for attempt in attempts:
        states, ids = ("RUNNING", "STARTING"), frozenset({"first", attempt})
        stand = Deployment("fruit", "Stand", "UPDATING", message, 2, 2, states, replica_ids=ids)
        serve = Serve({"fruit": Application("fruit", "DEPLOYING", "", (stand,))})
        found = list(findings.of_failed_starts(snapshot(serve=serve), seen))
    assert [(item.grace, "no licence" in item.in_full()) for item in found] == [(0, True)] * fails
