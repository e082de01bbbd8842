"""The analysis' Prometheus queries, which a pod of the new generation sends."""

import math
import re
from collections import Counter

from rayservice.model.canary import Query
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.run import Run
from rayservice.state.errors import PodUnreachable
from rayservice.state.observations import Pod, Reading
from rayservice.state.reasons import Reason

_INTERVAL = 5
_BREACHES = 3
"""How many results in a row must be beyond a limit, so that one spike fails nothing."""
_QUOTED = 300


class Queries:
    def __init__(self, run: Run, queries: tuple[Query, ...], generation: str) -> None:
        self._run, self._queries = run, queries
        self._words = {
            "generation": generation,
            "stable": run.record.stable or generation,
            "service": run.cluster.service,
            "namespace": run.cluster.namespace,
        }
        self._due = dict.fromkeys(range(len(queries)), 0.0)
        self._breaches = Counter[int]()
        self._open = {index: f"query {query.name} has not been sent yet" for index, query in enumerate(queries)}
        self.values: dict[str, float] = {}
        """Each query's latest result, from the series that is nearest to failing."""

    @property
    def obstacle(self) -> str | None:
        """Returns why the latest results do not let the release pass."""
        return next(iter(self._open.values()), None)

    def poll(self, pod: Pod | None) -> None:
        """Sends one query at most, so that a slow Prometheus does not hold up the other checks."""
        index = min(self._due, key=self._due.__getitem__, default=None)
        if index is None or self._due[index] > self._run.now():
            return
        query = self._queries[index]
        reading = self._read(pod, query)
        self._due[index] = self._run.now() + _INTERVAL
        trouble = self._run.progress.redact(reading.trouble)[:_QUOTED]
        if reading.is_invalid:
            raise ReleaseFailed(Reason.QUERY_UNANSWERED, f"Prometheus rejects query {query.name}: {trouble}")
        if not reading.values:
            self._open[index] = f"query {query.name} has no answer: {trouble}"
            return
        value = self.values[query.name] = max(reading.values, key=lambda value: _excess(query, value))
        if _excess(query, value) <= 0:
            self._breaches[index] = 0
            self._open.pop(index, None)
            return
        limit = f"max is {query.max:g}" if query.max is not None and value > query.max else f"min is {query.min:g}"
        self._open[index] = f"query {query.name} is {value:g}; its {limit}"
        self._breaches[index] += 1
        if self._breaches[index] >= _BREACHES:
            raise ReleaseFailed(Reason.QUERY_FAILED, f"{self._open[index]}, and it was beyond that {_BREACHES} times")

    def _read(self, pod: Pod | None, query: Query) -> Reading:
        if pod is None:
            return Reading(trouble="no pod runs that could send it")
        expression = re.sub(r"\{\{(\w+)\}\}", lambda match: self._words[match[1]], query.query)
        try:
            return self._run.ray.query(pod, query.url, expression, query.headers)
        except PodUnreachable as error:
            return Reading(trouble=f"pod {pod.name} could not be asked to send it: {error}")


def _excess(query: Query, value: float) -> float:
    """Returns how far a value is beyond the query's limits. Within them it is negative."""
    over = -math.inf if query.max is None else value - query.max
    return max(over, -math.inf if query.min is None else query.min - value)
