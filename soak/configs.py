"""The service's config for each step, and the code that it names."""

import shutil
from pathlib import Path

from rayservice.model.fields import Document
from rayservice.model.merge import overlay
from tests.stack.configs import WORKER, application, service

from .sequence import FAIL_UNDER_TRAFFIC, Fault, Kind, Release, Service, Step

HISTORY = 2
"""The fewest revisions that allow a rollback, so that the archive is full from the second update on."""
WRONG_ANSWER = "gibberish"
MISSING_MODULE = "prob"

_ROLLOUT = {
    "checks": [{"path": "/?check", "expect": {"contains": " end"}}],
    "bake": 3,
    "minDrain": 3,  # The Ingress controller takes up to 2 s to follow.
    "maxSurge": 1,
    "history": HISTORY,
}
# Serve alone would keep a leaving worker's proxy for 30 s. The agent still keeps it for `minDrain`.
_HASTY = {"RAY_SERVE_PROXY_MIN_DRAINING_PERIOD_S": "1"}
_CANARY = [{"weight": "25%", "for": 2, "minRequests": 3}, {"weight": "50%", "for": 2, "minRequests": 5}]
# A bad release gets a minute to be found out, and is within seconds.
_CHANGES: dict[Kind, Document] = {
    Kind.ROLLING: {"rollout": {"strategy": "rolling"}},
    Kind.CANARY: {"rollout": {"canary": _CANARY}},
    Kind.RECREATE: {"rollout": {"strategy": "recreate"}},
    Kind.IN_PLACE: {"rollout": {"serveUpdates": "in-place"}},
    Kind.BAD_CHECK: {"env": {"PROBE_WRONG_ANSWER": WRONG_ANSWER}},
    Kind.BAD_BAKE: {"rollout": {"bake": "1m"}},
    Kind.BAD_CANARY: {"rollout": {"canary": [{"weight": "50%", "for": "1m"}]}},
}


def plain(wanted: Service, host: str) -> Document:
    """Any change that this brings is a blue-green update."""
    config = {**_release(wanted.main, wanted.workers), "ingress": {"host": host}}
    if wanted.standby:
        config["standby"] = {**_release(wanted.standby, wanted.workers), "inherit": False}
    return config


def for_step(step: Step, host: str) -> Document:
    kind = step.card.kind
    config: Document = overlay(plain(step.wanted, host), _CHANGES.get(kind, {}))
    (app,) = config["serve"]["applications"]
    if kind == Kind.BAD_IMPORT:
        app["import_path"] = f"{MISSING_MODULE}:build"
    if kind in FAIL_UNDER_TRAFFIC:
        app["args"]["fault"] = "errors"
    if step.card.fault == Fault.FAILSAFE:
        config["rollout"]["failsafe"] = True
    return config


def write_code(project: Path, wanted: Service) -> None:
    """Each build is the probe application with one file of its own, so each has its own archive to leave behind."""
    for release in filter(None, (wanted.main, wanted.standby)):
        if not (folder := project / _code(release)).exists():
            shutil.copytree(project / "probe", folder)
            (folder / "build.txt").write_text(str(release.build))


def _code(release: Release) -> str:
    return f"build-{release.build}"


def _release(release: Release, workers: int) -> Document:
    """Its name is in `user_config`, so a change in place restarts no replica. Each worker holds one."""
    deployment = {"user_config": {"release": release.name}, "num_replicas": workers, "max_replicas_per_node": 1}
    config: Document = service(
        application(_code(release), deployment=deployment),
        code=_code(release),
        workers={"cpu": {**WORKER, "replicas": workers}},
        env=_HASTY,
        rollout=_ROLLOUT,
    )
    return config
