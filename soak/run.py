"""Takes one service through the steps under load, and judges it after each."""

import time
from collections.abc import Sequence

from tests.stack.harness import Command, Stack

from . import configs, growth
from .promise import Promise, Verdict
from .report import Report, line
from .sequence import Fault, Service, Step
from .traffic import Traffic
from .update import Update, Violation

_TIME_TO_SETTLE = 60
"""Kubernetes removes what a deleted object owned in its own time."""


class Soak:
    def __init__(self, stack: Stack, report: Report) -> None:
        self._stack, self._report, self._promise = stack, report, Promise()
        self.step: Step | None = None
        """The latest to have begun."""
        self.commands: list[Command] = []
        """Those of that step."""

    def run(self, steps: Sequence[Step], seconds: float) -> None:
        """Begins no step after `seconds`. Raises at the first thing that is wrong."""
        deadline = time.monotonic() + seconds
        self._deploy(steps[0].before)
        traffic = Traffic(self._stack.load(ingress=True).doors)
        try:
            with traffic:
                for step in steps:
                    if time.monotonic() < deadline:
                        self._take(step, traffic)
        except BaseException as error:
            for problem in self._judge(traffic).problems():
                error.add_note(f"In the requests since the last verdict, {problem}")
            raise
        _require_none(self._judge(traffic).problems())

    def _deploy(self, service: Service) -> None:
        stack = self._stack
        configs.write_code(stack.folder, service)
        stack.configure(configs.plain(service, stack.host))
        stack.up()
        self._promise.admit(service.main.name, time.time())
        self._require_rest(service)

    def _take(self, step: Step, traffic: Traffic) -> None:
        began, update = time.monotonic(), Update(step, self._stack, traffic, self._promise)
        self.step, self.commands = step, update.commands
        update.run()
        self._report.done.append(step.card)
        self._require_rest(step.after)
        verdict = self._judge(traffic)
        print(line(step, time.monotonic() - began, verdict), flush=True)
        _require_none(verdict.problems() + ([] if traffic.is_whole() else ["a client of the load has ended"]))

    def _judge(self, traffic: Traffic) -> Verdict:
        verdict = self._promise.judge(traffic.take())
        self._report.count(verdict)
        return verdict

    def _require_rest(self, service: Service) -> None:
        report, state, deadline = self._report, self._stack.state(), time.monotonic() + _TIME_TO_SETTLE
        kills = sum(card.fault in (Fault.KILL, Fault.FAILSAFE) for card in report.done)
        while True:
            objects = self._stack.get(growth.LISTED)
            sizes, problems = growth.measure(objects, state), list(growth.unsettled(objects, service))
            if report.sizes:
                problems += growth.excesses(sizes, growth.limits(report.sizes[0], service, kills))
            if not problems or time.monotonic() > deadline:
                report.sizes.append(sizes)
                return _require_none(problems)
            time.sleep(2)


def _require_none(problems: Sequence[str]) -> None:
    if problems:
        raise Violation("\n".join(problems))
