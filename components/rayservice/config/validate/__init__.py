"""Checks that span several keys of a config whose values are each of the right kind."""

from collections.abc import Iterator, Sequence

from rayservice.config.schema.config import ROOT, SECTIONS
from rayservice.model.errors import Problem
from rayservice.model.resolved import ResolvedSpec
from rayservice.model.unknown import UNKNOWN_SERVE

from .balancers import balancer_problems
from .cache_and_tls import cache_and_tls_problems
from .canary import canary_problems
from .capacity import capacity_problems
from .environment import environment_problems
from .features import feature_problems
from .flags import flag_problems
from .hosts import hosts_problems, scheduling_problems
from .ingresses import ingress_problems
from .monitoring import monitoring_problems
from .pods import pod_problems
from .probes import probe_problems
from .routing import routing_problems, without_head_problems
from .surprises import surprises

_SIZING_KEYS = (("head",), ("workers",), ("template",), ("rayStartParams",))
_LOAD_BALANCER_KEYS = (("service",), ("ingress",), ("rollout",), ("serve",))


def problems_of(service: ResolvedSpec, earlier: Sequence[Problem], is_partial: bool) -> Iterator[Problem]:
    """Runs the checks, skipping those that an earlier error or a value unknown in a preview could mislead."""
    yield from feature_problems(service)
    yield from ingress_problems(service.spec)
    yield from monitoring_problems(service)
    yield from environment_problems(service)
    yield from cache_and_tls_problems(service)
    yield from scheduling_problems(service, is_partial)
    on_pods = [*pod_problems(service, is_partial), *flag_problems(service)]
    yield from on_pods
    errors = [problem.path for problem in (*earlier, *on_pods) if not problem.is_warning]
    if is_partial or service.spec.serve == UNKNOWN_SERVE:
        return
    yield from routing_problems(service)
    if not any(path[:1] in (*_SIZING_KEYS, ("rollout",), ("traffic",)) for path in errors):
        yield from canary_problems(service)
    if not any(path[:1] in _LOAD_BALANCER_KEYS for path in errors):
        yield from balancer_problems(service)
    if not any(path[:1] in _SIZING_KEYS or (len(path) == 1 and path[0] not in SECTIONS[ROOT]) for path in errors):
        yield from without_head_problems(service)
        yield from hosts_problems(service)
        yield from capacity_problems(service)
        yield from probe_problems(service)
        yield from surprises(service)
