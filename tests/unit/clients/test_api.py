import json
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from rayservice.clients.kube.api import Api
from rayservice.clients.kube.client import KubeClient
from rayservice.clients.kube.credentials import Connection
from rayservice.rollout.lease import Lease
from rayservice.state.errors import ClusterError, Refused
from tests.unit.clients.kubeconfigs import kubeconfig
from tests.unit.local_server import serving

OK, DROPPED = (200, {"fine": True}), None
FORBIDDEN = (403, {"message": 'User "ci" cannot patch resource "services" in the namespace "ml"'})


@contextmanager
def answering(*replies, **options):
    """The last reply repeats."""
    left = list(replies)
    with serving(lambda request: left.pop(0) if len(left) > 1 else left[0]) as server:
        yield Api(Connection(kubeconfig=json.dumps(kubeconfig(server))), **options), server.requests


def test_a_short_outage_is_ridden_out():
    with answering(DROPPED, (503, b""), (429, b""), (500, b""), OK) as (api, _):
        assert api.get("/thing") == {"fine": True}


def test_a_long_outage_raises_and_never_reads_as_nothing_there(clock):
    with answering(DROPPED, timeout=3) as (api, _), pytest.raises(ClusterError, match="is out of reach"):
        api.get("/thing")
    assert clock.now == api.outage_seconds == 3


@pytest.mark.parametrize(
    ("status", "header", "waited"), [(429, "4", 4), (503, "2", 2), (429, "0", 0.5), (429, "soon", 0.5)]
)
def test_retry_after_is_obeyed_and_the_run_can_be_stopped_meanwhile(clock, status, header, waited):
    beats = []
    with answering((status, b"", ("Retry-After", header)), OK, heartbeat=lambda: beats.append(1)) as (api, _):
        assert api.get("/thing") == {"fine": True}
    assert clock.now == api.outage_seconds == len(beats) / 2 == waited


def test_a_wait_that_would_outlast_the_timeout_is_not_begun(clock):
    busy = answering((429, b"", ("Retry-After", "3600")))
    with busy as (api, requests), pytest.raises(ClusterError, match="HTTP 429, and it asks for a wait of 3600s"):
        api.get("/thing")
    assert (clock.now, len(requests)) == (0, 1)


def test_an_event_gets_one_try():
    with answering((429, b""), OK) as (api, requests), pytest.raises(ClusterError):
        api.post_once("/events", {})
    assert len(requests) == 1


def test_refusals_are_tolerated_only_just_after_an_outage(clock):
    with answering(DROPPED, FORBIDDEN, (404, b""), OK, FORBIDDEN, OK) as (api, _):
        assert api.get("/thing") == {"fine": True}
        clock.now += 60
        with pytest.raises(Refused):
            api.get("/thing")


def test_a_403_names_the_verb_and_is_not_tried_again():
    with answering(FORBIDDEN) as (api, requests), pytest.raises(Refused) as caught:
        api.write("PATCH", "/thing", {})
    assert str(caught.value).endswith(f"{FORBIDDEN[1]['message']}. Grant that to the deployer's Role.")
    assert len(requests) == 1


def test_credentials_that_stay_bad_are_tried_twice():
    with answering((401, b"")) as (api, requests), pytest.raises(Refused, match="does not accept the credentials"):
        api.get("/thing")
    assert len(requests) == 2


def test_a_404_about_an_object_is_nothing_there():
    with answering((404, {"kind": "Status", "details": {"name": "shop", "kind": "services"}})) as (api, _):
        assert api.get("/thing") is None
        assert api.write("PATCH", "/thing", {}) is False


@pytest.mark.parametrize("body", [b"<h1>Not Found</h1>", b"[]", {"kind": "Status", "details": {}}], ids=str)
def test_any_other_404_is_not(body):
    with answering((404, body)) as (api, _), pytest.raises(Refused, match="HTTP 404"):
        api.get("/thing")


def test_a_run_that_is_stopped_in_an_outage_does_not_send_its_write_again():
    def before_write():
        if requests:
            raise KeyboardInterrupt

    with answering((503, b""), OK, before_write=before_write) as (api, requests), pytest.raises(KeyboardInterrupt):
        api.write("PATCH", "/thing", {})
    assert len(requests) == 1


def stored(version, **record):
    metadata = {"name": "shop-rayservice", "resourceVersion": version}
    return 200, {"metadata": metadata, "data": {"record.json": json.dumps(record)}}


def test_a_write_of_the_record_that_conflicts_starts_again_and_keeps_unknown_keys():
    replies = (stored("1"), (409, {}), stored("2", revision=7, later="kept"), OK, stored("3", runner="me"))
    with answering(*replies) as (api, requests):
        lease = Lease(KubeClient(api, "ml", "shop"), SimpleNamespace(now=time.time))
        lease.runner = "me"
        lease.acquire()
    patch = json.loads(requests[-2].body)
    assert patch["metadata"] == {"resourceVersion": "2"}
    assert json.loads(patch["data"]["record.json"]).items() >= {"runner": "me", "revision": 7, "later": "kept"}.items()


@pytest.mark.parametrize(("record", "text"), [({"format": 99}, "a newer"), ({"phase": "?"}, "cannot be read")])
def test_a_record_that_cannot_be_understood_is_not_taken_for_an_empty_one(record, text):
    with answering(stored("1", **record)) as (api, _), pytest.raises(ClusterError, match=text):
        KubeClient(api, "ml", "shop").record()
