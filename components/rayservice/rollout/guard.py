"""What stands between Pulumi and the deletion of a generation's objects."""

from rayservice.state import names
from rayservice.state.record import Phase

from .errors import RolloutError
from .run import Run
from .steps.drain import retire, wait_until_gone
from .steps.switch import is_selected
from .sweep import collect_garbage


def finalize(run: Run, generation: str) -> None:
    """Refuses while the generation has traffic or may get it back. Otherwise finishes its drain and stops its pods."""
    record = run.cluster.record()
    services = run.cluster.serve_services()
    is_named = any(service.selector.get(names.GENERATION_LABEL) == generation for service in services)
    selected = is_named or is_selected(services, run.pods(generation))
    # `pulumi destroy` deletes the Service first.
    if selected or (services and record and record.active == generation):
        raise RolloutError(f"{generation} has the Service's traffic, so it is not deleted.")
    if services and record and record.phase in (Phase.BAKING, Phase.RECREATING) and record.previous == generation:
        new = record.active or "the update"
        raise RolloutError(f"{generation} is what {new} falls back to until its bake ends, so it is not deleted.")
    if record:
        run.record = record
    retire(run, generation)
    wait_until_gone(run, generation)
    if record:
        if not services:
            collect_garbage(run)
        run.save(lambda record: record.without_generation(generation))
