"""The score of plain figures."""

import math
import random

import numpy as np
import pytest

from soma_bench import Usage, UsageError
from soma_bench_compare import _options, soma_score
from soma_bench_compare._score import formulas
from soma_bench_compare._spend import Bounds, Spend


def attempts(task, solved, tokens, runs=5, **more):
    figures = {"task": task, "input_tokens": tokens, "output_tokens": 0} | more
    return [figures | {"resolved": n < solved} for n in range(runs)]


def side(*tasks):
    """From each task's solves and tokens."""
    return [each for n, task in enumerate(tasks, 1) for each in attempts(n, *task)]


BASELINE = side((5, 100_000), (5, 200_000), (2, 150_000), (1, 120_000), (0, 90_000))
MINER = side((5, 80_000), (3, 100_000), (5, 150_000), (2, 60_000), (0, 70_000))


@pytest.mark.parametrize(
    "version, total, per_task, equal",
    [
        ("A", 0.1364, [0.3219, -0.3333, 0.1, 1], 0),
        ("B", 0.1413, [0.3219, -2.5, 0.1, 1], 0.3115),
        ("Doc", 0.0817, [0.3219, -2.5, 1, 1.25], 0.1429),
    ],
)
def test_the_worked_example(version, total, per_task, equal):
    score = soma_score(BASELINE, MINER, score_version=version)
    assert (round(score.value, 4), round(score.equal_value, 4)) == (total, equal)
    assert [round(task.score, 4) for task in score.tasks[:4]] == per_task
    assert [task.group for task in score.tasks] == ["main"] * 3 + ["hard", "ignored"]
    assert -1 <= score.low < score.value < score.high <= 1
    assert (score.with_cache_writes, score.by_complexity) == (None, {})


def test_every_formula_can_be_chosen():
    assert _options.SCORE_VERSION.choices == tuple(formulas.FORMULAS)


def test_weighted_tokens():
    usage = Usage(input_tokens=30_000, cache_read_tokens=400_000, output_tokens=10_000)
    usage += Usage(cache_creation_tokens=999)
    spend = Spend.billed(usage)
    assert (spend.network_weighted, spend.weighted) == (100_000, 100_999)
    assert Spend.billed(Usage(input_tokens=5, cache_read_tokens=None)).weighted == 5
    assert Spend.billed(Usage.unknown()) is Spend.billed(Usage(input_tokens=-1)) is None


def test_each_kind_of_token_has_its_weight_and_cache_writes_count_both_ways():
    kinds = {"cache_read_tokens": 3000, "output_tokens": 100, "jev_input_tokens": 1000}
    miner = attempts("t", 5, 200, cache_creation_tokens=3000, **kinds)
    score = soma_score(attempts("t", 5, 2000), miner)
    assert (score.tasks[0].tokens, score.value, score.gates[0].passed) == (1000, 0.5, True)
    other = score.with_cache_writes
    assert (other.tasks[0].tokens, other.value, other.gates[0].passed) == (4000, -0.5, False)


def test_with_three_repetitions_one_lost_solve_is_costly():
    score = soma_score(side((3, 100, 3), (2, 100, 3)), side((2, 50, 3), (1, 50, 3)))
    assert [task.score for task in score.tasks] == pytest.approx([0.556 - 0.444, -1], abs=1e-3)


def test_only_formula_a_averages_the_baselines_failed_runs():
    baseline = attempts("t", 2, 100, runs=2) + attempts("t", 0, 400, runs=2)
    miner = attempts("t", 2, 100, runs=4)
    scores = [soma_score(baseline, miner, score_version=each) for each in formulas.FORMULAS]
    assert [score.tasks[0].baseline_tokens for score in scores] == [250, 100, 100]


def test_a_hard_task_never_subtracts_and_the_saving_is_clamped():
    score = soma_score(side((1, 100), (5, 10_000)), side((1, 900), (5, 1)), score_version="B")
    assert [task.score for task in score.tasks] == [0, 2]


@pytest.mark.parametrize(
    "solved, jev, passed",
    [
        ([5, 5, 5, 4], 50, True),  # exactly 5 points, and exactly no saving
        ([5, 5, 5, 3], 0, False),
        ([5, 5, 5, 5], 51, False),
    ],
)
def test_stage_1_is_the_only_gate(solved, jev, passed):
    miner = [each | {"jev_input_tokens": jev} for each in side(*((y, 90) for y in solved))]
    gates = soma_score(side(*[(5, 100)] * 4), miner).gates
    assert [(gate.name, gate.passed) for gate in gates] == [("stage 1", passed)]


def test_a_category_is_scored_alone_and_a_set_of_them_is_their_mean():
    labels = {1: " Short", 2: "LONG", 3: "long", 4: "hard", 5: None}
    score = soma_score(BASELINE, MINER, complexity=labels)
    short = soma_score(BASELINE[:5], MINER[:5]).value
    long = soma_score(BASELINE[5:15], MINER[5:15]).value
    assert {name: each.value for name, each in score.by_complexity.items()} == {
        "short": short,
        "long": long,
    }
    assert score.complexity_means == {"short+long": pytest.approx((short + long) / 2)}
    assert [task.complexity for task in score.tasks] == ["short", "long", "long", None, None]
    assert round(score.value, 4) == 0.1364


def test_figures_may_come_from_a_csv_file_or_numpy():
    as_text = [{name: str(value) for name, value in each.items()} for each in BASELINE]
    as_numpy = [{name: np.array(value)[()] for name, value in each.items()} for each in MINER]
    assert soma_score(iter(as_text), as_numpy) == soma_score(BASELINE, MINER)
    with_empty_cells = [each | {"jev_input_tokens": ""} for each in as_text]
    as_floats = [each | {"resolved": float(each["resolved"])} for each in MINER]
    assert soma_score(with_empty_cells, as_floats) == soma_score(BASELINE, MINER)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"cached_tokens": 5}, r"miner\[0\]: cached_tokens: unknown; use .*cache_read_tokens"),
        ({"input_tokens": -1}, r"miner\[0\]: input_tokens: expected a number"),
        ({"input_tokens": math.nan}, "input_tokens: expected a number"),
        ({"output_tokens": None}, "output_tokens: missing"),
        ({"output_tokens": ""}, "output_tokens: missing"),
        ({"output_tokens": True}, "output_tokens: expected a number"),
        ({"resolved": "perhaps"}, "resolved: expected true or false"),
        ({"task": "other"}, "baseline: no attempt at the task 'other'"),
    ],
)
def test_bad_figures_are_named(change, message):
    with pytest.raises(UsageError, match=message):
        soma_score(BASELINE, [MINER[0] | change, *MINER[1:]])


def test_no_figures_swapped_sides_and_an_unknown_formula_are_refused():
    with pytest.raises(UsageError, match="no attempt to score"):
        soma_score([], [])
    with pytest.raises(UsageError, match="only a miner calls Jev"):
        soma_score(attempts("t", 5, 9, jev_input_tokens=1), attempts("t", 5, 9))
    with pytest.raises(UsageError, match="use one of: A, B, Doc"):
        soma_score(BASELINE, MINER, score_version="C")


def test_the_same_figures_score_0_and_their_order_changes_nothing():
    same = soma_score(BASELINE, BASELINE)
    assert same.low < same.value == 0 < same.high and same.gates[0].passed
    forward, backward = soma_score(BASELINE, MINER), soma_score(BASELINE[::-1], MINER[::-1])
    assert (forward.low, forward.high) == (backward.low, backward.high)


def simulated(chance, tasks, kept, breaks):
    """Three attempts a side. Most tasks are easy or hard, and the miner breaks some."""
    baseline, miner = [], []
    for task in range(tasks):
        rate = chance.betavariate(0.6, 0.3)
        miners_rate = 0 if chance.random() < breaks else rate
        for found, solves, size in ((baseline, rate, 1), (miner, miners_rate, kept)):
            for _ in range(3):
                tokens = size * chance.lognormvariate(10, 0.45)
                found += attempts(task, chance.random() < solves, tokens, runs=1)
    return baseline, miner


def long_run_score(kept, breaks):
    def judged(three):
        return [
            formulas.JudgedAttempt(each["resolved"], Bounds.exactly(each["input_tokens"]))
            for each in three
        ]

    baseline, miner = simulated(random.Random(-1), 10_000, kept, breaks)
    tasks = (
        formulas.TaskAttempts(judged(baseline[n : n + 3]), judged(miner[n : n + 3]))
        for n in range(0, len(miner), 3)
    )
    formula = formulas.FORMULAS["A"]
    return formulas.total_score([formulas.task_score("", each, formula) for each in tasks], formula)


@pytest.mark.full
@pytest.mark.parametrize("kept, breaks", [(1, 0), (0.6, 0.05)], ids=["equal", "saves-and-breaks"])
def test_the_interval_covers_the_long_run_score(kept, breaks):
    truth = long_run_score(kept, breaks)
    for tasks, widest in ((10, 0.9), (50, 0.4)):
        runs = (simulated(random.Random(seed), tasks, kept, breaks) for seed in range(200))
        scores = [soma_score(*run) for run in runs]
        covered = sum(score.low <= truth <= score.high for score in scores) / len(scores)
        width = sum(score.high - score.low for score in scores) / len(scores)
        print(f"{tasks} tasks: truth {truth:.3f}, covered {covered:.1%}, width {width:.3f}")
        assert covered >= 0.93
        assert width < widest, "an interval that wide would cover anything"
        if kept == 1:  # by chance an equal miner loses some tasks, which weighs more than a gain
            assert -0.08 < truth < 0
            assert sum(score.low > 0 for score in scores) <= 0.025 * len(scores)
