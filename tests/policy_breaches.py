"""For each rule of the policy pack, a change to the prod stack's service that breaks that rule alone."""

from pathlib import Path

from rayservice.config.documents import read_yaml

_ONE_REPLICA = {"import_path": "calc:app", "deployments": [{"name": "Calculator", "num_replicas": 1}]}

BREACHES = {
    "pinned-images": {"image": "rayproject/ray:latest", "rayVersion": "2.61.0"},
    "allowed-registries": {"image": "other.example.com/ray:2.61.0"},
    "requests-and-limits": {"head": {"memory": None}},
    "resource-budget": {"workers": {"cpu": {"replicas": 16}}},
    "required-labels": {"labels": {"team": None}},
    "redundant-replicas": {"serve": {"applications": [_ONE_REPLICA]}},
    "idle-head": {"head": {"runReplicas": True}},
    "checks-and-bake": {"rollout": {"bake": "10s"}},
    "safe-updates": {"rollout": {"serveUpdates": "in-place"}},
    "ingress-tls": {"ingress": {"tlsSecret": None}},
    "closed-dashboard": {"auth": {"enabled": False}},
    "no-plain-secrets": {"env": {"HF_TOKEN": "not-a-real-token"}},
    "no-privileged-pods": {
        "template": {"spec": {"containers": [{"name": "ray", "securityContext": {"privileged": True}}]}}
    },
}


def stack_config(stack):
    document = read_yaml(Path(__file__).parents[1] / f"stacks/Pulumi.{stack}.yaml")
    return document["config"]["rayservice:services"]["shop"]
