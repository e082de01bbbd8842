"""The ConfigMap with the pods' code, which the Rollout creates and Pulumi never sees."""

import base64
import io
import zipfile

import pytest

from rayservice.clients.kube.client import KubeClient
from rayservice.component.libraries import with_libraries
from rayservice.manifests.library import pod_sources
from rayservice.pod import protocol
from rayservice.state import names

LABELS = {names.SERVICE_LABEL: "shop", names.GENERATION_LABEL: "shop-1", "team": "ml"}
IN_STATE = {"Secret/shop-1": "of-the-secret"}


class Api:
    def __init__(self):
        annotations = {"example.com/ticket": "7", "kubectl.kubernetes.io/last-applied-configuration": "tokens"}
        metadata = {"name": "shop-1", "uid": "of-the-secret", "labels": LABELS, "annotations": annotations}
        self.objects = {"secrets/shop-1": {"metadata": metadata}}
        self.created = []

    def get(self, path):
        return self.objects.get(path.partition("/ml/")[2])

    def write(self, method, path, body, content_type):
        assert (method, path) == ("POST", "/api/v1/namespaces/ml/configmaps")
        self.created.append(body)
        metadata = {**body["metadata"], "uid": "of-the-library", "resourceVersion": "1"}
        self.objects[f"configmaps/{metadata['name']}"] = {**body, "metadata": metadata}


def test_it_is_created_once_with_the_secrets_labels_and_owned_by_it():
    api = Api()
    for _ in range(2):
        found = with_libraries(KubeClient(api, "ml", "shop"), IN_STATE, ["shop-1"])
        assert found == {**IN_STATE, "ConfigMap/shop-1-lib": "of-the-library"}
    (made,) = api.created
    assert (made["metadata"]["labels"], made["metadata"]["annotations"]) == (LABELS, {"example.com/ticket": "7"})
    assert [owner["uid"] for owner in made["metadata"]["ownerReferences"]] == ["of-the-secret"]
    archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(made["binaryData"][protocol.LIBRARY_ARCHIVE])))
    assert {name: archive.read(name).decode() for name in archive.namelist()} == pod_sources()


@pytest.mark.parametrize(
    "in_state",
    [
        pytest.param({**IN_STATE, "ConfigMap/shop-1": "old"}, id="an earlier release's generation"),
        pytest.param({"Secret/shop-1": "another"}, id="another cluster"),
    ],
)
def test_nothing_is_created_for(in_state):
    api = Api()
    assert with_libraries(KubeClient(api, "ml", "shop"), in_state, ["shop-1"]) == in_state
    assert api.created == []
