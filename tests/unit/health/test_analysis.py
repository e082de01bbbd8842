"""The analysis' verdicts, on latencies that were recorded from the real stack."""

import math
import random
from collections import Counter

import pytest

from rayservice.health import analysis, statistics
from rayservice.health.failures import Observed
from rayservice.model.canary import Analysis
from rayservice.pod.latency import bucket_of
from rayservice.state.observations import Report, Window
from rayservice.state.reasons import Reason
from tests.unit.health.record_latencies import FILE

RECORDED = [int(number) / 1e6 for number in FILE.read_text().split()]
SETTINGS = Analysis.model_validate({"latency": {"max": "2s", "maxIncrease": "50%"}})
LOOKS = 20


def report_of(buckets, errors):
    count = buckets.total() + errors
    return Report(answered=count, routes={"/": {"requests": count, "5xx": errors}}, latencies={"/": dict(buckets)})


def verdict_of_a_step(dice, requests, slowdown=1, error_rates=(0, 0), weight=0.5):
    """Looks as a step does. Both sides go through one stretch of the recording, whose requests fall to either."""
    sides, buckets, errors = (Observed(), Observed()), (Counter(), Counter()), [0, 0]
    position, total = dice.randrange(len(RECORDED)), round(requests / weight)
    order = dice.sample([0] * requests + [1] * (total - requests), total)
    for look in range(LOOKS + 1):
        for side in order[max(0, total * (look - 1) // LOOKS) : total * look // LOOKS]:
            position += 1
            if dice.random() < error_rates[side]:
                errors[side] += 1
            else:
                buckets[side][bucket_of(RECORDED[position % len(RECORDED)] * (slowdown, 1)[side])] += 1
        for side, observed in enumerate(sides):
            observed.add({"pod": report_of(buckets[side], errors[side])}, look + 1)
        level, old = analysis.FINAL if look == LOOKS else analysis.EARLY, sides[1].window()
        verdict = analysis.judge(SETTINGS, sides[0].window(without_slowest_poll=True), old, level, with_failures=True)
        if verdict or sides[0].verdict(old, 0.05, level):
            return verdict.reason if verdict else Reason.ERROR_RATE
    return None


def verdicts(requests, **options):
    found = Counter(verdict_of_a_step(random.Random(seed), requests, **options) for seed in range(100))
    print(requests, options, dict(found))
    return found


@pytest.mark.parametrize(("requests", "weight"), [(20, 0.5), (20, 0.05), (200, 0.5), (200, 0.1), (2000, 0.5)])
def test_a_release_passes_against_itself(requests, weight):
    assert verdicts(requests, weight=weight)[None] >= 99


@pytest.mark.parametrize("requests", [20, 200, 2000])
def test_a_release_passes_against_itself_where_both_fail_some_requests(requests):
    assert verdicts(requests, error_rates=(0.03, 0.03))[None] >= 99


@pytest.mark.parametrize("weight", [0.5, 0.1])
def test_a_release_that_is_twice_as_slow_fails(weight):
    assert verdicts(200, slowdown=2, weight=weight)[Reason.LATENCY] >= 95


def test_a_release_that_fails_more_than_the_old_one_fails_below_the_absolute_limit():
    assert verdicts(1000, error_rates=(0.04, 0.002))[Reason.ERROR_RATE] >= 95


def window(**routes):
    """Takes each route's counts by seconds."""
    latencies = {route: {bucket_of(key): count for key, count in item.items()} for route, item in routes.items()}
    return Window(60, {route: {"requests": sum(item.values())} for route, item in routes.items()}, {}, latencies)


def judged(new, old, **latency):
    settings = Analysis.model_validate({"latency": latency})
    verdict = analysis.judge(settings, new, old, analysis.FINAL, with_failures=True)
    return verdict and verdict.text.splitlines()[1].strip()


def test_a_slow_route_is_found_behind_a_busy_one():
    old, new = window(busy={0.01: 5000}, chat={1: 200}), window(busy={0.01: 5000}, chat={3: 20})
    assert judged(new, old, maxIncrease="50%").startswith("chat: p95 is 3s in 20 requests, against 1.02s in 200")
    assert judged(new, None, max="2s").endswith("max is 2s")


def test_another_mix_of_routes_is_no_slowdown_and_a_new_route_has_only_the_absolute_limit():
    old, new = window(busy={0.01: 5000}, chat={1: 20}), window(busy={0.01: 50}, chat={1: 500}, added={1.5: 100})
    assert judged(new, old, maxIncrease="10%", max="2s") is None


def test_routes_with_few_requests_are_judged_together():
    old, new = (window(**{f"r{n}": {seconds: 5} for n in range(6)}) for seconds in (0.1, 1))
    assert judged(new, old, maxIncrease="50%").startswith("other routes: ")


def test_a_slower_tail_fails_though_the_median_is_the_same():
    assert judged(window(a={0.1: 800, 5: 200}), window(a={0.1: 1000}), maxIncrease="50%")
    assert not judged(window(a={0.1: 980, 5: 20}), window(a={0.1: 1000}), maxIncrease="50%")


@pytest.mark.parametrize(("slowdown", "passes"), [(1, range(99, 101)), (2, range(6))])
def test_requests_that_take_longer_than_a_step_are_judged_once_they_have_had_their_time(slowdown, passes):
    def has_passed(dice):
        settings = Analysis.model_validate({"latency": {"maxIncrease": "50%"}})
        old = window(chat=Counter(round(dice.lognormvariate(3, 0.3)) for _ in range(400)))
        end, answered, pending = analysis.seconds_needed(settings, old), Counter(), Counter()
        for _ in range(200):
            age, seconds = dice.uniform(0, end), slowdown * dice.lognormvariate(3, 0.3)
            (answered if seconds < age else pending)[bucket_of(min(age, seconds))] += 1
        new = analysis.with_overdue(settings, Window(end, {}, {}, {"chat": answered}), {"chat": pending})
        return analysis.judge(settings, new, old, analysis.FINAL, with_failures=True) is None

    assert sum(has_passed(random.Random(seed)) for seed in range(100)) in passes


def test_requests_that_hang_count_at_their_age():
    new = analysis.with_overdue(SETTINGS, window(a={0.1: 140}), {"a": {bucket_of(0.01): 9, bucket_of(30): 60}})
    assert judged(new, None, max="2s").endswith("in 200 requests; max is 2s")


@pytest.mark.parametrize(("stalls", "fails"), [({3}, False), ({3, 6}, True)])
def test_one_stall_is_left_out_and_a_second_is_not(stalls, fails):
    observed, buckets = Observed(), Counter()
    for second in range(10):
        buckets[bucket_of(3 if second in stalls else 0.01)] += 30
        observed.add({"pod": report_of(buckets, 0)}, second)
    assert bool(judged(observed.window(without_slowest_poll=True), None, max="1s", percentile=99)) == fails


@pytest.mark.parametrize("seed", range(20))
def test_the_exact_tests_agree_with_their_definitions(seed):
    dice = random.Random(seed)
    tries, others = dice.randint(5, 60), dice.randint(5, 60)
    hits, other_hits, rate = dice.randint(tries // 2 + 1, tries), dice.randint(0, others // 2), dice.uniform(0.01, 0.5)
    binomial = sum(math.comb(tries, k) * rate**k * (1 - rate) ** (tries - k) for k in range(hits, tries + 1))
    both = hits + other_hits
    ways = sum(math.comb(tries, k) * math.comb(others, both - k) for k in range(hits, both + 1))
    assert statistics.binomial_test(hits, tries, rate) == pytest.approx(binomial)
    assert statistics.fisher_test(hits, tries, other_hits, others) == pytest.approx(
        ways / math.comb(tries + others, both)
    )


def test_the_rank_test_is_even_for_equal_sides_and_one_sided():
    fast, slow = dict.fromkeys(range(20), 1), dict.fromkeys(range(20, 40), 1)
    assert statistics.rank_test(fast, fast) == 0.5
    assert statistics.rank_test(slow, fast) < 1e-7 < 0.999 < statistics.rank_test(fast, slow)
