"""Giving a generation back the size that an update held for it, and then leaving it to its config and autoscalers."""

from rayservice.model import serve
from rayservice.state.plan import Plan

from .errors import ReleaseFailed
from .run import Run
from .runtime import read_runtime
from .steps.gate import Gate
from .steps.sizes import set_pods


def make_whole(run: Run, plan: Plan, generation: str | None) -> bool:
    """Gives a held generation the pods and replicas that it had, and then its own bounds. Warns if it cannot."""
    entry = run.record.generations.get(generation or "")
    if generation is None or entry is None or entry.held is None:
        return True
    timeout, last_good = plan.settings.ready_timeout, read_runtime(run.cluster, generation).serve
    gate = Gate(run, generation, entry.held.pods, entry.exclude_head, timeout, fresh=False, most=entry.most)
    gate.scale()
    try:
        if last_good:
            if (held := serve.pinned(last_good, entry.held.replicas)) != last_good:
                gate.settle(held)
            gate.settle(last_good)
    except ReleaseFailed as failure:
        text = f"{generation} does not come back to its whole size: {failure}"
        run.progress.warn(text)
        run.announce("RestoreFailed", text, warning=True)
        return False
    set_pods(run, generation, entry.sizes, entry.most)
    run.save(lambda record: record.with_generation(generation, held=None))
    return True
