"""What the deployer writes for a generation's autoscaler, and reads back."""

from rayservice.clients.kube.client import KubeClient
from rayservice.model.merge import overlay
from rayservice.state import names
from rayservice.state.observations import LiveObject

LABELS = {names.GENERATION_LABEL: "shop-a", names.GROUP_LABEL: "cpu"}
DEPLOYMENT = LiveObject("Deployment", "shop-a-worker-cpu", version="7")


class OneDeployment:
    def __init__(self):
        spec = {"replicas": 0, "selector": {"matchLabels": LABELS}, "template": {"spec": {"containers": []}}}
        self.item = {"metadata": {"labels": LABELS}, "spec": spec}

    def get(self, path, **query):
        return {"items": [self.item]}

    def write(self, method, path, patch, content_type):
        assert path.endswith("/deployments/shop-a-worker-cpu")
        self.item = overlay(self.item, patch)


def test_bounds_are_stored_as_an_annotation_until_the_group_is_scaled():
    api = OneDeployment()
    cluster = KubeClient(api, "ml", "shop")
    assert [group.bounds for group in cluster.groups()] == [None]

    cluster.scale(DEPLOYMENT, 3, (1, 12))
    assert api.item["metadata"]["resourceVersion"] == "7"
    assert api.item["metadata"]["annotations"] == {"pulumi-rayservice/bounds": "1-12"}
    assert [(group.replicas, group.bounds) for group in cluster.groups()] == [(3, (1, 12))]

    cluster.scale(DEPLOYMENT, 2, None)
    assert [(group.replicas, group.bounds) for group in cluster.groups()] == [(2, None)]
