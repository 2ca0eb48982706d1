"""A dry run says what difference its tasks can detect, and the scorecard bears that out."""

import random
from fractions import Fraction
from statistics import fmean
from types import SimpleNamespace

import pytest

from soma_bench import ArmRecord, Settings, load_run
from soma_bench_compare import _stats, _verdict, scorecard
from soma_bench_compare._detectable import preview
from support.compare import arm, write_run


def foreseen(tasks, arms=("baseline", "mine"), repetitions=1, stored=None, graders=("script",)):
    records = dict.fromkeys(arms, ArmRecord(backend="agent", repetitions=repetitions))
    plan = SimpleNamespace(task_count=tasks, arms=records, graders=graders)
    return preview(plan, stored, Settings({"json": True}))


def difference(*args, **more):
    return foreseen(*args, **more)["detectable_difference"]


def test_a_margin_of_five_points_takes_about_500_tasks():
    assert difference(500) == pytest.approx(0.05, abs=0.002)
    assert foreseen(20)["detection"]["tasks_for_margin"] == pytest.approx(500, abs=25)


def test_repetitions_help_and_further_arms_do_not():
    assert difference(100, repetitions=3) < difference(100) < difference(100, ("baseline", *"abc"))


def test_too_few_tasks_and_ungraded_ones_detect_nothing():
    assert (difference(5), difference(500, graders=())) == (None, None)


@pytest.mark.parametrize("tasks", [8, 20, 200])
def test_a_loss_of_that_size_is_found_about_four_times_in_five(tasks):
    loss, chance = difference(tasks), random.Random(tasks)
    won = max(0, 0.15 - loss) / 2

    def is_found():
        gaps = chance.choices([-1, 1, 0], [loss + won, won, 1 - loss - 2 * won], k=tasks)
        p_value = _stats.sign_flip_p([Fraction(gap) for gap in gaps])
        return _verdict.on_solving(_stats.rate_difference(gaps), p_value, margin=0) == "worse"

    assert 0.72 < fmean(is_found() for _ in range(300)) < 0.9


def test_with_the_folders_own_disagreement_it_agrees_with_the_shortfall(tmp_path):
    results = arm("baseline", [1, 0, 1, 1] * 10) + arm("mine", [0, 1, 1, 1] * 10)
    run = load_run(write_run(tmp_path, results))
    needed = 40 + scorecard(run).comparisons["mine"].shortfall.more_tasks
    answer = foreseen(needed, stored=run)
    assert answer["detection"]["measured_on_tasks"] == 40
    assert answer["detectable_difference"] == pytest.approx(0.05, abs=0.002)
    assert difference(needed) < 0.04
