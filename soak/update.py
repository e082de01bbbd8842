"""Carries out one step as a user would, with its fault, and checks how each of its commands ends."""

import json
import signal
import time
from collections.abc import Callable

from rayservice.state.names import FAILSAFE_LABEL, GENERATION_LABEL
from testbed.cluster import restart_api_server
from tests.stack.harness import WORKERS, Command, Stack, names

from . import configs
from .growth import NAME
from .promise import Promise
from .sequence import BAD, FAIL_THE_GATE, FAIL_UNDER_TRAFFIC, Fault, Kind, Moment, Step
from .traffic import Traffic

# What `pulumi up` prints at each moment.
_LINES = {
    Moment.CREATE: ("kubernetes:apps/v1:Deployment", "creating"),
    Moment.START: ("Ray is starting",),
    Moment.GATE: ("pods scheduled", "probe DEPLOYING"),
    Moment.CANARY: ("% of the requests for",),
    Moment.ROLLING: ("at 50% of its size",),
    Moment.SWITCH: ("passed the gate",),
    Moment.BAKE: ("its bake of",),
    Moment.DRAIN: ("draining,", "in flight"),
    Moment.DELETE: ("kubernetes:apps/v1:Deployment", "deleting"),
}
# What shows that an update took the way that it was meant to, or failed for the reason that it was meant to.
_SIGNS = {
    Kind.BLUE_GREEN: ("has the traffic",),
    Kind.ROLLING: ("at 50% of its size",),
    Kind.CANARY: ("% of the requests for",),
    Kind.RECREATE: ("stopping to make room",),
    Kind.IN_PLACE: ("updating in place",),
    Kind.RESIZE: ("resizing in place",),
    Kind.ADD_STANDBY: ("is the standby",),
    Kind.SWAP: ("has the traffic", "is the standby"),
    Kind.ROLLBACK: ("has the traffic",),
    Kind.BAD_CHECK: ("failed the gate, and got no traffic", configs.WRONG_ANSWER),
    Kind.BAD_IMPORT: ("failed the gate, and got no traffic", f"No module named '{configs.MISSING_MODULE}'"),
    Kind.BAD_BAKE: ("failed the bake, and its traffic was put back",),
    Kind.BAD_CANARY: ("failed the canary, and its traffic was put back",),
}
_AFTER_VERDICT = 2
"""The seconds for which the manual lets a release that has failed take new requests."""
_LINE_DELAY = 1
"""How long after the fact Pulumi may print a line."""
_API_OUTAGE = 5


class Violation(Exception):
    """The product did not do what the manual says."""


def wait_until(condition: Callable[[], object], what: str, timeout: float, pause: float = 1.5) -> None:
    """It asks seldom, since `kubectl` takes CPU from the pods."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise Violation(f"gave up waiting for {what} after {timeout:g} s")
        time.sleep(pause)


class Update:
    def __init__(self, step: Step, stack: Stack, traffic: Traffic, promise: Promise) -> None:
        self._step, self._card, self._stack, self._traffic, self._promise = step, step.card, stack, traffic, promise
        self.commands: list[Command] = []

    def run(self) -> None:
        """Ends after a `pulumi up` that has succeeded, with the step's last release answering at each door."""
        step, kind = self._step, self._card.kind
        if self._card.moment == Moment.REST:
            self._remove_a_worker()
        if kind not in FAIL_THE_GATE and step.wanted.main != step.before.main:
            self._promise.admit(step.wanted.main.name, time.time(), may_fail=kind in FAIL_UNDER_TRAFFIC)
        self._attempt()
        if step.is_undone:
            self._stack.configure(configs.plain(step.before, self._stack.host))
            self._finish(self._start_up(), succeeds=True)
        self._require_answers()

    def _attempt(self) -> None:
        stack, card = self._stack, self._card
        configs.write_code(stack.folder, self._step.wanted)
        if card.kind == Kind.ROLLBACK:  # The config stays that of the release to be left. The next one drops the pin.
            stack.configure(configs.plain(self._step.before, stack.host))
            self.commands.append(up := stack.command("rayservice", "rollback", NAME, "--stack", stack.name))
        else:
            stack.configure(configs.for_step(self._step, stack.host))
            up = self._start_up()
        if card.moment in _LINES:
            up.wait_for_line(*_LINES[card.moment])
            if self._strike(up):
                if not card.reverts:
                    self._conclude(self._start_up(), is_resumed=True)
                return
        self._conclude(up, is_resumed=False)

    def _conclude(self, up: Command, is_resumed: bool) -> None:
        """A run that resumes a good release may find little or nothing left to do."""
        step, kind = self._step, self._card.kind
        is_bad = kind in BAD
        self._finish(up, succeeds=not is_bad)
        signs = _SIGNS.get(kind, ()) if is_bad or not is_resumed else ()
        if missing := [text for text in signs if text not in up.output]:
            raise Violation(f"Pulumi's output lacks {missing}")
        if kind in FAIL_UNDER_TRAFFIC:  # Pulumi does not show the verdict as it comes. The drain is what follows it.
            self._promise.leave_only(step.before.main.name, up.wait_for_line(": draining") + _AFTER_VERDICT)
        if kind == Kind.RECREATE:
            began = up.wait_for_line("stopping to make room") - _LINE_DELAY
            self._require_answers()
            self._promise.allow_downtime(began, step.wanted.main.name, self._traffic.results[:])

    def _strike(self, up: Command) -> bool:
        """Returns whether the fault has ended the run."""
        match self._card.fault:
            case Fault.API_RESTART:
                restart_api_server(down_for=_API_OUTAGE)
                return False
            case Fault.NEW_WORKER_DELETED:
                self._delete_the_new_worker()
                return False
            case Fault.CTRL_C:
                up.process.send_signal(signal.SIGINT)
                self._finish(up, succeeds=False)
                return True
        up.kill()
        if self._card.fault == Fault.FAILSAFE:
            self._wait_for_the_failsafe()
        self._stack.pulumi("cancel", "--yes", succeeds=None)
        return True

    def _wait_for_the_failsafe(self) -> None:
        """It must finish the update with no further command."""
        stack = self._stack
        wait_until(lambda: stack.record()["isTakenOver"], "the failsafe to take over", 60)
        wait_until(lambda: not stack.get("deployments,pods", "--selector", FAILSAFE_LABEL), "the failsafe to go", 400)
        wait_until(lambda: len(stack.generations("pods")) == 1, "one generation to run", 60)
        if (phase := stack.record()["phase"]) != "settled":
            raise Violation(f"the failsafe has left the record in the phase {phase}")
        self._require_answers()

    def _delete_the_new_worker(self) -> None:
        stack = self._stack
        selector = f"{WORKERS},{GENERATION_LABEL}={stack.record()['candidate']}"
        wait_until(lambda: stack.pods(selector), "the new worker's pod", 60)
        stack.kubectl("delete", "pod", min(names(stack.pods(selector))), "--wait=false")

    def _remove_a_worker(self) -> None:
        stack = self._stack
        pod = min(names(stack.pods(WORKERS)))
        if self._card.fault == Fault.WORKER_EVICTED:
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
            path = f"/api/v1/namespaces/{stack.namespace}/pods/{pod}/eviction"
            stack.kubectl("create", "--raw", path, "--filename", "-", stdin=json.dumps(eviction))
        else:
            stack.kubectl("delete", "pod", pod, "--wait=false")
        wait_until(lambda: pod not in names(stack.pods(WORKERS)), f"{pod} to go", 180)
        wait_until(lambda: len(stack.ready_pods(WORKERS)) == self._step.before.workers, "its replica to move", 180)

    def _start_up(self) -> Command:
        self.commands.append(self._stack.start_up())
        return self.commands[-1]

    def _finish(self, command: Command, succeeds: bool) -> None:
        code = command.finish(succeeds=None).process.returncode
        if (code == 0) != succeeds:
            raise Violation(
                f"the exit code is {code}, and the command should have {'passed' if succeeds else 'failed'}"
            )

    def _require_answers(self) -> None:
        """From now on, no other release may take a request."""
        release, now = self._step.after.main.name, time.time()
        self._promise.leave_only(release, now)
        wait_until(lambda: self._traffic.is_answered_by(release, now), f"{release} to answer at each door", 30, 0.2)
