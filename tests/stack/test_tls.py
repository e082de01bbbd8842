"""Certificates between Ray's nodes and the scaler."""

import grpc
import pytest

from testbed.layout import host_port
from tests.stack.configs import WORKER, service
from tests.stack.harness import releases

pytestmark = pytest.mark.long


def files_of(stack, pod):
    def read(name):
        return stack.kubectl("exec", pod["metadata"]["name"], "--", "cat", f"/srv/ray/tls/{name}").encode()

    return read("ca.crt"), read("tls.key"), read("tls.crt")


def reaches_the_gcs(head, *files):
    address = host_port(head["status"]["podIP"], 6379)
    secure = files and grpc.ssl_channel_credentials(*files)
    with grpc.secure_channel(address, secure) if files else grpc.insecure_channel(address) as channel:
        try:
            channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=20)
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.UNAVAILABLE  # noqa: PT017
            return False
    return True


def test_an_update_loses_nothing_and_only_the_generations_certificates_reach_the_gcs(stack):
    def config(release):
        # The only worker comes from the scaler, which must reach the GCS to see that one is needed.
        return service(release, tls=True, workers={"cpu": {**WORKER, "replicas": {"min": 0, "max": 1}}})

    stack.deploy(config("v1"))
    _, *earlier = files_of(stack, stack.head())

    with stack.load() as load:
        stack.configure(config("v2"))
        stack.up_with_held_requests(load, 3)
    print(load.summary())

    assert load.lost == []
    assert releases(load.results) == {"v1", "v2"}
    head = stack.head()
    authority, *own = files_of(stack, head)
    assert reaches_the_gcs(head, authority, *own)
    assert not reaches_the_gcs(head)
    assert not reaches_the_gcs(head, authority)
    assert not reaches_the_gcs(head, authority, *earlier)
    assert stack.kubectl("exec", head["metadata"]["name"], "--", "sh", "-c", "ray health-check; echo $?") == "0\n"
