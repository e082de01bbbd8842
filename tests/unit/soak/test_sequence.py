"""The soak's sequence, and the configs of its steps."""

import itertools
import shutil

import pytest

from soak import configs
from soak.__main__ import parse
from soak.sequence import BAD, MOMENTS, Fault, Kind, Moment, steps
from tests.unit.raw_configs import IMAGE, ROOT, identity, load


def test_a_seed_has_one_sequence_however_much_of_it_is_run():
    assert steps(7, 50) == steps(7, 120)[:50] != steps(8, 50)


def test_each_50_updates_have_every_kind_and_every_fault():
    moments = set()
    for seed in range(200):
        dealt = [step.card for step in steps(seed, 100)]
        for cards in (dealt[:50], dealt[50:]):
            assert {card.kind for card in cards} == set(Kind)
            assert {card.fault for card in cards} == set(Fault)
            assert {card.reverts for card in cards if card.fault == Fault.KILL} == {True, False}
            assert all(card.moment in MOMENTS[card.fault][card.kind] for card in cards if card.fault != Fault.NONE)
        moments |= {card.moment for card in dealt}
    assert moments == {None, *Moment}


@pytest.mark.parametrize("seed", range(10))
def test_each_step_finds_what_it_needs(seed):
    for earlier, step in itertools.pairwise(steps(seed, 100)):
        assert earlier.after == step.before != step.wanted
        assert not step.after.main.name.startswith("bad")
        assert step.card.kind != Kind.ROLLING or step.before.workers == 2
        assert bool(step.before.standby) == (step.card.kind in (Kind.SWAP, Kind.REMOVE_STANDBY))
        if step.card.kind == Kind.ROLLBACK:
            assert (earlier.card.fault, step.after) == (Fault.NONE, earlier.before)


def test_a_run_can_begin_anywhere_but_with_a_rollback():
    whole = steps(1, 50)
    for step in whole:
        assert steps(1, 50, step.number) == whole[step.number - 1 - (step.card.kind == Kind.ROLLBACK) :]


def test_each_config_is_valid_and_changes_what_its_kind_says(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_IMAGE", IMAGE)
    shutil.copytree(ROOT / "tests/apps/probe", tmp_path / "probe")
    for step in steps(1, 50):
        for service in (step.before, step.wanted):
            configs.write_code(tmp_path, service)
        kind = step.card.kind
        before = load(configs.plain(step.before, "shop.example.com"), tmp_path)
        wanted = load(configs.for_step(step, "shop.example.com"), tmp_path)
        old, new = identity(before), identity(wanted)

        assert wanted.spec.rollout.failsafe == (step.card.fault == Fault.FAILSAFE)
        assert (old == new) == (kind in (Kind.RESIZE, Kind.ADD_STANDBY, Kind.REMOVE_STANDBY))
        if kind == Kind.IN_PLACE:
            assert old.cluster == new.cluster
        if kind == Kind.SWAP:
            assert (identity(before.standby), identity(wanted.standby)) == (new, old)
        if kind not in BAD:  # So a revert, or the next step, finds this generation again.
            assert identity(load(configs.plain(step.wanted, "shop.example.com"), tmp_path)) == new


@pytest.mark.parametrize("arguments", [["--updates", "0"], ["--first", "51"], ["--minutes", "0"], ["--minutes", "nan"]])
def test_bad_arguments_are_refused(arguments, capsys):
    with pytest.raises(SystemExit):
        parse(arguments)
    assert "must be" in capsys.readouterr().err
