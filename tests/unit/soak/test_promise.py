"""The soak's verdicts on requests, each both ways."""

import pytest

from soak.promise import BY_BAD_RELEASE, IN_DOWNTIME, Promise
from soak.report import Report
from soak.traffic import Traffic
from testbed.load import Door, Result

REFUSED = "ConnectionRefusedError(111, 'Connection refused')"


def request(began, release=None, error="", door="service", seconds=0.5):
    return Result(door, "new", began, began + seconds, f"..{release} pod end" if release else "", error)


@pytest.fixture
def promise():
    """v1 is replaced from 10 to 20. bad3 is tried from 30 to 40. v4 is a recreate from 50 to 70."""
    made = Promise()
    made.admit("v1", 0)
    made.admit("v2", 10)
    made.leave_only("v2", 20)
    made.admit("bad3", 30, may_fail=True)
    made.leave_only("v2", 40)
    made.admit("v4", 50)
    made.allow_downtime(52, "v4", [request(65, "v4"), request(60, "v4"), request(63, "v4", door="ingress")])
    made.leave_only("v4", 70)
    return made


@pytest.mark.parametrize(
    "result", [request(5, "v1"), request(15, "v1"), request(19, "v1", seconds=9), request(45, "v2"), request(99, "v4")]
)
def test_an_answer_in_turn_is_fine(promise, result):
    verdict = promise.judge([result])
    assert (verdict.sent, verdict.problems(), verdict.exempt) == (1, [], {})


@pytest.mark.parametrize(
    "result",
    [request(5, "v2"), request(21, "v1"), request(41, "bad3"), request(25, "failed-the-gate"), request(5)],
    ids=["early", "late", "after its verdict", "never admitted", "nameless"],
)
def test_an_answer_out_of_turn_is_a_violation(promise, result):
    (problem,) = promise.judge([result]).problems()
    assert "wrong release" in problem


@pytest.mark.parametrize(
    ("result", "why"),
    [
        (request(35, "bad3", "HTTP 500"), BY_BAD_RELEASE),
        (request(55, error=REFUSED), IN_DOWNTIME),
        (request(63, error="HTTP 503", door="ingress"), IN_DOWNTIME),
    ],
)
def test_an_exempt_loss_is_counted_apart(promise, result, why):
    verdict = promise.judge([result])
    assert (verdict.problems(), verdict.exempt) == ([], {why: 1})


@pytest.mark.parametrize(
    "result",
    [
        pytest.param(request(15, error=REFUSED), id="in an update"),
        pytest.param(request(35, "v2", "HTTP 500"), id="by the good release in a bad one's bake"),
        pytest.param(request(35, error="HTTP 502"), id="by nobody in a bad one's bake"),
        pytest.param(request(41, "bad3", "HTTP 500"), id="by the bad release after its verdict"),
        pytest.param(request(51, error="RemoteDisconnected()", seconds=5), id="in flight as the downtime begins"),
        pytest.param(request(55, error="IncompleteRead(3 bytes read)"), id="cut in the downtime"),
        pytest.param(request(55, "v2", "HTTP 500"), id="by a release in the downtime"),
        pytest.param(request(63, error=REFUSED), id="after this door's downtime"),
    ],
)
def test_any_other_loss_is_a_violation(promise, result):
    verdict = promise.judge([result])
    assert (verdict.lost, verdict.exempt) == ([result], {})
    assert "1 requests were lost" in verdict.problems()[0]


def test_a_release_must_answer_anew_at_each_door_and_results_are_taken_once():
    traffic = Traffic([Door("service", ""), Door("ingress", "")])
    traffic.results += [request(11, "v2"), request(9, "v2", door="ingress"), request(11, "v1", door="ingress")]
    assert not traffic.is_answered_by("v2", since=10)
    traffic.results.append(request(12, "v2", door="ingress"))
    assert traffic.is_answered_by("v2", since=10)
    assert (len(traffic.take()), traffic.take()) == (4, [])


def test_the_report_adds_verdicts_up_and_can_be_printed_before_any(promise):
    report = Report()
    assert "| Sent | 0 |" in str(report)
    report.count(promise.judge([request(5, "v1")] * 1000 + [request(5, error=REFUSED)]))
    report.count(promise.judge([request(55, error=REFUSED)]))
    report.sizes += [{"Pods": 2}, {"Pods": 4, "Roles": 1}, {"Pods": 3}]
    rows = ["Sent | 1,002", "Lost | 1", f"Exempt: {IN_DOWNTIME} | 1", "Pods | 2 | 4 | 3", "Roles | 0 | 1 | 0"]
    assert [row for row in rows if f"| {row} |" not in str(report)] == []
