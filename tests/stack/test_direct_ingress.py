"""Serve's other ways in: HAProxy in place of the Python proxy, and replicas that listen themselves."""

import pytest

from tests.stack.configs import MB, SLOW_CLIENTS, WORKER, application, download, service
from tests.stack.events import Events
from tests.stack.harness import CLIENTS, fetch, releases
from tests.stack.steps import NOT_STOPPED, fail_the_bake

pytestmark = pytest.mark.long
ROLLOUT = {"bake": 5, "minDrain": 3, "stopTimeout": 10}  # Left alone, these replicas linger for 30 s.


def with_haproxy(release):
    """The variable is in the template, so nothing but the running pods can tell the deployer of the mode."""
    container = {"name": "ray", "env": [{"name": "RAY_SERVE_ENABLE_HA_PROXY", "value": "1"}]}
    return service(release, workers={"cpu": WORKER}, template={"spec": {"containers": [container]}}, rollout=ROLLOUT)


def with_direct_ingress(release):
    return service(release, env={"RAY_SERVE_THROUGHPUT_OPTIMIZED": "1"}, rollout=ROLLOUT)


def runs_haproxy(stack):
    script = "cat /proc/[0-9]*/comm 2>/dev/null; true"
    return "haproxy" in stack.kubectl("exec", stack.head()["metadata"]["name"], "--", "sh", "-c", script).split()


def assert_an_update_loses_nothing(stack, config, old, new):
    """The last request on the old generation is a download that its application has long since returned."""
    stack.configure(config(new))
    with Events(stack) as events, stack.load(clients=CLIENTS + SLOW_CLIENTS) as load:
        load.once(download(2 * MB, 75)._replace(kind="long-download"), 60)
        up = stack.up_with_held_requests(load, 12)
    print(f"{load.summary()}; with nothing to do, {events.shutdown_summary()}")

    assert load.lost == []
    long_ones = [result for result in load.results if result.kind.startswith("long")]
    assert (len(long_ones), releases(long_ones)) == (3, {old})
    assert min(result.ended for result in long_ones) > events.when("Draining")
    for kind in ("new", "busy", "stream", "download", "upload", "tokens"):
        assert releases(result for result in load.results if result.kind == kind) == {old, new}, kind
    assert "was not quiet" not in up.output
    assert NOT_STOPPED not in up.output
    stack.assert_settled(new)


@pytest.fixture(scope="class")
def serving(class_stack):
    class_stack.deploy(with_haproxy("v1"))
    assert runs_haproxy(class_stack)
    return class_stack


class TestHAProxy:
    def test_a_bad_release_fails_the_bake_and_hands_its_requests_back(self, serving):
        good, pods = serving.selected(), serving.pod_ids()
        with serving.load(clients=CLIENTS + SLOW_CLIENTS) as load:
            up = fail_the_bake(serving, with_haproxy("bad"), "turn_bad", back_to="v1")
        print(f"{load.summary()}\n{up.output.partition('Diagnostics:')[2]}")

        assert "requests failed" in up.output
        assert "answered 5xx" in up.output
        assert {(result.error, result.answer.partition(" ")[0]) for result in load.lost} == {("HTTP 500", "bad")}
        assert releases(load.results[-5:]) == {"v1"}
        assert (serving.selected(), serving.pod_ids()) == (good, pods)

    def test_an_update_loses_nothing(self, serving):
        assert_an_update_loses_nothing(serving, with_haproxy, "v1", "v2")


def test_an_update_with_direct_ingress_alone_loses_nothing(stack):
    stack.deploy(with_direct_ingress("v1"))
    assert fetch(stack.address(), "/?env=RAY_SERVE_THROUGHPUT_OPTIMIZED") == '"1"'
    assert not runs_haproxy(stack)

    assert_an_update_loses_nothing(stack, with_direct_ingress, "v1", "v2")


def test_a_release_whose_replicas_lack_the_middleware_fails_the_gate(stack):
    """The first reload makes the pod Ready, and the replica starts well before the second, as it may on a busy node."""
    slow_reloads = {"RAY_SERVE_ENABLE_HA_PROXY": "1", "RAY_SERVE_HAPROXY_BROADCAST_COALESCE_S": "15"}
    no_middleware = {"env_vars": {"RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": ""}}
    app = {**application("v1", start_seconds=17), "runtime_env": no_middleware}
    said = stack.deploy(service(app, env=slow_reloads), succeeds=False).output

    assert "failed the gate, and got no traffic" in said
    assert "cannot be seen" in said
