"""What 063d03c read wrongly is read rightly, and a service that it deployed is left as it is."""

import json
import subprocess
from types import SimpleNamespace

import pytest

from rayservice.manifests.generation import generation_objects
from rayservice.manifests.metadata import Placement
from rayservice.manifests.shared import shared_objects
from rayservice.model.balancers import NLB_PREFIX, NLB_TARGET_TYPE
from rayservice.planner.choice import Chooser
from rayservice.planner.deployed import deployed_of, with_deployed_timings
from rayservice.planner.planner import make_plan_offline
from rayservice.state.generation import Stage
from tests.unit.raw_configs import ROOT, config, group, identity, load, manifest, warnings

DASHBOARD = {"name": "dashboard", "containerPort": 8265}
AUTO_MODE = {"type": "LoadBalancer", "spec": {"loadBalancerClass": "eks.amazonaws.com/nlb"}}


def initialised(script, **beside):
    container = {"name": "a", "image": "busybox", "command": ["sh", "-c", script]}
    return {"manifest": manifest(worker=group("w", {"initContainers": [container]})), **beside}


def test_a_version_that_repeats_the_manifests_tag_does_not_outlive_that_image():
    raw = manifest(head=group("h", image="example.org/shop:2.44.1-py311"))
    raw["spec"]["rayClusterConfig"]["rayVersion"] = "2.44.1"
    assert load({"manifest": raw, "image": "example.org/shop:2.61.0-py311"}).ray_version == "2.61.0"


def init_containers(raw):
    return load(raw).groups[1].pod()["spec"].get("initContainers", [])


@pytest.mark.parametrize(
    "script",
    [
        "until nslookup $RAY_IP.$(cat /run/namespace).svc.cluster.local; do echo waiting for it; sleep 2; done",
        'while :; do\n if ray health-check --address $FQ_RAY_IP:1 >/dev/null 2>&1; then echo "a; b"; break; fi\ndone',
        "until curl -sf http://${RAY_IP}:8265; do sleep 1; done",
    ],
)
def test_an_init_container_that_only_waits_is_left_out(script):
    assert init_containers(initialised(script)) == []
    assert load(initialised(script)).earlier is None


@pytest.mark.parametrize(
    ("script", "warns"),
    [
        ("tar xf /in/a.tar -C /out && echo $RAY_IP", False),
        ("echo $FQ_RAY_IP > /out/head", False),
        ("curl -o /out/a http://$RAY_IP:9000/a", False),
        ("curl --output /out/a http://$RAY_IP:9000/a", False),
        ("curl -sf --remote-name http://$RAY_IP:9000/a", False),
        ("curl -X POST -d @/in/a.json http://$RAY_IP:9000/register", False),
        ("nslookup $RAY_IP; X=$(/fetch.sh)", True),
        ('nslookup $RAY_IP; echo "$(cp -r /in /out)"', True),
        ("until nslookup $RAY_IP; do sleep 1; done; cp /in/a /out", True),
    ],
)
def test_one_that_does_more_is_kept_and_told_the_heads_address(script, warns):
    (container,) = init_containers(initialised(script))
    assert container["command"][-1] == script
    assert {"name": "RAY_IP", "value": "$(RAY_CLUSTER_NAME)-head"} in container["env"]
    assert bool(warnings(initialised(script))) == warns


def chosen(service, running, monkeypatch, by_063d03c=True):
    """The plan for `service` where a healthy generation named old runs `running`."""
    head = json.loads((ROOT / "tests/released/063d03c/head-deployment.json").read_text())
    if not by_063d03c:
        head = generation_objects(Placement(running, "ml", "owner"), "old", b"key")["head"]
    entry = SimpleNamespace(owner="owner", identity=identity(running), stage=Stage.NEW, revision=1)
    roles = {"stable": "old", **dict.fromkeys(("candidate", "standby", "phase", "strategy"))}
    record = SimpleNamespace(generations={"old": entry}, deleted=[], **roles)
    monkeypatch.setattr("rayservice.planner.choice.edits_and_deletions", lambda *_: iter(()))
    cluster, live = SimpleNamespace(namespace="ml", get=lambda *_: head), SimpleNamespace(generations=[])
    return Chooser(cluster, record, live, "owner", b"key", lambda: None).plan_for(service)


def test_a_kept_init_container_waits_for_the_next_generation(monkeypatch):
    running, same = load({"manifest": manifest()}), load(initialised("cp a b; echo $RAY_IP"))
    plan = chosen(same, running, monkeypatch)
    assert (plan.generation, plan.identity) == ("old", identity(running))
    assert chosen(same, running, monkeypatch, by_063d03c=False).generation != "old"
    changed = load(initialised("cp a b; echo $RAY_IP", epoch="2"))
    assert chosen(changed, running, monkeypatch).identity == identity(changed) != identity(changed.earlier)


def test_a_checkout_on_windows_is_the_same_generation_as_on_linux(tmp_path, monkeypatch):
    code = tmp_path / "code"
    code.mkdir()
    files = {"run.sh": b"a\nb\n", "é.py": b"c\n", "dos.txt": b"d\r\n", "a.bat": b"e\n"}
    for name, content in files.items():
        (code / name).write_bytes(content)
    (code / "run.sh").chmod(0o755)
    for command in (["init", "-q"], ["-c", "core.autocrlf=false", "add", "."]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True)
    on_linux = load(config(code="code"), tmp_path)

    for name in ("run.sh", "é.py"):
        (code / name).write_bytes(files[name].replace(b"\n", b"\r\n"))
    (code / "run.sh").chmod(0o644)
    (code / "a.bat").chmod(0o755)  # Python on Windows goes by the extension.
    as_released = load(config(code="code"), tmp_path)
    monkeypatch.setattr("rayservice.config.code.ON_WINDOWS", True)
    on_windows = load(config(code="code"), tmp_path)

    assert on_windows.code == on_linux.code != as_released.code
    assert [chosen(on_windows, running, monkeypatch).generation for running in (on_linux, as_released)] == ["old"] * 2


def exposed(*ports, declared=(DASHBOARD,), **beside):
    given = manifest({"serveService": {"spec": {"ports": list(ports)}}}, head=group("h", ports=list(declared)))
    service = load({"manifest": given, **beside})
    listed = shared_objects(Placement(service, "ml", "owner"))["serve-svc"]["spec"]["ports"]
    return [(port["name"], port["port"], port["targetPort"]) for port in listed], service.warnings


def test_a_serve_services_own_port_goes_beside_the_one_that_clients_use():
    web, serve = {"name": "web", "port": 80, "targetPort": 8000}, ("serve", 8000, "serve")
    assert exposed(web) == ([serve, ("web", 80, "serve")], ())
    assert exposed({"port": 80, "targetPort": 8000}) == ([serve, ("port-80", 80, "serve")], ())
    assert exposed(web, service={"port": 80}) == ([("serve", 80, "serve")], ())
    named = [{"name": "api", "containerPort": 8000}]
    assert exposed({**web, "targetPort": "api"}, declared=named)[0] == [serve, ("web", 80, "serve")]


@pytest.mark.parametrize(
    ("target", "declared", "words"),
    [(8265, DASHBOARD, "Serve does not listen"), (8000, {"name": "serve", "containerPort": 8000}, "as by KubeRay")],
)
def test_no_other_port_is_opened(target, declared, words):
    ports, (warning,) = exposed({"name": "web", "port": 80, "targetPort": target}, declared=[declared])
    assert ports == [("serve", 8000, "serve")]
    assert words in warning.message


@pytest.mark.parametrize(
    ("service", "timings", "warns"),
    [
        (AUTO_MODE, (300, 300), True),
        ({"type": "LoadBalancer", "spec": {"loadBalancerClass": "service.k8s.aws/nlb"}}, (300, 300), True),
        ({"type": "LoadBalancer", "annotations": {f"{NLB_PREFIX}scheme": "internal"}}, (300, 300), True),
        ({**AUTO_MODE, "annotations": {NLB_TARGET_TYPE: "ip"}}, (300, 300), False),
        ({**AUTO_MODE, "annotations": {NLB_TARGET_TYPE: "instance"}}, (60, 30), False),
        ({"type": "LoadBalancer", "spec": {"loadBalancerClass": "example.com/a"}}, (60, 30), False),
        ({"type": "LoadBalancer"}, (60, 30), False),
    ],
)
def test_an_nlb_may_have_ip_targets_by_default(service, timings, warns):
    found = load(config(service=service))
    assert ((found.overlap, found.min_drain), bool(found.warnings)) == (timings, warns)


@pytest.mark.parametrize(("change", "overlap"), [({}, 60), ({"epoch": "2"}, 300)])
def test_its_longer_timings_wait_for_the_next_change(change, overlap):
    before = load(config(service=AUTO_MODE, rollout={"overlap": 60, "minDrain": 30}))
    deployed = deployed_of(before, make_plan_offline(before, "ml", "owner"), {})
    cluster = SimpleNamespace(note=lambda _: (deployed.model_dump_json(), ""))
    service = load(config(service=AUTO_MODE, **change))
    found = with_deployed_timings(cluster, service, make_plan_offline(service, "ml", "owner"), {})
    assert found.plan.settings.overlap == overlap
