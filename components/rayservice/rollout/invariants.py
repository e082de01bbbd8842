"""What the writer checks before it moves a Service or shrinks a generation. Both go by the live pods and selectors."""

from collections.abc import Mapping

from rayservice.state import names
from rayservice.state.live import is_selected
from rayservice.state.observations import LiveObject
from rayservice.state.reasons import Reason
from rayservice.state.record import Phase, Record
from rayservice.state.sizes import part_of

from .errors import ReleaseFailed, RolloutError
from .interfaces import KubeReader

_WITH_DOWNTIME = (Phase.RECREATING, Phase.RESTARTING, Phase.SUSPENDING)


def require_ready_target(cluster: KubeReader, record: Record, service: LiveObject, selector: Mapping[str, str]) -> None:
    """Refuses to move a serve Service from Ready pods to none."""
    if not service.is_serve_service or record.phase in _WITH_DOWNTIME:
        return
    had, gets = (bool(item) and any(pod.serving for pod in cluster.pods(item)) for item in (service.selector, selector))
    if had and not gets:
        raise ReleaseFailed(Reason.NO_READY_POD, f"Service {service.name} is not moved, since no pod there is Ready")


def require_unselected(cluster: KubeReader, generation: str) -> None:
    """Refuses to stop or delete a generation that a serve Service selects."""
    if is_selected(generation, cluster.serve_services(), cluster.pods({names.GENERATION_LABEL: generation})):
        raise RolloutError(f"{generation} is not stopped, since the Service selects it. Was the selector edited?")


def require_step_size(cluster: KubeReader, record: Record, generation: str, group: str, pods: int) -> None:
    """Refuses to shrink a group of a selected generation below the size of the current step."""
    entry = record.generations.get(generation)
    allowed = [part_of(entry.full_size.pods, entry.fraction), entry.sizes] if entry else []
    if record.update and generation == record.stable:
        allowed.append(record.update.sizes)
    if not any(pods >= sizes[group] for sizes in allowed if group in sizes):
        require_unselected(cluster, generation)
