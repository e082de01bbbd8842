"""The failsafe's side: it waits while the deployer renews the lease, and runs the same machine once that has lapsed."""

from collections.abc import Callable

from rayservice.model.errors import Interrupted, RayServiceError
from rayservice.state.plan import Plan
from rayservice.state.reasons import Reason
from rayservice.state.record import Failure, Phase, Record

from . import machine
from .converge import clean_up, route_to_standby
from .errors import TakenOver
from .failsafe import can_be_cancelled
from .garbage import delete_pullers
from .lease import LAPSE
from .run import POLL, Run

_UNCLAIMED = 120
"""How long a failsafe waits for its deployer to take the lease."""
_MAX_TRIES = 30


class Failsafe:
    """`new_run` gives a run that has not held the lease yet."""

    def __init__(self, name: str, new_run: Callable[[], Run]) -> None:
        self._name, self._new_run = name, new_run
        self._is_claimed = False

    def serve(self) -> None:
        """Returns when it is no longer needed. After an error, its own lease lapses and it takes over again."""
        for _ in range(_MAX_TRIES):
            run = self._new_run()
            try:
                return _finish(run) if self._wait_and_take_over(run) else None
            except Interrupted:
                raise
            except TakenOver:
                run.progress.warn("Another run has taken the lease.")
            except RayServiceError as error:
                run.progress.warn(str(error))
                run.clock.sleep(POLL)
        text = f"the failsafe gives up after {_MAX_TRIES} tries. The next `pulumi up` goes on from here"
        run.progress.warn(text)
        return run.announce("FailsafeGaveUp", text, warning=True)

    def _wait_and_take_over(self, run: Run) -> bool:
        """Goes by how long it has seen the record unchanged, so no two clocks are compared."""
        began, seen, since = run.now(), "", run.now()
        while True:
            record, version = run.writer.lease.read()
            is_ours = record is not None and record.failsafe == self._name
            self._is_claimed |= is_ours
            if record is None or (is_ours and not record.runner):
                return False
            if not is_ours and (self._is_claimed or run.now() >= began + _UNCLAIMED):
                return False
            if version != seen:
                seen, since = version, run.now()
            is_due = record.is_cancelled or run.now() >= since + LAPSE
            if is_ours and is_due and run.writer.take_over(_with_takeover(record), version):
                return True
            run.clock.sleep(POLL)


def _with_takeover(record: Record) -> Record:
    """A cancelled update is marked as failed in the write that takes the lease, so that no restart forgets it."""
    update = record.update
    if record.is_cancelled and update and can_be_cancelled(record):
        update = update.but(failure=Failure(phase=record.phase, reason=Reason.CANCELLED))
    return record.but(update=update, is_cancelled=False, is_taken_over=True)


def _belongs_to_plan(record: Record, plan: Plan) -> bool:
    """Whether the update is this plan's own, and not one that an earlier run has left for it to undo."""
    if record.phase == Phase.WARMING:
        return record.candidate == plan.standby_generation
    return (record.candidate or record.stable) == plan.generation


def _finish(run: Run) -> None:
    """Ends the update that the record has, and begins no other."""
    run.announce("FailsafeTookOver", f"the failsafe goes on from the phase {run.record.phase}", warning=True)
    run.history.load()
    run.history.note_takeover()
    if run.record.plan:
        plan, record = machine.stored_plan(run), run.record
        if not (machine.is_going_back(record) or (_belongs_to_plan(record, plan) and not record.failure)):
            record = machine.resumed(record, plan, machine.is_serving(run))
        if failure := machine.drive(run, record).failure:
            run.progress.warn(str(failure))
        elif plan.generation in run.record.generations:
            clean_up(run, plan)
            route_to_standby(run, plan)
    delete_pullers(run, run.cluster.objects())
    run.writer.lease.release()
