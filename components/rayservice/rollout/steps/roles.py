"""Labels each pod with its generation's role, and each head with the phase.

A change to a pod also has its kubelet mount the record afresh, so that the agent's metrics follow at once.
"""

from contextlib import suppress

from rayservice.pod.roles import role_of
from rayservice.rollout.run import Run
from rayservice.state import names
from rayservice.state.errors import Refused
from rayservice.state.record import UNDOING_PHASES, Phase

# A write for each pod takes seconds in a large generation, in which nobody would watch the release or go back.
_TIME_CRITICAL = (Phase.SWITCHING, Phase.BAKING, Phase.ROLLING)
_MAX_PODS_WHEN_TIME_CRITICAL = 20


def publish_roles(run: Run) -> None:
    """Does nothing on the way back. Labels only inform, so one that is refused is left as it is."""
    phase = run.record.phase
    if phase in UNDOING_PHASES:
        return
    record = run.record.model_dump(mode="json")
    pods = [pod for pod in run.cluster.pods({names.SERVICE_LABEL: run.cluster.service}) if pod.generation]
    if phase in _TIME_CRITICAL and len(pods) > _MAX_PODS_WHEN_TIME_CRITICAL:
        pods = [pod for pod in pods if pod.is_head]
    for pod in pods:
        labels = {names.ROLE_LABEL: role_of(pod.generation, record)}
        if pod.is_head:
            labels[names.PHASE_LABEL] = phase.value
        if not (pod.terminating or pod.matches(labels)):
            with suppress(Refused):
                run.writer.label(pod, labels)
