"""Whether a generation can hand a part of its requests to another."""

from collections.abc import Mapping, Sequence

from rayservice.state.canary import Skip
from rayservice.state.observations import Pod, Report
from rayservice.state.record import Record


def why_not_split(
    record: Record, generation: str, pods: Sequence[Pod], reports: Mapping[str, Report | None], to_tls: bool | None
) -> Skip | None:
    """Goes by what its agents say. Their silence is no reason, since that would skip a canary over a dropped call."""
    serving = [pod for pod in pods if pod.serving and pod.matches(record.selector(generation))]
    answers = {report.can_split for pod in serving if (report := reports.get(pod.name))}
    if not serving:
        return Skip.NOT_SERVING
    if answers and True not in answers:
        return Skip.TOO_OLD if None in answers else Skip.NO_PROXY
    return Skip.OTHER_SCHEME if to_tls not in (None, serving[0].serves_tls) else None
