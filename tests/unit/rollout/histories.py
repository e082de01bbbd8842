"""Random histories of one service: configs, faults, drift and a second deployer, and then a clean run.

`python -m tests.unit.rollout.histories` runs 10,000 of them. A failure prints the history and its seed.
"""

import argparse
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

from rayservice.model.errors import Cancelled
from tests.unit.rollout import drift
from tests.unit.rollout.configs import BAKE_FLAWS, GATE_FLAWS, Config
from tests.unit.rollout.engine import Stack, deployed
from tests.unit.rollout.failsafes import run_failsafes
from tests.unit.rollout.process import Faults
from tests.unit.rollout.rest import assert_at_rest, assert_converges, assert_serves
from tests.unit.rollout.world import World

STEPS = 8
PULUMIS_OWN = ("create", "delete", "checkpoint")

CHANGES = {
    "price": (1, 2, 3),
    "build": (1, 2),
    "workers": (0, 1, 2, 3),
    "max_workers": (0, 0, 4),
    "strategy": ("blue-green", "rolling", "rolling", "recreate"),
    "replicas": (0, 1, 2, 3),
    "in_place": (False, True),
    "overlap": (0, 2),
    "bake": (0, 2),
    "checks": (False, True),
    "exclude_head": (False, True),
    "keep_failed": (False, True),
    "epoch": ("", "again"),
    "service_name": ("shop-serve-svc", "shop-front"),
}
EXTRAS = {"canary": ((), ("20%",), ("30%", "100%")), "traffic": (None, "20%", "20%"), "failsafe": (False, True, True)}
"""Drawn anew for each run, in the histories that have them."""


@contextmanager
def told(story):
    try:
        yield
    except Exception as error:
        error.add_note("\n".join(["After:", *story]))
        raise


def next_config(dice, earlier):
    if dice.random() < 0.4:
        return dice.choice(earlier[-3:])
    if earlier[-1].standby and dice.random() < 0.5:
        return earlier[-1].standby.but(standby=earlier[-1].but(standby=None))
    while True:
        changes = {key: dice.choice(CHANGES[key]) for key in dice.sample(sorted(CHANGES), dice.randint(1, 4))}
        flaw = dice.choice((*GATE_FLAWS, *BAKE_FLAWS * 3)) if dice.random() < 0.35 else None
        config = earlier[-1].but(**changes, flaw=flaw, suspend=dice.random() < 0.1)
        if dice.random() < 0.2:
            config = config.but(standby=dice.choice((None, dice.choice(earlier).but(standby=None))))
        if config.is_valid:
            return config


@cache
def foreign_records():
    """Those of another cluster. Its first generations have the names that they have in a history."""
    stack = deployed(Config())
    for config in (
        Config(price=2, flaw="errors"),
        Config(price=9, strategy="rolling", workers=3),
        Config(suspend=True),
    ):
        stack.up(config)
    stack.up(Config(price=8))
    stack.up(Config(price=7, strategy="recreate"))
    return stack.world.backups


class History:
    def __init__(self, seed, has_extras=False):
        self._has_extras = has_extras
        self.dice = dice = random.Random(seed)
        self.world = World(request_seconds=dice.choice((0, 4)), endpoints_lag=dice.random() < 0.5)
        self.stack = Stack(self.world)
        first = {key: dice.choice(CHANGES[key]) for key in ("in_place", "overlap", "strategy", "workers")}
        self.configs, self.story, self.struck = [Config(**first)], [f"seed {seed}"], Counter()
        self._is_disturbed = self._has_shared = False

    def live_through(self):
        with told(self.story):
            for step in range(STEPS):
                self._between_runs()
                self.configs.append(next_config(self.dice, self.configs) if step else self.configs[0])
                if self._has_extras:
                    self.configs[-1] = self.configs[-1].but(**{key: self.dice.choice(EXTRAS[key]) for key in EXTRAS})
                self._up(self.configs[-1])
                self.world.advance(self.dice.choice((0.1, 5)))
                if self._is_disturbed:
                    drift.take_effect(self.world)
            self._converge()
        return self.struck

    def _note(self, fault):
        self.story.append(fault)
        self.struck[fault] += 1

    def _between_runs(self):
        dice, chance = self.dice, self.dice.random()
        if chance < 0.3:
            kind = dice.choice(drift.BETWEEN_RUNS)
            self._note(kind.__name__)
            kind(self.world, dice.choice)
            drift.take_effect(self.world)
        elif chance < 0.34:
            self._note("foreign record")
            drift.put_record(self.world, dice.choice(foreign_records()))
        if dice.random() < 0.05:
            self._note("lost state")
            self.stack = Stack(self.world)

    def _up(self, config):
        self.story.append(str(config))
        self._is_disturbed = False
        self.stack.import_dropped_services(config)
        options = {"continue_on_error": self.dice.random() < 0.4, "refresh": self.dice.random() < 0.4}
        process = self._process(config, options)
        self.story.append(f"  {process.faults} {options}")
        try:
            outcome = self.stack.up(config, process=process, **options)
        finally:
            self.story.append(f"  {process.writes}")
        self.story.append(f"  {outcome.error or ''}")
        if not outcome.ok and self.world.failsafes and self.dice.random() < 0.8:
            self._failsafe_leads(config)
        if outcome.ok:
            assert config.suspend or config.flaw not in GATE_FLAWS
            if not (self._is_disturbed or self._has_shared):
                assert_at_rest(self.stack, config)
            elif not (self._is_disturbed or config.suspend):
                assert_serves(self.world, self.stack.preview(config).plan.generation, config)

    def _process(self, config, options):
        """A fault falls on one of the writes or calls that the run would make."""
        dice, may_go_dark = self.dice, config.suspend or config.strategy == "recreate"
        kind = dice.choice(("none", "noise", "kill", "kill", "kill", "outage", "call", "drift", "drift", "second"))
        if config.failsafe and dice.random() < 0.3:
            kind = dice.choice(("frozen", "cancel"))
        faults = Faults(lost_answers=dice.random() < 0.3, drops=dice.choice((0, 0, 0.2)), seed=dice.randrange(1000))
        process = self.stack.process(Faults() if kind == "none" else faults, may_go_dark)
        if kind in ("none", "noise"):
            return process
        trial = self.stack.copy().up(config, faults, **options).process
        steps = [index for index, what in enumerate(trial.writes) if what not in PULUMIS_OWN]
        write = dice.choice(steps) if steps and dice.random() < 0.8 else dice.randrange(len(trial.writes) + 1)
        call = dice.randint(1, trial.calls)
        if kind == "drift":
            self._drift_during(process, write)
        elif kind == "cancel":
            self._cancel(process, write)
        elif kind == "frozen":
            self._freeze(process, config, dice.choice((call, *dice.sample(trial.write_calls or [call], 1))))
        elif kind == "second":
            self._second_deployer(process, dice.choice((call, *dice.sample(trial.write_calls or [call], 1))))
        else:
            self._note({"call": "failed call"}.get(kind, kind))
            outage = {"outage_calls": dice.choice((1, 1000)), "outage_after_write": dice.random() < 0.5}
            changes = {
                "kill": {"kill_at": write},
                "outage": {"outage_at": write, **outage},
                "call": {"failed_call": call},
            }
            process.faults = replace(faults, **changes[kind])
        return process

    def _drift_during(self, process, write):
        def strike(process):
            if len(process.writes) > write:
                process.on_write = process.on_sleep = None
                kind, self._is_disturbed = self.dice.choice(drift.DURING_A_RUN), True
                self._note(f"{kind.__name__} during a run")
                self.story.append(f"  after {len(process.writes)} writes")
                kind(self.world, self.dice.choice)
                process.promise.excuse()

        setattr(process, self.dice.choice(("on_write", "on_sleep")), strike)

    def _second_deployer(self, process, call):
        """It has a copy of the state. It takes the lease and stalls, or it runs until it ends or is killed."""

        def strike(process):
            if process.calls != call:
                return
            other, self._is_disturbed, self._has_shared = self.stack.with_copied_state(), True, True
            self._note("second deployer")
            if self.dice.random() < 0.4:
                other.process().new_run().writer.acquire()
            else:
                config = next_config(self.dice, self.configs)
                outcome = other.up(config, Faults(kill_at=self.dice.choice((None, self.dice.randrange(60)))))
                self.story.append(f"  at call {call}: {config} {outcome.process.writes} {outcome.error}")
            process.promise.excuse()

        process.on_call = strike

    def _failsafe_leads(self, config):
        """Its pod may be deleted, and the next `pulumi up` may come before it is done."""
        self._note("failsafe")
        dice, may_go_dark = self.dice, config.suspend or config.strategy == "recreate"
        for kill_at in dice.choice(([None], [dice.randrange(60)], [dice.randrange(60), None])):
            faults = Faults(
                kill_at, lost_answers=dice.random() < 0.3, failed_call=dice.choice((None, dice.randrange(300)))
            )
            process = run_failsafes(self.stack, faults, may_go_dark)
            self.story.append(f"  failsafe: {faults} {process and (process.writes, process.warnings)}")

    def _cancel(self, process, write):
        def strike(process):
            if len(process.writes) > write:
                self._note("cancel")
                raise Cancelled("Cancelled.")

        process.on_sleep = strike

    def _freeze(self, process, config, call):
        """The deployer stands still for longer than its lease, perhaps between a write's checks and the write."""

        def strike(process):
            if process.calls == call and self.world.failsafes:
                self._note("frozen deployer")
                self._is_disturbed = True
                self._failsafe_leads(config)
                process.promise.excuse()

        process.on_call = strike

    def _converge(self):
        last = self.dice.choice(self.configs).but(flaw=None)
        last = last.but(standby=last.standby and last.standby.but(flaw=None))
        if self._has_shared:  # The other deployer's state is discarded, and only a change collects what that held.
            last = last.but(drain_timeout=601)
        self.stack.import_dropped_services(last)
        self.story.append(str(last))
        assert_converges(self.stack, last)
        assert self.stack.destroy().ok
        assert not self.world.objects
        assert not self.world.pods


def live_through(seed, has_extras=False):
    """Returns how often each fault struck."""
    return History(seed, has_extras).live_through()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument(
        "--extras", action="store_true", help="with canaries, standbys that have traffic, and failsafes"
    )
    args = parser.parse_args()
    seeds = range(args.first, args.first + args.count)
    with ProcessPoolExecutor() as pool:
        struck = sum(pool.map(partial(live_through, has_extras=args.extras), seeds, chunksize=20), Counter())
    print(f"{args.count} histories kept the invariants and converged, through:")
    print("\n".join(f"{count:8} {fault}" for fault, count in struck.most_common()))


if __name__ == "__main__":
    main()
