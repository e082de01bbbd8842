"""Between updates: what heals with no Pulumi process, drift and suspend."""

import json
import os
import socket
import subprocess
import time

import pytest

from testbed.load import Client
from tests.stack.configs import WORKER, application, service
from tests.stack.harness import WORKERS, fetch, names, wait_for

pytestmark = pytest.mark.long
PASSWORD = "hunter2-redis"


@pytest.fixture
def redis(tmp_path):
    """Returns a function that lists the keys."""
    host = os.environ["NODE_ADDRESS"]
    with socket.create_server((host, 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--bind", host, "--port", str(port), "--requirepass", PASSWORD, "--save", "", "--dir", str(tmp_path)]
    with subprocess.Popen(["redis-server", *options], stdout=subprocess.DEVNULL) as server:

        def keys():
            with socket.create_connection((host, port)) as connection:
                connection.sendall(f"AUTH {PASSWORD}\r\nKEYS *\r\nQUIT\r\n".encode())
                return [line for line in connection.makefile().read().split() if line.startswith("RAY")]

        keys.address = f"{host}:{port}"
        yield keys
        server.terminate()


def serve_through_the_loss_of_the_head(stack):
    workers = stack.pod_ids(WORKERS)
    with stack.load() as load:
        seconds = stack.lose_head()
        time.sleep(45)  # Past the 30 s after which Serve, by default, kills replicas that it has not found again.
    print(f"a new head was ready after {seconds:.0f} s; {load.summary()}")
    assert load.lost == []
    assert stack.pod_ids(WORKERS) == workers


def test_with_redis_workers_serve_through_the_loss_of_the_head(stack, redis):
    store = {"redis": {"address": redis.address, "password": stack.encrypted(PASSWORD)}}
    settings = {"workers": {"cpu": WORKER}, "service": {"excludeHead": True}, "faultTolerance": store}
    stack.deploy(service("v1", **settings))
    old = stack.selected()
    assert any(old in key for key in redis())

    serve_through_the_loss_of_the_head(stack)

    with stack.load() as load:
        stack.deploy(service("v2", **settings))
    assert load.lost == []
    stack.assert_settled("v2")
    assert redis()
    assert all(stack.selected() in key for key in redis())
    assert PASSWORD not in json.dumps([stack.state(), stack.get("deployments")])

    stack.pulumi("destroy", "--yes", "--skip-preview")
    assert redis() == []


def test_with_rocksdb_workers_serve_through_the_loss_of_the_head(stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("volume")
    folder.chmod(0o777)
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": str(folder)}}
    stack.create(
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": stack.name},
            "spec": {**spec, "storageClassName": stack.name},
        }
    )
    store = {"rocksdb": {"storageClass": stack.name}}
    stack.deploy(service("v1", workers={"cpu": WORKER}, service={"excludeHead": True}, faultTolerance=store))

    serve_through_the_loss_of_the_head(stack)

    assert list(folder.iterdir())
    stack.kubectl("delete", "persistentvolume", stack.name, "--wait=false")


def test_workers_drain_when_evicted_or_scaled_in(stack):
    def config(replicas, workers):
        app = application("v1", deployment={"num_replicas": replicas, "max_replicas_per_node": 1})
        return service(app, workers={"cpu": {**WORKER, "replicas": workers}}, service={"excludeHead": True})

    def endpoints():
        return stack.outputs()["services"]["shop"]["status"]["numServeEndpoints"]

    stack.deploy(config(replicas=2, workers=3))
    assert endpoints() == 2
    first, second = names(stack.ready_pods(WORKERS))

    with stack.load() as load:
        for _ in range(4):
            load.once(Client("long", "/?sleep=12", ending="end"), 60)
        stack.evict(first)
        assert "disruption budget" in stack.evict(second, succeeds=False)
        wait_for(
            lambda: first not in names(stack.pods()) and len(stack.ready_pods(WORKERS)) == 2, "the replica to move"
        )
        (idle,) = names(stack.pods(WORKERS)) - names(stack.ready_pods(WORKERS))
        stack.evict(idle)

        stack.deploy(config(replicas=1, workers=1))
        assert len(stack.pods(WORKERS)) == 1
    print(load.summary())

    assert load.lost == []
    assert endpoints() == 1


def test_each_kind_of_drift_shows_in_the_preview_and_is_reconciled(stack):
    stack.deploy(service("v1", ingress={"host": stack.host}))
    generation, pods = stack.selected(), stack.pod_ids()

    def reconcile(expected, *drift):
        stack.kubectl(*drift)
        assert expected in [(operation, kind) for operation, kind, _ in stack.planned()]
        stack.up()
        with stack.load(ingress=True):
            stack.assert_settled("v1")

    def edit(kind, name, path, value):
        return "patch", kind, name, "--type=json", "--patch", json.dumps([{"op": "add", "path": path, "value": value}])

    reconcile(("update", "Rollout"), *edit("service", "shop-serve-svc", "/spec/selector", {"app": "other"}))
    reconcile(("update", "Service"), *edit("service", "shop-serve-svc", "/spec/ports/0/targetPort", 1234))
    reconcile(("create", "Service"), "delete", "service", "shop-serve-svc")
    reconcile(("update", "Ingress"), *edit("ingress", "shop", "/spec/rules/0/host", "other.example.com"))
    reconcile(("create", "Ingress"), "delete", "ingress", "shop")
    assert stack.pod_ids() == pods

    with stack.load() as load:
        stack.kubectl("set", "env", f"deployment/{generation}-head", "EDITED=1")
        time.sleep(3)
        assert stack.pod_ids() == pods
        reconcile(("create", "Deployment"), "get", "pods")
    assert load.lost == []
    assert fetch(stack.address(), "/?env=EDITED") == "null"

    reconcile(("update", "Rollout"), "scale", f"deployment/{stack.selected()}-head", "--replicas=0")
    reconcile(("create", "Deployment"), "delete", "deployment", f"{stack.selected()}-head")
    assert stack.planned() == []


def test_suspend_and_resume(stack):
    stack.deploy(service("v1", suspend=True))
    address = stack.address()
    assert stack.pods() == []
    assert stack.planned() == []

    assert "passed the gate" in stack.deploy(service("v1")).output
    first = stack.selected()
    with stack.load(clients=[]) as load:
        load.once(Client("long", "/?hold", ending="end"), 300)
        stack.configure(service("v1", suspend=True))
        up = stack.start_up()
        up.wait_for_line("1 request in flight")
        up.kill()
        stack.pulumi("cancel", "--yes")
        stack.configure(service("v1"))
        up = stack.start_up()
        up.wait_for_line("1 request in flight")
        stack.end_held_requests(first)
        up.finish()
    assert load.lost == []
    assert up.wait_for_line("suspended") < up.wait_for_line("starting")
    assert stack.selected() != first
    stack.assert_settled("v1")

    stack.deploy(service("v1", suspend=True))
    assert (stack.pods(), stack.address()) == ([], address)
    assert stack.planned() == []


def test_slow_starts_and_scale_ups_do_not_count_as_unhealthy(stack):
    def config(replicas):
        app = application("v1", deployment={"num_replicas": replicas, "health_check_period_s": 1}, start_seconds=120)
        return service(app, recovery={"unhealthyAfter": "10s"})

    stack.deploy(config(1))
    generation = stack.selected()
    stack.configure(config(2))
    up = stack.start_up()
    up.wait_for_line("probe DEPLOYING")
    time.sleep(30)
    up.process.send_signal(2)
    up.finish(succeeds=False)

    assert "Guard" not in [kind for _, kind, _ in stack.planned()]
    assert stack.generations() == {generation}


def test_the_dashboard_ingress_follows_the_active_generation_and_metrics_can_be_scraped(stack):
    stack.kubectl("create", "secret", "generic", "token", "--from-literal", "auth_token=our-own-token")
    settings = {"auth": {"secretName": "token", "openMetrics": True}, "dashboard": {"ingress": {"host": stack.host}}}
    settings["env"] = {"RAY_enable_metrics_collection": None, "REPORTER_UPDATE_INTERVAL_MS": None}

    def deployed_release(token="our-own-token"):
        command = ["curl", "--silent", "--header", f"Host: {stack.host}", "--header", f"Authorization: Bearer {token}"]
        url = f"http://{os.environ['INGRESS_ADDRESS']}/api/serve/applications/"
        return subprocess.run([*command, url], capture_output=True, text=True).stdout

    for release in ("v1", "v2"):
        stack.deploy(service(release, **settings))
        wait_for(lambda release=release: f'"release": "{release}"' in deployed_release(), "the dashboard", 20)

    assert "release" not in deployed_release("another-token")
    (head,) = stack.pods()
    wait_for(lambda: "ray_" in fetch(f"{head['status']['podIP']}:8080", "/metrics"), "Ray's metrics", 40)
