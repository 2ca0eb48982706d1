import pytest

from soma_bench import Usage
from soma_bench_compare import _options
from soma_bench_compare._soma_score import FORMULAS, JudgedAttempt, TaskAttempts, soma_score
from soma_bench_compare._spend import Spend


def attempts(solved, tokens, runs=5):
    return [JudgedAttempt(n < solved, tokens) for n in range(runs)]


WORKED_EXAMPLE = {
    "1": TaskAttempts(attempts(5, 100_000), attempts(5, 80_000)),
    "2": TaskAttempts(attempts(5, 200_000), attempts(3, 100_000)),
    "3": TaskAttempts(attempts(2, 150_000), attempts(5, 150_000)),
    "4": TaskAttempts(attempts(1, 120_000), attempts(2, 60_000)),
    "5": TaskAttempts(attempts(0, 90_000), attempts(0, 70_000)),
}


@pytest.mark.parametrize(
    "version, total, per_task, equal",
    [
        ("A", 0.1364, [0.3219, -0.3333, 0.1, 1], 0),
        ("B", 0.1413, [0.3219, -2.5, 0.1, 1], 0.3115),
        ("Doc", 0.0817, [0.3219, -2.5, 1, 1.25], 0.1429),
    ],
)
def test_the_worked_example(version, total, per_task, equal):
    score = soma_score(WORKED_EXAMPLE, version)
    assert (round(score.value, 4), round(score.equal_value, 4)) == (total, equal)
    assert [round(task.score, 4) for task in score.tasks[:4]] == per_task
    assert [task.group for task in score.tasks] == ["main"] * 3 + ["hard", "ignored"]


def test_every_formula_can_be_chosen():
    assert _options.SCORE_VERSION.choices == tuple(FORMULAS)


def test_weighted_tokens():
    usage = Usage(input_tokens=30_000, cache_read_tokens=400_000, output_tokens=10_000)
    usage += Usage(cache_creation_tokens=999)
    spend = Spend.billed(usage)
    assert (spend.network_weighted, spend.weighted) == (100_000, 100_999)
    assert Spend.billed(Usage(input_tokens=5, cache_read_tokens=None)).weighted == 5
    assert Spend.billed(Usage.unknown()) is Spend.billed(Usage(input_tokens=-1)) is None


def test_only_formula_a_averages_the_baselines_failed_runs():
    by_task = {
        "t": TaskAttempts(
            attempts(2, 100, runs=2) + attempts(0, 400, runs=2), attempts(2, 100, runs=4)
        )
    }
    assert [soma_score(by_task, v).tasks[0].baseline_tokens for v in FORMULAS] == [250, 100, 100]


def test_a_hard_task_never_subtracts_and_the_saving_is_clamped():
    by_task = {
        "hard": TaskAttempts(attempts(1, 100), attempts(1, 900)),
        "main": TaskAttempts(attempts(5, 10_000), attempts(5, 1)),
    }
    assert [task.score for task in soma_score(by_task, "B").tasks] == [0, 2]


@pytest.mark.parametrize(
    "solved, tokens, passed",
    [
        ([5, 5, 5, 4], 90, [True, True]),  # exactly 5 points and exactly 10%
        ([5, 5, 5, 3], 90, [False, True]),
        ([5, 5, 5, 5], 91, [True, False]),
        ([5, 5, 5, 5], 101, [False, False]),
        ([3, 3, 0, 0], 50, [False, True]),
        ([3, 2, 2, 2], 50, [False, False]),
        ([5, 5, 5, 5], None, [None, None]),
    ],
)
def test_gates(solved, tokens, passed):
    by_task = {
        str(n): TaskAttempts(attempts(5, 100), attempts(y, tokens)) for n, y in enumerate(solved)
    }
    assert [gate.passed for gate in soma_score(by_task, "A").gates] == passed
