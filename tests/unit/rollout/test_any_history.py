"""Whatever came before, the promise holds after every write, and a clean run ends with one generation."""

import random
from contextlib import contextmanager

import pytest

from tests.unit.rollout import drift
from tests.unit.rollout.configs import BAKE_FLAWS, GATE_FLAWS, Config
from tests.unit.rollout.engine import Stack, deployed
from tests.unit.rollout.process import Faults
from tests.unit.rollout.rest import assert_at_rest, assert_converges
from tests.unit.rollout.world import World

BATCHES, HISTORIES, STEPS = 4, 20, 8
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


@contextmanager
def told(story):
    try:
        yield
    except AssertionError as error:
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


def next_faults(dice, stack, config):
    """A kill or an outage falls on one of the writes that the run would make."""
    kind = dice.choice(("none", "kill", "kill", "kill", "outage", "noise"))
    if kind == "none":
        return Faults()
    noise = {"lost_answers": dice.random() < 0.5, "drops": dice.choice((0, 0.2)), "seed": dice.randrange(1000)}
    if kind == "noise":
        return Faults(**noise)
    writes = stack.copy().up(config, Faults(**noise)).process.writes
    steps = [index for index, what in enumerate(writes) if what not in PULUMIS_OWN]
    at = dice.choice(steps) if steps and dice.random() < 0.8 else dice.randrange(len(writes) + 1)
    if kind == "kill":
        return Faults(kill_at=at, **noise)
    return Faults(outage_at=at, outage_calls=dice.choice((1, 1000)), outage_after_write=dice.random() < 0.5, **noise)


def live_through(seed):
    dice = random.Random(seed)
    stack = Stack(World(request_seconds=dice.choice((0, 4)), endpoints_lag=dice.random() < 0.5))
    first = {key: dice.choice(CHANGES[key]) for key in ("in_place", "overlap", "strategy", "workers")}
    configs, story = [Config(**first)], [f"seed {seed}"]
    with told(story):
        for step in range(STEPS):
            if dice.random() < 0.25:
                kind = dice.choice(drift.KINDS)
                story.append(kind.__name__)
                kind(stack.world, dice.choice)
                drift.take_effect(stack.world)
            config = next_config(dice, configs) if step else configs[0]
            configs.append(config)
            story.append(str(config))
            faults = next_faults(dice, stack, config)
            options = {"continue_on_error": dice.random() < 0.4, "refresh": dice.random() < 0.4}
            story.append(f"  {faults} {options}")
            outcome = stack.up(config, faults, **options)
            story.append(f"  {outcome.process.writes} {outcome.error or ''}")
            if outcome.ok:
                assert config.suspend or config.flaw not in GATE_FLAWS
                assert_at_rest(stack, config)
            stack.world.advance(dice.choice((0.1, 5)))
        last = dice.choice(configs).but(flaw=None)
        last = last.but(standby=last.standby and last.standby.but(flaw=None))
        story.append(str(last))
        assert_converges(stack, last)
        assert stack.destroy().ok
        assert not stack.world.objects
        assert not stack.world.pods


@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_histories(batch):
    for seed in range(batch * HISTORIES, (batch + 1) * HISTORIES):
        live_through(seed)


OLD = Config()
IN_PLACE = Config(in_place=True)
ROLLING = Config(strategy="rolling", workers=2, replicas=4)
RECREATE = Config(strategy="recreate")
UPDATES = {
    "rolling": (ROLLING, ROLLING.but(price=2)),
    "rolling, bad halfway": (ROLLING, ROLLING.but(flaw="second")),
    "recreate": (RECREATE, RECREATE.but(price=2)),
    "recreate, bad in the bake": (RECREATE, RECREATE.but(flaw="errors")),
    "swap": (OLD.but(standby=OLD.but(price=2)), OLD.but(price=2, standby=OLD)),
    "good": (OLD, OLD.but(price=2)),
    "overlap": (OLD, OLD.but(price=2, overlap=1)),
    "bad in the gate": (OLD, OLD.but(flaw="constructor")),
    "bad in the bake": (OLD, OLD.but(flaw="errors", overlap=1, bake=3)),
    "resize": (OLD.but(workers=2, replicas=5), OLD),
    "in place": (IN_PLACE, IN_PLACE.but(price=2)),
    "bad in place": (IN_PLACE, IN_PLACE.but(flaw="answer")),
    "head out": (OLD, OLD.but(exclude_head=True)),
    "suspend": (OLD, OLD.but(suspend=True)),
    "resume": (OLD.but(suspend=True), OLD),
}


@pytest.mark.parametrize(("old", "new"), UPDATES.values(), ids=UPDATES)
def test_a_kill_at_every_step(old, new):
    start = deployed(old, request_seconds=2)
    writes = start.copy().up(new).process.writes
    for at, write in enumerate(writes):
        if at >= 2 and write in PULUMIS_OWN and writes[at - 2 : at] == writes[at : at + 2] == writes[at + 2 : at + 4]:
            continue  # One more of a generation's objects, neither the first nor the last.
        killed = start.copy()
        assert killed.up(new, Faults(kill_at=at)).killed
        with told([f"a kill before write {at}, {write}"]):
            assert_converges(killed.copy(), new.but(flaw=None))
            assert_converges(killed.copy(), old)
            assert not killed.up(old.but(flaw="image", suspend=False), continue_on_error=True).ok
            assert_converges(killed, old)
