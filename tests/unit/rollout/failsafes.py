"""Failsafes in the fake world. One runs only when a test lets it."""

from rayservice.rollout.takeover import Failsafe
from rayservice.state.names import RECORD_KEY
from tests.unit.rollout.process import Faults, Killed
from tests.unit.rollout.world import RECORD


class FakeLauncher:
    def __init__(self, process):
        self._process, self._world, self._polls = process, process.world, 0

    def create(self, name, generation):
        self._process.call()
        self._world.failsafes[name] = self._world.deployments(generation)[0].image

    def is_started(self, name):
        self._process.call()
        self._polls += 1
        return self._polls > 1

    def names(self):
        if self._world.failsafes:
            self._process.call()
        return list(self._world.failsafes)

    def remove(self, name):
        self._process.call()
        self._world.failsafes.pop(name, None)

    def cancel(self, runner):
        record = self._world.record()
        if cancelled := record and record.cancelled_by(runner):
            item = self._world.objects[RECORD]
            item.data[RECORD_KEY], item.version = cancelled, self._world.serial()
        return cancelled or record

    def abandon(self, name):
        self._world.failsafes.pop(name, None)


def run_failsafes(stack, faults=None, may_go_dark=False):
    """Runs each to its end, unless it is killed. Returns the last one's process."""
    process = None
    for name in list(stack.world.failsafes):
        process = stack.process(faults or Faults(), may_go_dark)
        try:
            Failsafe(name, process.new_run).serve()
        except Killed:
            continue
        finally:
            assert not [what for what in process.writes if what.startswith(("create", "delete")) and "pull" not in what]
        stack.world.failsafes.pop(name, None)
    return process
