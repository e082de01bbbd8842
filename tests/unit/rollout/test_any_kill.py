"""Each kind of update, killed before each of its writes, is finished or undone by the next run."""

import pytest

from tests.unit.rollout.configs import Config
from tests.unit.rollout.engine import deployed
from tests.unit.rollout.histories import PULUMIS_OWN, told
from tests.unit.rollout.process import Faults
from tests.unit.rollout.rest import assert_converges

OLD = Config()
IN_PLACE = Config(in_place=True)
ROLLING = Config(strategy="rolling", workers=2, replicas=4)
RECREATE = Config(strategy="recreate")
CANARY = Config(canary=("50%",), workers=2, replicas=2)
HELD = Config(canary=("50%",), standby=OLD.but(price=2), traffic="20%")
UPDATES = {
    "rolling": (ROLLING, ROLLING.but(price=2)),
    "rolling, bad halfway": (ROLLING, ROLLING.but(flaw="second")),
    "recreate": (RECREATE, RECREATE.but(price=2)),
    "recreate, bad in the bake": (RECREATE, RECREATE.but(flaw="errors")),
    "swap": (OLD.but(standby=OLD.but(price=2)), OLD.but(price=2, standby=OLD)),
    "canary": (CANARY, CANARY.but(price=2)),
    "bad in the canary": (CANARY, CANARY.but(flaw="errors")),
    "promotion": (HELD, HELD.but(price=2, standby=OLD)),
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
