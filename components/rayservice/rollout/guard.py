"""What stands between Pulumi and the deletion of a generation's objects."""

from rayservice.health.reconcile import reconcile
from rayservice.state import names
from rayservice.state.generation import Stage
from rayservice.state.live import Live, is_selected
from rayservice.state.record import Record

from .errors import RolloutError
from .garbage import collect_garbage
from .run import Run
from .steps.drain import retire
from .steps.shutdown import wait_until_gone


def finalize(run: Run, generation: str) -> None:
    """Refuses while the generation has traffic or may get it back. Otherwise finishes its drain and stops its pods."""
    stored, live = run.cluster.record() or Record(), run.cluster.live()
    record = reconcile(stored, live)
    _require_unneeded(record, live, generation)
    entry = record.generations.get(generation)
    is_stopped = (entry is None or entry.stage == Stage.STOPPED) and not any(live.sizes(generation).values())
    if live.serve_services and stored.runner and stored.update and is_stopped:
        return  # Taking the lease would end another run's update for nothing.
    run.writer.acquire()
    _require_unneeded(run.record, run.cluster.live(), generation)
    retire(run, generation)
    wait_until_gone(run, generation)
    run.writer.save(run.record.without_generation(generation))
    # Kubernetes would delete it with the Secret, but perhaps only after the next run has taken it for a leftover.
    if library := run.cluster.find("ConfigMap", names.library_name(generation)):
        run.writer.delete(library)
    if not live.serve_services:
        collect_garbage(run, but=generation)
    run.writer.lease.release()


def _require_unneeded(record: Record, live: Live, generation: str) -> None:
    if not live.serve_services:  # `pulumi destroy` deletes the Service first.
        return
    if is_selected(generation, live.serve_services, live.pods) or record.active == generation:
        raise RolloutError(f"{generation} has the Service's traffic, so it is not deleted.")
    if record.stable == generation:
        new = record.candidate or "the update"
        raise RolloutError(f"{generation} is what {new} falls back to until its bake ends, so it is not deleted.")
