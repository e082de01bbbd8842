"""SUSPENDING drains and stops every generation. Once it has begun, it is finished before anything else."""

from rayservice.rollout.run import Run
from rayservice.rollout.steps.drain import retire
from rayservice.rollout.steps.selectors import set_selector
from rayservice.rollout.steps.shutdown import wait_until_gone
from rayservice.state.generation import Stage
from rayservice.state.plan import Plan


def stop_all(run: Run, plan: Plan) -> None:
    run.announce("Suspending", "suspending")
    set_selector(run, plan, None)
    for generation, entry in run.record.generations.items():
        if entry.stage != Stage.NEW or any(run.sizes(generation).values()):
            retire(run, generation)
            wait_until_gone(run, generation)
    run.announce("Suspended", "suspended")
