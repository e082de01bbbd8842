"""A service's alert rules, for Prometheus."""

from rayservice.model.fields import Document
from rayservice.model.resolved import ResolvedSpec

_HOUR = 3600
_SERVICE = "{{ $labels.namespace }}/{{ $labels.rayservice }}"
_STATUS = "Run `rayservice status {{ $labels.rayservice }} -n {{ $labels.namespace }}`."
_LOGS = "Run `rayservice logs {{ $labels.rayservice }} -n {{ $labels.namespace }} --level error`."


def alert_rules(service: ResolvedSpec, series: str) -> list[Document]:
    """`series` holds the label matchers of the service's series. A candidate raises no alert: the rollout judges it."""
    rollout, by = service.spec.rollout, "by (namespace, rayservice"
    failures, requests = (f"rate(rayservice_{name}_total{{{series}}}[5m])" for name in ("request_failures", "requests"))
    canary = sum(step.duration for step in rollout.canary)
    gate = service.ready_timeout + (rollout.queue_timeout if service.spec.scheduling else 0)
    times = (gate, canary, service.overlap, rollout.bake, rollout.drain_timeout)
    longest_phase = max(_HOUR, 2 * max(times))
    rules = [
        _rule(
            "RayServiceNotReady",
            f'max {by}) (rayservice_ready{{{series},role="active"}}) == 0',
            120,
            "critical",
            f"The active generation of {_SERVICE} cannot serve all of its applications. {_STATUS}",
        ),
        _rule(
            "RayServiceApplicationUnhealthy",
            f'min {by}, application, role) (rayservice_application_healthy{{{series},role=~"active|standby"}}) == 0',
            60,
            "warning",
            f"Application {{{{ $labels.application }}}} of {_SERVICE} ({{{{ $labels.role }}}}) is unhealthy. {_LOGS}",
        ),
        _rule(
            "RayServiceRequestsFailing",
            f"sum {by}) ({failures}) / sum {by}) ({requests}) > {rollout.max_error_rate:g}",
            300,
            "critical",
            f"{{{{ $value | humanizePercentage }}}} of the requests to {_SERVICE} fail. {_LOGS}",
        ),
        _rule(
            "RayServiceUpdateStuck",
            f'max {by}, phase) (rayservice_phase{{{series},phase!~"settled|suspended"}})',
            longest_phase,
            "warning",
            f"An update of {_SERVICE} was left in the phase {{{{ $labels.phase }}}}. Run `pulumi up` to finish it.",
        ),
    ]
    if not service.spec.suspend:
        missing = f'absent(rayservice_ready{{{series},role=~"active|candidate"}})'
        description = f"Prometheus gets no metrics from the head of {_SERVICE}, which may be down. {_STATUS}"
        rules.append(_rule("RayServiceMetricsMissing", missing, 600, "critical", description))
    return rules


def _rule(name: str, expression: str, seconds: float, severity: str, description: str) -> Document:
    return {
        "alert": name,
        "expr": expression,
        "for": f"{seconds / 60:.0f}m",
        "labels": {"severity": severity},
        "annotations": {"description": description},
    }
