"""Runs a replica of every deployment, since Serve calls one with none healthy without ever having run its code.

Deployments that scale to zero get a replica all at once, or one at a time if those do not fit together.
"""

from collections.abc import Callable, Mapping

from rayservice.model import serve
from rayservice.model.fields import Document
from rayservice.rollout.errors import ReleaseFailed
from rayservice.state.observations import Deployment, Serve, Snapshot
from rayservice.state.reasons import Reason

Replicas = Mapping[str, Mapping[str, int]]
_Key = tuple[str, str]


class Proof:
    """`settle` applies a config and waits until it serves. `own` is `config` with the user's own bounds."""

    def __init__(
        self, settle: Callable[[Document], Snapshot], config: Document, own: Document, replicas: Replicas
    ) -> None:
        self._settle, self._config, self._replicas = settle, config, replicas
        self._scale_to_zero: list[_Key] = [
            (application, listed["name"])
            for application, listed in serve.deployments(own)
            if (listed.get("autoscaling_config") or {}).get("min_replicas") == 0
        ]
        """By application and name. One whose bounds are in the code is added when Serve shows it."""

    def run(self) -> Snapshot:
        try:
            return self._all_at_once()
        except ReleaseFailed as failure:
            if failure.reason != Reason.REPLICAS_DO_NOT_FIT or len(self._scale_to_zero) < 2:
                raise
        return self._one_at_a_time()

    def _all_at_once(self) -> Snapshot:
        config = self._config
        for key in self._scale_to_zero:
            config = _with_a_replica(config, key)
        while True:
            snapshot, settled = self._observe(config), config
            for item in _deployments(snapshot):
                if item.target < (wanted := max(1, self._wanted(item))):
                    config = serve.with_min_replicas(config, item.application, item.name, wanted)
            if config == settled:
                for item in _deployments(snapshot):
                    _require_replica(item)
                return snapshot

    def _one_at_a_time(self) -> Snapshot:
        """Ends with replicas only of those that have some in the stable generation, so that those have room."""
        for key in self._scale_to_zero:  # The list may grow meanwhile.
            config = self._config
            for other in self._scale_to_zero:
                config = _with_a_replica(config, key) if other == key else _with_no_replica(config, other)
            deployments = _deployments(self._observe(config))
            for item in deployments:
                if (item.application, item.name) == key:
                    _require_replica(item)
        config = self._config
        for item in deployments:
            key, wanted = (item.application, item.name), self._replicas.get(item.application, {}).get(item.name, 0)
            if key in self._scale_to_zero:
                config = _with_a_replica(config, key) if wanted else _with_no_replica(config, key)
            if item.target < self._wanted(item) and not _bounds(self._config, key):
                config = serve.with_min_replicas(config, *key, self._wanted(item))
        return self._settle(config)

    def _observe(self, config: Document) -> Snapshot:
        snapshot = self._settle(config)
        idle = [(item.application, item.name) for item in _deployments(snapshot) if not item.min_replicas]
        self._scale_to_zero += [key for key in idle if key not in self._scale_to_zero]
        return snapshot

    def _wanted(self, item: Deployment) -> int:
        return min(item.max_replicas, self._replicas.get(item.application, {}).get(item.name, 0))


def _with_a_replica(config: Document, key: _Key) -> Document:
    return config if _bounds(config, key).get("min_replicas") else serve.with_min_replicas(config, *key, 1)


def _with_no_replica(config: Document, key: _Key) -> Document:
    """A minimum of 0 alone frees nothing for `downscale_delay_s`. Serve goes to `initial_replicas` at once."""
    if serve.listed_deployment(config, *key).get("num_replicas") == 0:
        return config
    bounds = {"max_replicas": 1, **_bounds(config, key), "min_replicas": 0, "initial_replicas": 0}
    return serve.with_options(config, *key, {"autoscaling_config": bounds})


def _bounds(config: Document, key: _Key) -> Document:
    return serve.listed_deployment(config, *key).get("autoscaling_config") or {}


def _deployments(snapshot: Snapshot) -> list[Deployment]:
    return (snapshot.serve or Serve()).deployments


def _require_replica(item: Deployment) -> None:
    if not item.target:
        text = f"{item} runs no replica even when asked for one, so it cannot be proven"
        raise ReleaseFailed(Reason.REPLICAS_MISSING, text)
