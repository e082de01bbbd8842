import copy

import pytest

from rayservice.model.merge import STRATEGIC, overlay

POD = {
    "containers": [{"name": "ray", "env": [{"name": "A", "value": "1"}], "probe": {"httpGet": {}, "period": 1}}],
    "tolerations": [{"key": "a"}],
}


def patched(**container):
    return overlay(POD, {"containers": [{"name": "ray", **container}]}, STRATEGIC)["containers"][0]


def test_overlay_merges_mappings_replaces_lists_and_removes_with_null():
    merged = overlay({"a": {"b": 1, "c": [1], "d": 1}}, {"a": {"c": [2], "d": None, "e": None}})
    assert merged == {"a": {"b": 1, "c": [2], "e": None}}


@pytest.mark.parametrize(
    ("patch", "names"),
    [
        ([{"name": "B"}], ["A", "B"]),
        ([{"name": "A", "value": "2"}], ["A"]),
        ([{"name": "A", "$patch": "delete"}], []),
        ([{"$patch": "replace"}, {"name": "B"}], ["B"]),
    ],
)
def test_keyed_lists_merge_item_by_item(patch, names):
    assert [entry["name"] for entry in patched(env=patch)["env"]] == names


def test_naming_one_alternative_takes_the_others_away():
    container = patched(env=[{"name": "A", "valueFrom": {"x": 1}}], probe={"exec": {}})
    assert container["env"] == [{"name": "A", "valueFrom": {"x": 1}}]
    assert container["probe"] == {"exec": {}, "period": 1}


def test_other_lists_replace_null_removes_and_the_base_is_untouched():
    before = copy.deepcopy(POD)
    merged = overlay(POD, {"tolerations": [{"key": "b"}], "containers": None}, STRATEGIC)
    assert merged == {"tolerations": [{"key": "b"}]}
    assert "probe" not in patched(probe=None)
    assert before == POD


def test_the_result_shares_nothing_with_its_inputs():
    base, top = {"a": {"b": [1]}}, {"c": [2]}
    merged = overlay(base, top)
    merged["a"]["b"].clear()
    merged["c"].clear()
    assert (base, top) == ({"a": {"b": [1]}}, {"c": [2]})
