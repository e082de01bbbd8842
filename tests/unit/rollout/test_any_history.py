"""Whatever came before, the invariants hold after every write, and a clean run ends with one generation."""

from collections import Counter

import pytest

from rayservice.rollout import invariants
from rayservice.rollout.lease import Lease
from tests.unit.rollout import drift, fakes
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
        list(map(live_through, [*RARE, *SAMPLE]))
