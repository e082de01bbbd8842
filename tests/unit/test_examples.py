"""The examples, as far as they can be shown with no cluster."""

import asyncio
import json
import runpy

import pulumi
import pytest
from google.protobuf.json_format import MessageToDict
from pulumi.runtime.stack import wait_for_rpcs

from rayservice.cli import main
from rayservice.config.documents import read_yaml
from testbed import embeddings
from tests.unit.component.test_children import ROLLOUT, Echo, Recorder
from tests.unit.raw_configs import ROOT
from tests.unit.test_policy_rules import violations

EXAMPLES = ROOT / "examples"
PLATFORM = {
    "image": f"registry.example.com/shop@sha256:{'ab' * 32}",
    "kubeconfig": "current-context: platform\n",
    "namespace": "shop",
}


@pytest.mark.parametrize("name", ["embeddings", "llm", "llm-two-nodes"])
def test_the_stack_files_are_valid(name):
    assert main(["validate", "--strict", str(EXAMPLES / f"{name}.yaml")]) == 0


def test_dev_fetches_what_the_embeddings_example_downloads():
    config = read_yaml(EXAMPLES / "embeddings.yaml")["config"]["rayservice:services"]["embeddings"]
    (application,) = config["serve"]["applications"]
    assert application["runtime_env"]["pip"] == list(embeddings.PACKAGES)
    assert application["args"] == {"model": embeddings.MODELS[0]}


@pytest.mark.parametrize("name", ["llm", "llm-two-nodes"])
def test_the_llms_pass_the_prod_policies(name):
    assert violations(read_yaml(EXAMPLES / f"{name}.yaml")["config"]["rayservice:services"]["chat"], "prod") == {}


class WithPlatform(Echo):
    def new_resource(self, args):
        if args.typ == "pulumi:pulumi:StackReference":
            return args.name, {"name": args.name, "outputs": PLATFORM, "secretOutputNames": []}
        return super().new_resource(args)


def test_the_program_takes_its_image_and_its_cluster_from_outputs(monkeypatch):
    monkeypatch.chdir(EXAMPLES / "program")
    recorder = Recorder()
    recorder.mocks = WithPlatform()

    async def program():
        pulumi.runtime.settings.set_root_resource(None)
        pulumi.runtime.set_mocks(recorder.mocks, "shop", "dev", False, monitor=recorder)
        pulumi.runtime.set_config("shop:platform", "acme/platform/prod")
        url = await runpy.run_path("__main__.py")["shop"].url.future()
        await wait_for_rpcs()
        return url

    assert asyncio.run(program()) == "http://shop-serve-svc.shop.svc.cluster.local:8000"
    objects = [request for (kind, _), request in recorder.requests.items() if kind.startswith("kubernetes:")]
    assert {request.provider.split("::")[3] for request in objects} == {"cluster"}
    pods = [MessageToDict(item.object)["spec"]["template"] for item in objects if item.type.endswith(":Deployment")]
    assert [pod["spec"]["containers"][0]["image"] for pod in pods] == [PLATFORM["image"]] * 2
    connection = MessageToDict(recorder.requests[ROLLOUT, "shop"].object)["connection"]
    assert json.loads(connection["value"]) == {"kubeconfig": PLATFORM["kubeconfig"]}
