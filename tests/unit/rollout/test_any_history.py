"""Whatever came before, the invariants hold after every write, and a clean run ends with one generation."""

from collections import Counter

import pytest

from rayservice.rollout import invariants
from rayservice.rollout.lease import Lease
from tests.unit.rollout import drift, fakes
from tests.unit.rollout.configs import Config
from tests.unit.rollout.engine import deployed
from tests.unit.rollout.histories import live_through

SAMPLE = range(200)
RARE = [787, 809, 995, 1169, 1381, 1864, 1892, 2447, 3040, 3066, 3132, 3501, 4018, 5697]


def test_a_sample_of_the_random_histories_meets_every_kind_of_fault():
    struck = sum(map(live_through, SAMPLE), Counter())
    kinds = {kind.__name__ for kind in drift.BETWEEN_RUNS}
    kinds |= {f"{kind.__name__} during a run" for kind in drift.DURING_A_RUN}
    assert set(struck) == kinds | {"kill", "outage", "failed call", "second deployer", "foreign record", "lost state"}


def test_a_sample_of_the_histories_with_canaries_and_failsafes():
    struck = sum((live_through(seed, has_extras=True) for seed in SAMPLE[:50]), Counter())
    assert {"failsafe", "frozen deployer", "cancel"} <= set(struck)


@pytest.mark.parametrize("seed", RARE)
def test_histories_with_rare_coincidences(seed):
    assert live_through(seed)


def select_the_old_generation_as_it_stops():
    """Random histories meet this too rarely, and under other seeds after any change to the rollout."""
    stack = deployed(Config())
    old = stack.world.record().stable

    def edit(process):
        if process.writes[-2:] == ["finish", "apply"]:
            drift.edit_selector(stack.world, lambda choices: next(item for item in choices if old in item.values()))
            process.promise.excuse()

    return stack.up(Config(build=2), process=stack.process(on_write=edit))


def test_a_generation_that_is_selected_by_hand_as_it_stops_keeps_its_pods():
    assert "is not stopped, since the Service selects it" in select_the_old_generation_as_it_stops().error


def nothing(*_):
    return None


@pytest.mark.parametrize(
    ("owner", "name", "replacement", "broken"),
    [
        pytest.param(Lease, "check", nothing, "has lost the lease", id="lease"),
        pytest.param(Lease, "_require_ours", nothing, "has lost the lease", id="lease of the record"),
        pytest.param(fakes, "is_stale", nothing, "has lost the lease", id="precondition"),
        pytest.param(fakes.FakeCluster, "stamp", nothing, "has lost the lease", id="new resourceVersions"),
        pytest.param(fakes, "admit", lambda *_: True, "has lost the lease", id="term"),
        pytest.param(invariants, "require_ready_target", nothing, "no ready pod is left", id="ready target"),
        pytest.param(invariants, "require_unselected", nothing, "is selected, and is stopped", id="unselected"),
        pytest.param(invariants, "require_step_size", nothing, "is selected, and ", id="step size"),
    ],
)
def test_a_history_fails_without_any_one_of_the_writers_checks(owner, name, replacement, broken, monkeypatch):
    monkeypatch.setattr(owner, name, replacement)
    with pytest.raises(AssertionError, match=broken):
        [select_the_old_generation_as_it_stops(), *map(live_through, [*RARE, *SAMPLE])]
