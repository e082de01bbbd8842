"""The configs that a user of the fake world can write."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from rayservice.config.load import load_service

POD_FLAWS = ("image", "crash", "memory", "unschedulable")
SERVE_FLAWS = ("import", "constructor", "size", "answer")
GATE_FLAWS = POD_FLAWS + SERVE_FLAWS
BAKE_FLAWS = ("errors", "unhealthy")

MIN_DRAIN = 2
READY_TIMEOUT = 12


@dataclass(frozen=True)
class Config:
    price: int = 1
    build: int = 1
    flaw: str | None = None
    workers: int = 1
    replicas: int = 1
    """0 is a deployment that scales to zero."""
    in_place: bool = False
    suspend: bool = False
    overlap: int = 0
    bake: int = 2
    checks: bool = False
    exclude_head: bool = False
    keep_failed: bool = False
    epoch: str = ""
    service_name: str = "shop-serve-svc"
    drain_timeout: int = 600
    stop_timeout: int = 30
    unhealthy_after: int | None = None
    strategy: str = "blue-green"
    max_surge: int | str = 1
    max_workers: int = 0
    max_replicas: int = 2
    standby: "Config | None" = None
    url: str | None = None
    history: int = 5
    pull_ahead: bool = True
    failsafe: bool = False
    canary: tuple = ()
    analysis: bool = False
    query: str | None = None
    traffic: str | None = None
    """The standby's weight."""
    pinned: int | None = None
    """The revision that this config stands for."""

    but = replace

    @property
    def is_valid(self):
        fits = self.replicas <= 2 * (self.workers + 1)
        return fits and (not self.exclude_head or bool(self.workers and self.replicas))

    @property
    def serve(self):
        replicas = 50 if self.flaw == "size" else self.replicas
        size = (
            {"num_replicas": replicas}
            if replicas
            else {"autoscaling_config": {"min_replicas": 0, "max_replicas": self.max_replicas}}
        )
        user_config = {"price": self.price, "flaw": None if self.flaw in (*POD_FLAWS, "size") else self.flaw}
        deployment = {"name": "Stand", "user_config": user_config, **size}
        return {"applications": [{"name": "fruit", "import_path": "fruit:app", "deployments": [deployment]}]}

    @property
    def image(self):
        return f"{self.flaw if self.flaw in POD_FLAWS else 'good'}/build{self.build}:2.61.0"


@lru_cache
def service_of(config):
    standby = {"standby": {**_raw(config.standby), "inherit": False}} if config.standby else {}
    if config.standby and config.traffic:
        standby["standby"]["traffic"] = {"weight": config.traffic}
    return load_service("shop", {**_raw(config), **standby}, Path())


def _raw(config):
    checked = config.checks or config.flaw == "answer"
    outside = [{"url": config.url, "expect": {"contains": "price"}}] if config.url else []
    queries = [{"name": "refusals", "url": "http://prometheus", "query": config.query, "max": 1}] * bool(config.query)
    return {
        "image": config.image,
        "serve": config.serve,
        "head": {"cpu": 2, "runReplicas": True},
        "workers": {
            "cpu": {"replicas": {"min": config.workers, "max": max(config.workers, config.max_workers)}, "cpu": 2}
        },
        "service": {"name": config.service_name, "excludeHead": config.exclude_head},
        "rollout": {
            "serveUpdates": "in-place" if config.in_place else "new-cluster",
            "readyTimeout": READY_TIMEOUT,
            "checks": [{"path": "/", "expect": {"contains": "price"}}] if checked else outside,
            "strategy": config.strategy,
            "maxSurge": config.max_surge,
            "overlap": config.overlap,
            "bake": config.bake,
            "minDrain": MIN_DRAIN,
            "drainTimeout": config.drain_timeout,
            "stopTimeout": config.stop_timeout,
            "keepFailed": config.keep_failed,
            "history": config.history,
            "pullAhead": config.pull_ahead,
            "failsafe": config.failsafe,
            "canary": [{"weight": weight, "for": 3} for weight in config.canary],
            "analysis": {"latency": {"max": 1}, "queries": queries} if config.analysis else None,
        },
        "recovery": {"unhealthyAfter": config.unhealthy_after},
        "suspend": config.suspend,
        "epoch": config.epoch,
    }
