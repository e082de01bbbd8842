"""Deleting what a killed run created and Pulumi never heard of."""

from functools import partial

from rayservice.state.record import Record

from .run import Run
from .steps.drain import retire


def collect_garbage(run: Run) -> None:
    objects = run.cluster.objects()
    selected = {value for item in objects if not item.generation for value in item.selector.values()}
    orphans = [
        item for item in objects if item.generation and item.generation not in {*run.record.generations, *selected}
    ]
    for generation in sorted({str(item.generation) for item in orphans}):
        retire(run, generation)
        run.save(partial(Record.without_generation, name=generation))
        run.announce("Swept", f"{generation}: deleting what an interrupted run left")
    for item in orphans:
        run.cluster.delete(item)
    for generation in run.record.generations.keys() - {item.generation for item in objects} - {run.record.active}:
        run.save(partial(Record.without_generation, name=generation))
