"""Images are pulled before the old generation gives up anything. No image can come from a registry here."""

import os

import pytest

from tests.stack.configs import WORKER, application, service
from tests.stack.harness import git, releases

pytestmark = pytest.mark.long

PULLERS = "pulumi-rayservice/puller"


def config(release, strategy, image):
    app = application(release, deployment={"num_replicas": 2, "max_replicas_per_node": 1})
    return service(app, workers={"cpu": {**WORKER, "replicas": 2, "image": image}}, rollout={"strategy": strategy})


def pulled_by_pullers(stack):
    events = stack.get("events", "--field-selector", "reason=Pulled")
    return [event["message"] for event in events if "-pull-cpu-" in event["involvedObject"]["name"]]


def test_with_the_released_role_a_bad_image_costs_nothing_and_a_good_one_is_pulled_ahead(stack):
    stack.kubectl("label", "namespace", stack.namespace, "pod-security.kubernetes.io/enforce=restricted")
    stack.kubectl("create", "--filename", "-", stdin=git("show", "063d03c:examples/deployer-role.yaml").decode())
    token = stack.token_for("deployer", "rayservice-deployer")
    stack.env["KUBECONFIG"] = str(stack.kubeconfig(stack.folder / "kubeconfig", {"token": token}))
    first, second = os.environ["RAY_IMAGE"], os.environ["RAY_IMAGE_NEXT"]
    stack.deploy(config("v1", "recreate", first))
    pods = stack.pod_ids()

    with stack.load() as load:
        failed = stack.deploy(config("v2", "recreate", "localhost/missing:2.61.0"), succeeds=False)
    print(load.summary(), f"in an update that failed after {failed.seconds:.0f} s")
    assert load.lost == []
    assert "could not pull its images, and got no traffic" in failed.output
    assert "localhost/missing:2.61.0" in failed.output
    assert (stack.pod_ids(), stack.pods(PULLERS)) == (pods, [])

    output = stack.deploy(config("v3", "recreate", second)).output
    assert output.index("pulling its images") < output.index("stopping to make room")
    assert [second in message for message in pulled_by_pullers(stack)] == [True]
    stack.assert_settled("v3")

    with stack.load() as load:
        output = stack.deploy(config("v4", "rolling", first)).output
    print(load.summary())
    assert (load.lost, releases(load.results)) == ([], {"v3", "v4"})
    assert any(first in message for message in pulled_by_pullers(stack))
    assert "pull later" not in output
    assert stack.pods(PULLERS) == []
