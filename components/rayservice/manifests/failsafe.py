"""The failsafe's objects. The Rollout makes them for one run, and the Deployment owns the others."""

import base64
from collections.abc import Mapping, Sequence

from rayservice.model.fields import Document
from rayservice.model.groups import RAY_CONTAINER, ray_container
from rayservice.state import names

from . import library
from .helper import helper_deployment
from .security import unprivileged

FOLDER = "/opt/rayservice/failsafe"
BUNDLE, SETTINGS = "code.zip", "settings.json"
STARTED_FILE = "/run/rayservice/started"

# Any Python can run this much, and say why it cannot run the rest.
BOOTSTRAP = """\
import sys
from importlib import import_module
if sys.version_info < (3, 10):
    sys.exit("it needs Python 3.10 or later, and the image has %d.%d" % tuple(sys.version_info[:2]))
sys.path[0] = sys.argv[1]
try:
    if int(import_module("pydantic").VERSION.split(".")[0]) < 2:
        sys.exit("it needs pydantic 2, and the image has 1")
    main = import_module("rayservice.failsafe.main").main
except ImportError as error:
    sys.exit("it needs what ray[serve] installs: %s" % error)
main()
"""
_PLACEMENT = ("imagePullSecrets", "nodeSelector", "tolerations", "priorityClassName")
_USER = ("runAsUser", "runAsGroup", "runAsNonRoot")
_RESOURCES = {"requests": {"cpu": "50m", "memory": "256Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}}


def deployment(name: str, service: str, head: Document, owner: Document) -> Document:
    """Takes the image and the placement from a head's pod template, and none of its variables, volumes or code."""
    given, ray = head["spec"], ray_container(head)
    user = {**given.get("securityContext", {}), **ray.get("securityContext", {})}
    container = {
        "name": RAY_CONTAINER,
        "image": ray["image"],
        "imagePullPolicy": "IfNotPresent",
        "command": library.python("-Eu", "-c", BOOTSTRAP, f"{FOLDER}/{BUNDLE}"),
        "resources": _RESOURCES,
        "volumeMounts": [
            {"name": "failsafe", "mountPath": FOLDER},
            {"name": "run", "mountPath": STARTED_FILE.rpartition("/")[0]},
        ],
        "startupProbe": {
            "exec": {"command": ["bash", "-pc", f"test -e {STARTED_FILE}"]},
            "periodSeconds": 1,
            "timeoutSeconds": 5,
            "failureThreshold": 300,
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            **{key: user[key] for key in _USER if key in user},
            **unprivileged(),
            "readOnlyRootFilesystem": True,
        },
    }
    nodes = given.get("affinity", {}).get("nodeAffinity")
    spec = {
        **{key: given[key] for key in _PLACEMENT if key in given},
        **({"affinity": {"nodeAffinity": nodes}} if nodes else {}),
        "containers": [container],
        "volumes": [{"name": "failsafe", "secret": {"secretName": name}}, {"name": "run", "emptyDir": {}}],
        "serviceAccountName": name,
        "terminationGracePeriodSeconds": 1,
    }
    return helper_deployment(
        name,
        spec,
        replicas=0,
        selector={names.FAILSAFE_LABEL: name},
        labels={names.FAILSAFE_LABEL: service},
        ray_labels=head.get("metadata", {}).get("labels", {}),
        owner=_reference(owner),
    )


def dependents(
    made: Document, rules: Sequence[Document], files: Mapping[str, bytes], pull_secrets: Sequence[Document]
) -> list[Document]:
    """`made` is the Deployment as the API server has it."""
    name, namespace = made["metadata"]["name"], made["metadata"]["namespace"]
    metadata = {"name": name, "labels": made["metadata"]["labels"], "ownerReferences": [_reference(made)]}
    contents: dict[str, Document] = {
        "ServiceAccount": {"imagePullSecrets": list(pull_secrets)},
        "Role": {"rules": list(rules)},
        "RoleBinding": {
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        },
        "Secret": {"data": {key: base64.b64encode(content).decode() for key, content in files.items()}},
    }
    return [
        {"apiVersion": names.API_VERSIONS[kind], "kind": kind, "metadata": metadata, **content}
        for kind, content in contents.items()
    ]


def _reference(owner: Document) -> Document:
    metadata = owner["metadata"]
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]}
