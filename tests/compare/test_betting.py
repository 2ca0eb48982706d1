"""The test behind `--until-decided`: exactly, and in a quick run of `benchmarks/stopping.py`."""

import json
import random
import runpy
from collections import Counter
from statistics import fmean, median
from types import SimpleNamespace

import pytest

from soma_bench_compare._stopping import betting
from soma_bench_compare._stopping.evidence import Evidence
from support import ROOT, SHARED, need


@pytest.fixture(scope="module")
def simulation():
    path = SHARED / "data/verified-outcomes.json"
    need(path.exists(), "needs the outcomes in ../shared")
    script = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/stopping.py")))
    script.submissions = json.loads(path.read_text())["submissions"]
    return script


def verdicts_seen(baseline, miner, chance, confidence=0.95, repetitions=1):
    """Of a run that goes on past `no_worse`, which gives a wrong verdict every chance."""
    evidence, seen = Evidence(0.05, confidence), set()
    for task in chance.choices(range(len(baseline)), k=500):
        evidence.add(
            *(
                [chance.random() < arm[task] for _ in range(repetitions)]
                for arm in (baseline, miner)
            )
        )
        seen.add(evidence.verdict_to_stop_at())
    return seen


@pytest.mark.full
def test_a_miner_20_points_worse_is_stopped_at_a_median_of_at_most_60_tasks(simulation):
    runs = simulation.simulate(simulation.submissions, simulation.Case("20 points worse", 20), 150)
    endings = [ending for (ending,) in runs]
    assert median(each.tasks for each in endings) <= 60
    assert all(each.is_decided and each.verdict == "worse" for each in endings)
    assert fmean(each.covers_difference for each in endings) >= 0.95
    assert fmean(each.covers_cost for each in endings) >= 0.95


@pytest.mark.full
@pytest.mark.parametrize(("miners", "repetitions", "runs"), [(1, 1, 150), (2, 3, 40)])
def test_equal_arms_get_a_wrong_verdict_at_most_5_times_in_100(
    simulation, miners, repetitions, runs
):
    arms, chance = simulation.arms_of(simulation.submissions, 0), random.Random(0)

    def is_wrong():
        seen = verdicts_seen(*arms, chance, 1 - 0.05 / miners, repetitions)
        return bool(seen & {"better", "worse"})

    assert fmean(any(is_wrong() for _ in range(miners)) for _ in range(runs)) <= 0.05


@pytest.mark.full
def test_a_miner_just_past_the_margin_is_rarely_no_worse(simulation):
    arms, chance = simulation.arms_of(simulation.submissions, 5), random.Random(0)
    assert fmean("no_worse" in verdicts_seen(*arms, chance) for _ in range(100)) <= 0.05


def test_the_exact_chance_of_ever_finding_a_difference_that_is_not_there_is_under_5_in_100():
    """Over every sequence of 60 tasks that are each won or lost by the toss of a coin."""
    going, wrong = {0: 1.0}, 0.0  # the chance of each number of wins, with no verdict so far
    for tasks in range(1, 61):
        after = Counter()
        for wins, chance in going.items():
            after.update({wins: chance / 2, wins + 1: chance / 2})
        going = {}
        for wins, chance in after.items():
            gaps = [1] * wins + [-1] * (tasks - wins)
            if betting.p_value(gaps, gaps) < 0.05:
                wrong += chance
            else:
                going[wins] = chance
    assert 0.025 < wrong < 0.05


@pytest.mark.parametrize("seed", range(6))
def test_the_verdict_to_stop_at_is_that_of_the_interval(seed):
    chance, evidence, stops = random.Random(seed), Evidence(0.3, 0.95), 0
    rates = [(0.8, 0.2), (0.9, 0.9), (0.2, 0.8)][seed % 3]
    for _ in range(60):
        evidence.add(
            *([None if chance.random() < 0.03 else chance.random() < rate] for rate in rates)
        )
        if verdict := evidence.verdict_to_stop_at():
            assert verdict == evidence.verdict()
            stops += 1
        else:
            assert evidence.verdict() in ("inconclusive", "no_worse")
    assert stops


def test_thousands_of_lost_tasks_overflow_nothing():
    found = betting.interval(-1, [-1] * 5000, [-1] * 5000, 0.95)
    assert found.low == -1 and found.high < -0.99
