"""A request ends when the client has its answer, which can be long after the application has returned it."""

import time

import pytest

from testbed.load import Door, Load
from tests.stack.configs import MB, WORKER, application, download, service, upload
from tests.stack.events import Events
from tests.stack.harness import WORKERS, names, pod_address, releases, wait_for
from tests.stack.steps import NOT_STOPPED

pytestmark = pytest.mark.long


def transfers(seconds):
    """2 MB can wait in the kernel's send queue alone, and most of 30 MB waits in the server's buffer."""
    return [download(2 * MB, seconds), download(2 * MB, seconds, keep_alive=False), download(30 * MB, seconds)]


def test_an_update_cuts_no_slow_download_or_upload(stack):
    stack.deploy(service("v1"))
    # The last one outlasts the others, so that at the end only the kernel's send queue keeps the pod.
    clients = [*transfers(90), upload(2 * MB, 90), download(MB, 105)]
    with Events(stack) as events, stack.load(clients=[]) as load:
        for client in clients:
            load.once(client, 60)
        up = stack.deploy(service("v2"))
    print(f"{load.summary()}; drained for {events.between('Draining', 'ShuttingDown'):.0f} s")
    print(f"with nothing to do, {events.shutdown_summary()}")

    assert load.lost == []
    assert (len(load.results), releases(load.results)) == (len(clients), {"v1"})
    assert min(result.ended for result in load.results) > events.when("Draining")
    assert "was not quiet" not in up.output
    assert NOT_STOPPED not in up.output
    stack.assert_settled("v2")


def test_a_scale_in_and_an_eviction_cut_no_slow_download(stack):
    def config(count):
        app = application("v1", deployment={"num_replicas": count, "max_replicas_per_node": 1})
        # Serve alone would retire a proxy a second after its last replica.
        hasty = {"RAY_SERVE_PROXY_MIN_DRAINING_PERIOD_S": "1"}
        return service(app, workers={"cpu": {**WORKER, "replicas": count}}, env=hasty)

    def through(pods):
        return Load([Door(pod["metadata"]["name"], pod_address(pod)) for pod in pods], [])

    stack.deploy(config(2))
    workers = stack.ready_pods(WORKERS)
    stack.configure(config(1))
    with through(workers) as load:
        for client in transfers(45):
            load.once(client, 60)
        up = stack.start_up()
        wait_for(lambda: len(stack.ready_pods(WORKERS)) == 1, "a worker to leave the Service", 90)
        left = time.time()
        up.finish()
    first_end = min(result.ended for result in load.results)
    print(f"scale-in: {load.summary()}; the downloads went on for {first_end - left:.0f} s after the worker left")
    assert (load.lost, len(load.results)) == ([], 6)
    assert first_end > left

    (worker,) = stack.pods(WORKERS)
    name = worker["metadata"]["name"]
    with through([worker]) as load:
        for client in transfers(40):
            load.once(client, 60)
        time.sleep(2)
        stack.evict(name)
        evicted = time.time()
        wait_for(lambda: name not in names(stack.pods()), "the evicted worker to go")
        print(f"eviction: the worker stayed for {time.time() - evicted:.0f} s")
    print(load.summary())
    assert (load.lost, len(load.results)) == ([], 3)
