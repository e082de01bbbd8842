"""The embeddings example, with real models. Its packages and its hub are folders of the node, for want of a network."""

import json
import math
import shutil

import pytest

from rayservice.config.documents import read_yaml
from rayservice.model.merge import overlay
from testbed import embeddings
from testbed.load import Client, Door, Load
from tests.stack.configs import QUICK, service
from tests.stack.harness import ROOT, wait_for

TEXT = json.dumps({"text": "A kitten sleeps"})
CHOICE = json.dumps({"text": "A kitten sleeps", "among": ["Stocks fell", "The cat is napping", "A tax form"]})
CLIENTS = (
    Client("new", "/", TEXT, keep_alive=False, pause=0.8, ending="}"),
    Client("busy", "/", TEXT, pause=0.3, ending="}"),
    Client("busy", "/", CHOICE, pause=0.3, ending="}"),
    Client("idle", "/", CHOICE, pause=7, ending="}"),
)
OFFLINE = {
    "env": {
        "PIP_NO_INDEX": "1",
        "PYTHONPATH": "/fetched/packages",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_CACHE": "/fetched/hub",
    },
    "template": {
        "spec": {
            "containers": [
                {"name": "ray", "volumeMounts": [{"name": "fetched", "mountPath": "/fetched", "readOnly": True}]}
            ],
            "volumes": [{"name": "fetched", "hostPath": {"path": str(embeddings.FOLDER), "type": "Directory"}}],
        }
    },
}


def example(model):
    config = read_yaml(ROOT / "examples/embeddings.yaml")["config"]["rayservice:services"]["embeddings"]
    config["serve"]["applications"][0]["args"]["model"] = model
    light = {key: value for key, value in service().items() if key in ("image", "env", "rayStartParams")}
    return overlay(config, overlay(light, {**OFFLINE, "head": {"cpu": "50m"}, "rollout": {**QUICK, "bake": 3}}))


def is_answering(door):
    with Load([door], []) as load:
        load.once(CLIENTS[0], 10)
    return not load.lost


@pytest.mark.long
def test_it_moves_to_another_model_under_load_and_loses_nothing(stack):
    assert (embeddings.FOLDER / "hub").is_dir(), "the models have not been fetched; run this with `./dev test --all`"
    shutil.copytree(ROOT / "examples/embeddings", stack.folder / "examples/embeddings")
    old, new = embeddings.MODELS
    stack.deploy(example(old))
    door = Door("service", stack.address())
    wait_for(lambda: is_answering(door), "the Service to answer for the first time", 30)
    with Load([door], CLIENTS) as load:
        up = stack.deploy(example(new))
    print(load.summary(), f"in an update of {up.seconds:.0f} s")

    assert load.lost == []
    assert "running 1 check" in up.output
    answers = [json.loads(result.answer) for result in load.results]
    assert (answers[0]["model"], answers[-1]["model"]) == (old, new)
    choices = {(answer["model"], answer["closest"]) for answer in answers if "closest" in answer}
    assert choices == {(old, "The cat is napping"), (new, "The cat is napping")}
    assert max(answer["batchSize"] for answer in answers) >= 4
    vectors = {answer["model"]: answer["embedding"] for answer in answers if "embedding" in answer}
    assert len(vectors[old]) == len(vectors[new]) == 384
    assert math.dist(vectors[old], vectors[new]) > 0.1
