"""The intervals and tests, against SciPy and statsmodels and in simulation."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from soma_bench_compare import _stats, _verdict
from soma_bench_compare._arms import Tally


def ends(estimate):
    return estimate.low, estimate.high


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.mark.parametrize("tasks", [2, 3, 20, 500])
@pytest.mark.parametrize("confidence", [0.95, 0.9975])
def test_a_mean_has_the_t_interval(tasks, confidence):
    values = np.random.default_rng(0).normal(size=tasks)
    expected = stats.ttest_1samp(values, 0).confidence_interval(confidence)
    assert ends(_stats.mean(values.tolist(), confidence)) == pytest.approx(expected)


@pytest.mark.parametrize("solved, tasks", [(0, 1), (1, 1), (0, 20), (7, 20), (20, 20), (311, 500)])
def test_rate_of_single_attempts_is_the_exact_binomial_interval(solved, tasks):
    found = _stats.rate([1.0] * solved + [0.0] * (tasks - solved))
    assert ends(found) == pytest.approx(stats.binomtest(solved, tasks).proportion_ci(), abs=1e-9)


def test_repeating_tasks_with_the_same_outcome_narrows_nothing():
    """Shares are all that goes in, so 5 of 5 is worth as much as 1 of 1."""
    fixed, noisy = _stats.rate([1.0, 0.0] * 10), _stats.rate([0.6, 0.4] * 10)
    assert ends(fixed) == pytest.approx(stats.binomtest(10, 20).proportion_ci())
    assert fixed.low < noisy.low < 0.5 < noisy.high < fixed.high


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=60))
def test_difference_is_the_t_interval_with_two_added_tasks(fifths):
    gaps = [each / 5 for each in fifths]
    expected = np.clip(stats.ttest_1samp([*gaps, -1, 1], 0).confidence_interval(), -1, 1)
    found = _stats.rate_difference(gaps)
    assert ends(found) == pytest.approx(expected, abs=1e-7)
    assert covers(found, found.value)


def test_a_paired_t_test_is_just_significant_at_the_ends_of_the_ratio():
    random = np.random.default_rng(1)
    before = random.lognormal(0, 0.6, 30)
    after = before * random.lognormal(-0.4, 0.3, 30)
    found = _stats.ratio(list(after), list(before))
    assert found.value == pytest.approx(after.sum() / before.sum())
    for end in ends(found):
        assert stats.ttest_rel(after, end * before).pvalue == pytest.approx(0.05)


def test_ratio_has_no_interval_from_two_tasks_or_three_unlike_ones_and_no_value_over_zero():
    assert ends(_stats.ratio([1, 1], [2, 2])) == (None, None)
    assert ends(_stats.ratio([1, 1, 90], [2, 2, 100])) == (None, None)
    assert _stats.ratio([1, 2], [0, 0]) is None


@given(st.integers(0, 80), st.integers(0, 80))
def test_sign_flip_test_of_single_attempts_is_mcnemars(won, lost):
    gaps = [Fraction(1)] * won + [Fraction(-1)] * lost + [Fraction(0)] * 3
    expected = mcnemar([[3, won], [lost, 0]], exact=True).pvalue
    assert _stats.sign_flip_p(gaps) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_sign_flip_test_with_repetitions_agrees_with_scipy(seed):
    random = np.random.default_rng(seed)
    gaps = [Fraction(int(a), 5) - Fraction(int(b), 3) for a, b in random.integers(0, 4, (11, 2))]
    whole = np.array([int(gap * 15) for gap in gaps])
    expected = stats.permutation_test((whole,), np.sum, permutation_type="samples").pvalue
    assert _stats.sign_flip_p(gaps) == pytest.approx(expected)


def test_holm_agrees_with_statsmodels():
    p_values = [0.04, 0.001, 0.6, 0.03, 0.04, 0.9]
    assert _stats.holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


@pytest.mark.parametrize("k", range(1, 6))
def test_pass_at_k_and_pass_all_k_agree_with_counting_every_draw(k):
    draws = list(itertools.combinations([1, 1, 1, 0, 0], k))
    assert _stats.pass_at(k, [(3, 5)]) == pytest.approx(np.mean([any(d) for d in draws]))
    assert _stats.pass_all(k, [(3, 5)]) == pytest.approx(np.mean([all(d) for d in draws]))


@pytest.mark.parametrize("trials", [600, pytest.param(3000, marks=pytest.mark.full)])
@pytest.mark.parametrize("tasks", [20, 50, 500])
@pytest.mark.parametrize("repetitions", [1, 5])
@pytest.mark.parametrize("shape", [(0.3, 0.25), (0.18, 0.02), (4, 4)], ids=str)
def test_intervals_of_equal_arms_cover_the_truth(tasks, repetitions, shape, trials):
    """Tasks are mostly always or never solved; nearly all solved; or all toss-ups."""
    random = np.random.default_rng(0)
    covered = []
    for _ in range(trials):
        chance, size = random.beta(*shape, tasks), random.lognormal(0, 1, tasks)
        a, b = random.binomial(repetitions, chance, (2, tasks)) / repetitions
        x, y = size * random.lognormal(0, 0.6, (2, repetitions, tasks)).mean(axis=1)
        ratio = _stats.ratio(y.tolist(), x.tolist())
        covered.append(
            [
                covers(_stats.rate(a.tolist()), shape[0] / sum(shape)),
                covers(_stats.rate_difference((b - a).tolist()), 0),
                ratio.low is None or covers(ratio, 1),
            ]
        )
    assert np.mean(covered, axis=0).min() >= 0.93


def test_coverage_at_20_tasks_is_exact_even_where_arms_rarely_disagree():
    outcomes = [(won, lost) for won in range(21) for lost in range(21 - won)]
    counts = [[won, lost, 20 - won - lost] for won, lost in outcomes]
    found = [_stats.rate_difference([1] * w + [-1] * lo + [0] * same) for w, lo, same in counts]
    for wins, losses in itertools.product([0, 0.01, 0.05, 0.2], np.arange(0, 0.5, 0.005)):
        chances = stats.multinomial.pmf(counts, 20, [wins, losses, 1 - wins - losses])
        assert chances @ [covers(each, wins - losses) for each in found] >= 0.93


def test_a_miner_that_loses_just_the_margin_is_rarely_called_no_worse():
    for tasks in (20, 50, 100, 500):
        called = sum(
            stats.binom.pmf(lost, tasks, 0.05)
            for lost in range(tasks // 5)
            if _stats.rate_difference([-1] * lost + [0] * (tasks - lost)).low > -0.05
        )
        assert called <= 0.04


def test_the_suggested_number_of_tasks_settles_most_comparisons():
    random = np.random.default_rng(0)
    won, lost = Tally(1, 1), Tally(0, 1)
    pilot = [(won, lost)] * 3 + [(lost, won)] * 3 + [(won, won)] * 34
    needed = _verdict.shortfall(pilot, 0.05, 0.95)
    assert needed.more_attempts == 2 * needed.more_tasks
    runs = random.choice([-1, 0, 1], (300, 40 + needed.more_tasks), p=[0.075, 0.85, 0.075])
    settled = np.mean([_stats.rate_difference(gaps.tolist()).low > -0.05 for gaps in runs])
    assert 0.7 < settled < 0.92
