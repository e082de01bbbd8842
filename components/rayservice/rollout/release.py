"""A generation starts, passes the gate, takes the traffic and bakes, or else gives the traffic back."""

from collections.abc import Callable, Mapping
from fractions import Fraction

from rayservice.model import serve
from rayservice.model.fields import Document
from rayservice.state.plan import Plan
from rayservice.state.record import Phase, Record, Size, Stage

from .candidate import discard, pass_gate, start_head, with_pass
from .errors import ReleaseFailed, WrongAnswers
from .held_size import make_whole
from .run import Run
from .shares import FULL, next_fraction
from .steps import switch as traffic
from .steps.bake import Bake
from .steps.sizes import full_size, larger, live_pods, starting_size
from .strategies.recreate import make_room, restart_previous
from .strategies.rolling import RollingUpdate
from .undo import roll_back, undo_switch

_NO_ROOM = "There may be no room for two generations at once. rollout.strategy: rolling or recreate needs less."
_NO_SURGE = "There may be no room for rollout.maxSurge more workers. rollout.strategy: recreate needs none."


def release(run: Run, plan: Plan, adopted: Mapping[str, str] | None) -> None:
    """`adopted` is what the Service selects, if that is not a generation of ours."""
    strategy, old = _strategy(run, plan), run.record.active or run.record.previous
    if strategy != "recreate":
        start_head(run, plan)
    live = full_size(run, old) if old else None
    size, share = starting_size(plan, live), FULL
    if strategy == "recreate":
        make_room(run, plan, live)
    elif strategy == "rolling" and live:
        share = next_fraction(size.pods, Fraction(0), live.pods, live.pods, plan.settings.max_surge)
    try:
        pass_gate(run, plan, size, share)
        if old and (share < FULL or plan.most or serve.autoscales(plan.serve)):
            live, size = _follow_load(run, plan, old, size, share)
    except ReleaseFailed as failure:
        raise _refused(run, plan, failure, strategy, _advice(strategy, share, str(failure)) if old else "") from None
    if old and share < FULL:
        _begin_roll(run, plan, old, live, size)
        roll(run, plan)
    else:
        held = None if _asked_by(plan, size) == (plan.sizes, plan.serve) else size
        _begin_switch(run, plan, old, lambda record: with_pass(record, plan, held), adopted)
        switch(run, plan)


def roll(run: Run, plan: Plan) -> None:
    """From the phase ROLLING, however far an earlier run came."""
    if old := run.record.active:
        try:
            RollingUpdate(run, plan, plan.generation, old, Bake(run, plan)).complete()
        except ReleaseFailed as failure:
            run.announce("StepFailed", f"{plan.generation} failed a step: {failure}", warning=True)
            went_back = roll_back(run, plan, at_once=isinstance(failure, WrongAnswers))
            raise _ended(run, plan, "a step of the rolling update", failure, went_back) from None
    # It keeps the sizes that it began with. Where this run asks for others, a resize follows.
    _begin_switch(run, plan, old, lambda record: record, None)
    switch(run, plan)


def switch(run: Run, plan: Plan) -> None:
    """From the phase BAKING, however far an earlier run came."""
    source, bake = run.record.other_side, Bake(run, plan)
    overlapping = True
    try:
        if source and plan.settings.overlap:
            traffic.reopen(run, run.pods(plan.generation))
            traffic.overlap(run, plan, source, run.record.selector(plan.generation), bake.poll)
        overlapping = False
        traffic.point(run, plan, plan.generation)
        run.announce("Switched", f"{plan.generation}: has the traffic")
        if run.record.previous:
            traffic.disable_keep_alive(run, run.record.previous)
        if source:
            bake.watch()
    except ReleaseFailed as failure:
        run.announce("BakeFailed", f"{plan.generation} failed the bake: {failure}", warning=True)
        went_back = undo_switch(run, plan, isinstance(failure, WrongAnswers), with_overlap=not overlapping)
        raise _ended(run, plan, "the bake", failure, went_back) from None
    run.mark_settled()


def _strategy(run: Run, plan: Plan) -> str:
    record, generation = run.record, plan.generation
    if record.phase == Phase.RECREATING:
        return "recreate"
    if record.active is None or record.standby == generation:
        return "blue-green"
    if record.generations[generation].stage == Stage.GATED and run.can_serve(record.selector(generation)):
        live = live_pods(run, generation)
        if all(live.get(group, 0) >= size for group, size in plan.sizes.items()):
            return "blue-green"  # It has its pods already.
    return plan.settings.strategy


def _follow_load(run: Run, plan: Plan, old: str, size: Size, share: Fraction) -> tuple[Size, Size]:
    """The load may have grown while the models loaded. Returns the old generation's size now, and the new one's.

    A whole generation passes the gate again until it has caught up. A rolling one grows in its steps.
    """
    while True:
        live, gated = full_size(run, old), _asked_by(plan, size)
        size = larger(size, starting_size(plan, live))
        if share < FULL or _asked_by(plan, size) == gated:
            return live, size
        pass_gate(run, plan, size)


def _begin_roll(run: Run, plan: Plan, old: str, old_size: Size | None, size: Size) -> None:
    def begin(record: Record) -> Record:
        both_held = with_pass(record, plan, size).with_generation(old, held=old_size)
        return both_held.but(phase=Phase.ROLLING, previous=plan.generation)

    run.save(begin)


def _begin_switch(
    run: Run, plan: Plan, old: str | None, note: Callable[[Record], Record], adopted: Mapping[str, str] | None
) -> None:
    revision = run.record.revision + 1

    def begin(record: Record) -> Record:
        return note(record).but(
            phase=Phase.BAKING,
            active=plan.generation,
            previous=old,
            standby=None if record.standby == plan.generation else record.standby,
            adopted_selector=dict(adopted) if adopted else None,
            revision=revision,
        )

    run.save(begin)


def _asked_by(plan: Plan, size: Size) -> tuple[dict[str, int], Document]:
    return size.pods, serve.pinned(plan.serve, size.replicas)


def _refused(run: Run, plan: Plan, failure: ReleaseFailed, strategy: str, advice: str) -> ReleaseFailed:
    """Clears up after a release that had no traffic."""
    run.announce("GateFailed", f"{plan.generation} failed the gate: {failure}", warning=True)
    discard(run, plan, keep=plan.settings.keep_failed and strategy != "recreate")
    if strategy == "recreate":
        restart_previous(run, plan)
    return ReleaseFailed(f"{plan.generation} failed the gate, and got no traffic.\n{failure}\n{advice}".rstrip())


def _ended(run: Run, plan: Plan, what: str, failure: ReleaseFailed, went_back: bool) -> ReleaseFailed:
    """Clears up after a release that had traffic. It is not kept if the old generation needs its room."""
    if not went_back:
        return ReleaseFailed(f"{plan.generation} failed {what}, and has nothing to go back to.\n{failure}")
    discard(run, plan, keep=plan.settings.keep_failed and plan.settings.strategy == "blue-green")
    make_whole(run, plan, run.record.active)
    return ReleaseFailed(f"{plan.generation} failed {what}, and its traffic was put back.\n{failure}")


def _advice(strategy: str, share: Fraction, failure: str) -> str:
    if share < FULL and "can never fit" in failure:
        return "The first step of a rolling update must hold a replica of each deployment. Raise rollout.maxSurge."
    if "Insufficient" in failure or "exceeded quota" in failure:
        return {"blue-green": _NO_ROOM, "rolling": _NO_SURGE}.get(strategy, "")
    return ""
