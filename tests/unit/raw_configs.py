"""Small valid configs and manifests, and ways to see what the loader makes of them."""

import copy
from pathlib import Path

import pytest

from rayservice.config.load import load_service
from rayservice.model.errors import ConfigError
from rayservice.state.identity import identity_of

ROOT = Path(__file__).parents[2]
IMAGE = "rayproject/ray:2.61.0"


def config(deployment=None, application=None, serve=None, **keys):
    listed = {"deployments": [{"name": "Stand", **deployment}]} if deployment is not None else {}
    applications = [{"name": "fruit", "import_path": "fruit:app", **listed, **(application or {})}]
    return {"image": IMAGE, "serve": {"applications": applications, **(serve or {})}, **keys}


def ray(*sidecars, pod=None, **container):
    """A template that sets these keys of Ray's container."""
    return {"spec": {"containers": [{"name": "ray", **container}, *sidecars], **(pod or {})}}


def load(raw, folder=ROOT):
    return load_service("shop", raw, folder)


def errors(raw, folder=ROOT):
    with pytest.raises(ConfigError) as caught:
        load(raw, folder)
    return [str(problem) for problem in caught.value.problems]


def warnings(raw, folder=ROOT):
    return [str(problem) for problem in load(raw, folder).warnings]


def identity(service):
    return identity_of(service, b"key", {})


def group(name, pod=None, **container):
    return {"template": {"spec": {"containers": [{"name": name, "image": IMAGE, **container}], **(pod or {})}}}


def manifest(spec=None, cluster=None, head=None, worker=None, metadata=None):
    workers = [{"groupName": "cpu", "replicas": 2, "minReplicas": 1, "maxReplicas": 5, **group("w"), **(worker or {})}]
    groups = {"headGroupSpec": {**group("h"), **(head or {})}, "workerGroupSpecs": workers}
    return copy.deepcopy(
        {
            "apiVersion": "ray.io/v1",
            "kind": "RayService",
            "metadata": {"name": "legacy", **(metadata or {})},
            "spec": {
                "serveConfigV2": "applications:\n- {name: fruit, import_path: 'fruit:app'}\n",
                "rayClusterConfig": {"rayVersion": "2.61.0", **groups, **(cluster or {})},
                **(spec or {}),
            },
        }
    )
