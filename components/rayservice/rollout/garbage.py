"""Deletes the generations that Pulumi's state may lack: those of a killed run, another stack, or a lost state."""

from rayservice.state import names
from rayservice.state.observations import LiveObject

from .run import Run
from .steps.drain import retire
from .steps.shutdown import wait_until_gone


def collect_garbage(run: Run, but: str | None = None) -> None:
    objects = run.cluster.objects()
    delete_pullers(run, objects)
    orphans = {item.generation for item in objects if item.generation} - run.record.generations.keys()
    for generation in sorted({*orphans, *run.record.untracked} - {but}):
        retire(run, generation)
        wait_until_gone(run, generation)
        run.announce("Swept", f"{generation}: deleting its objects")
        # The Secret goes last, since it says that the generation is stopped.
        for item in sorted(objects, key=lambda item: item.kind == "Secret"):
            if item.generation == generation:
                run.writer.delete(item)
        run.writer.save(run.record.without_generation(generation))


def delete_pullers(run: Run, objects: list[LiveObject]) -> None:
    """A run that is cut short leaves these, perhaps of a generation that has since come to serve."""
    for item in objects:
        if item.kind == "Deployment" and item.name.startswith(names.puller_name(item.generation or "", "")):
            run.writer.delete_puller(item.name)
