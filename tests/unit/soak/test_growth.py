"""The soak's verdicts on a service at rest, each both ways."""

import json

import pytest

from rayservice.state import names
from rayservice.state.record import Phase, Record
from soak import growth
from soak.sequence import Release, Service

STATE = {"resources": [{"urn": "x" * 100}] * 10}
WITH_STANDBY = Service(standby=Release("v1", 1))


def item(kind, name, labels=None, **keys):
    return {"kind": kind, "metadata": {"name": name, "labels": labels}, **keys}


def generation(name):
    return [item(kind, name, {names.GENERATION_LABEL: name}) for kind in ("Pod", "Pod", "Secret", "Service")]


def namespace(selected="a", **changes):
    record = Record(stable="a").but(**changes).model_dump_json(by_alias=True)
    return [
        item("ConfigMap", "shop-rayservice", data={names.RECORD_KEY: record}),
        item("Service", "shop-serve-svc", spec={"selector": names.serve_selector(selected, exclude_head=False)}),
        *generation("a"),
    ]


def archive(count):
    return [item("Secret", f"part-{number}", {names.ARCHIVE_LABEL: "shop"}) for number in range(count)]


def excesses(objects, state=STATE, service=None, kills=0):
    most = growth.limits(growth.measure(namespace(), STATE), service or Service(), kills)
    return [text.partition(":")[0] for text in growth.excesses(growth.measure(objects, state), most)]


def test_what_is_kept_on_purpose_is_within_the_limits():
    retired = tuple(f"shop-{number:08}" for number in range(20))
    assert excesses(namespace(deleted=retired) + archive(8)) == []
    assert excesses(namespace() + generation("b"), {"resources": STATE["resources"] * 2}, WITH_STANDBY) == []
    assert excesses(namespace(), {**STATE, "pending_operations": STATE["resources"]}, kills=1) == []


@pytest.mark.parametrize(
    ("objects", "state", "figure"),
    [
        ([*namespace(), item("Secret", "one-more")], STATE, "Secret objects"),
        ([*namespace(), item("Role", "a-new-kind")], STATE, "Role objects"),
        (namespace() + archive(12), STATE, growth.ARCHIVE),
        (namespace(deleted=tuple(f"shop-{number:08}" for number in range(100))), STATE, growth.RECORD),
        (namespace(), {"resources": [*STATE["resources"], {}]}, growth.RESOURCES),
        (namespace(), json.loads(json.dumps(STATE).replace("x", "xx")), growth.STATE),
        (namespace(), {**STATE, "pending_operations": [{}]}, growth.PENDING),
    ],
)
def test_growth_is_named(objects, state, figure):
    assert excesses(objects, state) == [figure]


def test_a_service_at_rest_is_settled():
    assert list(growth.unsettled(namespace(), Service())) == []
    assert list(growth.unsettled(namespace(standby="b") + generation("b"), WITH_STANDBY)) == []


@pytest.mark.parametrize(
    ("objects", "service", "said"),
    [
        (namespace(phase=Phase.DRAINING), Service(), "not settled"),
        (namespace(runner="someone"), Service(), "not settled"),
        (namespace(selected="b"), Service(), "the Service selects"),
        (namespace(), WITH_STANDBY, "standby is None"),
        (namespace(), Service(workers=2), "should have 3 pods"),
        (namespace() + generation("b")[2:3], Service(), "Secret/b is left over"),
        ([*namespace(), item("Role", "x", {names.FAILSAFE_LABEL: "shop"})], Service(), "Role/x is left over"),
    ],
)
def test_anything_else_is_not(objects, service, said):
    (problem,) = growth.unsettled(objects, service)
    assert said in problem
