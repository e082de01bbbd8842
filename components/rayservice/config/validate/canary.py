"""Canaries and analyses that would not do what they say."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise

from rayservice.model.canary import percent, ratio
from rayservice.model.errors import Problem, warning
from rayservice.model.groups import ray_container
from rayservice.model.resolved import ResolvedSpec
from rayservice.pod import protocol
from rayservice.state.sizes import next_fraction

_HAPROXY_VARIABLE = "RAY_SERVE_ENABLE_HA_PROXY"
_CANARY, _ANALYSIS = ("rollout", "canary"), ("rollout", "analysis")


def canary_problems(service: ResolvedSpec) -> Iterator[Problem]:
    rollout = service.spec.rollout
    for index, (before, step) in enumerate(pairwise(rollout.canary), 1):
        if ratio(step.weight) <= ratio(before.weight):
            expected = f"expected more than the step before, {before.weight}. A weight is the total, not an increase"
            yield Problem((*_CANARY, index, "weight"), expected, step.weight)
    if rollout.canary:
        yield from _skipped(service)
    if rollout.analysis:
        names = Counter(query.name for query in rollout.analysis.queries)
        for name in (name for name, count in names.items() if count > 1):
            yield Problem((*_ANALYSIS, "queries"), f"two queries are named {name}. Rename one")
        if not (rollout.canary or rollout.bake or rollout.strategy == "rolling"):
            yield warning(_ANALYSIS, "no phase would run it. Set rollout.canary or rollout.bake")
    if traffic := service.spec.traffic:
        if not (ratio(traffic.weight) or traffic.headers or traffic.mirror):
            yield warning(("traffic",), "gives the standby no request. Set weight, headers or mirror")
        for name in traffic.headers:
            if name.lower() in (protocol.CHECK_HEADER, protocol.FORWARDED_HEADER):
                yield Problem(("traffic", "headers", name), "this header is the package's own. Choose another")


def traffic_problems(main: ResolvedSpec) -> Iterator[Problem]:
    """Of a service as a whole, with its standby."""
    if main.spec.traffic:
        yield Problem(("traffic",), "says which requests the standby gets. Move it to standby.traffic")
    if main.standby and main.standby.spec.traffic and _uses_haproxy(main):
        yield warning(("standby", "traffic"), "HAProxy cannot split requests, so the standby gets none. Turn it off")


def _skipped(service: ResolvedSpec) -> Iterator[Problem]:
    rollout = service.spec.rollout
    if rollout.strategy == "recreate":
        yield warning(_CANARY, "is skipped, since recreate stops the old generation first. Remove one of the two")
    elif _uses_haproxy(service):
        yield warning(_CANARY, "HAProxy cannot split requests, so an update from this generation skips the steps")
    elif rollout.serve_updates == "in-place":
        yield warning(_CANARY, "a change in place takes no steps. Remove rollout.serveUpdates to give it a canary")
    sizes = {group.name: group.replicas.max for group in service.groups}
    room = next_fraction(sizes, Fraction(0), sizes, sizes, rollout.max_surge) if rollout.strategy == "rolling" else 1
    for index, step in enumerate(rollout.canary):
        if ratio(step.weight) > room:
            text = f"rollout.maxSurge has room for {percent(room)} of the requests, so the step gets that. Raise it"
            yield warning((*_CANARY, index, "weight"), text)


def _uses_haproxy(service: ResolvedSpec) -> bool:
    """An image's own variables are not seen here. The preview asks the running pods."""
    head = service.groups[0]
    listed = {item.get("name"): item.get("value") for item in ray_container(head.pod()).get("env", ())}
    given = head.env.get(_HAPROXY_VARIABLE)
    return "1" in (listed.get(_HAPROXY_VARIABLE), given and given.value)
