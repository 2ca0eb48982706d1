"""Many miners: their ranking, the tasks that each lost, and choosing among them."""

import json

import pytest

from soma_bench import Compression, Evaluation, Score, UsageError
from soma_bench_compare import scorecard
from support.compare import arm, report, result, usage, write_run


def miner(name, solved, cost, tasks=100):
    """It solves the first tasks, and its cost varies a little, in a way of its own."""
    return [
        result(n, name, n < solved, usage=usage(cost=cost * (1 + (n + len(name)) % 3 / 10)))
        for n in range(tasks)
    ]


def ranks(card):
    return [(place.arm, place.rank, place.lowest_rank) for place in card.ranking]


def card_of(tmp_path, *miners, solved=60, tasks=100):
    arms = [miner("baseline", solved, 1, tasks), *(miner(*each, tasks) for each in miners)]
    return scorecard(write_run(tmp_path / "run", [row for each in arms for row in each]))


def test_solving_ranks_before_spending_and_a_worse_miner_has_no_rank(tmp_path):
    miners = [("ruinous", 10, 0.1), ("same", 60, 1), ("thrifty", 60, 0.5), ("clever", 90, 1.2)]
    card = card_of(tmp_path, *miners)
    assert ranks(card) == [
        ("clever", 1, 1),
        ("thrifty", 2, 2),
        ("same", 3, 3),
        ("ruinous", None, None),
    ]
    assert card.ranking[1].cost_ratio == card.comparisons["thrifty"].cost_ratio


def test_miners_whose_intervals_overlap_share_their_ranks(tmp_path, capsys):
    card = card_of(tmp_path, ("a", 60, 0.5), ("bb", 61, 0.501), ("dear", 60, 2))
    assert ranks(card) == [("a", 1, 2), ("bb", 1, 2), ("dear", 3, 3)]
    assert "| a | 1 to 2 | No worse; cheaper | +0.0 points (" in card.to_markdown()
    report(tmp_path / "run", html=False)
    assert "Ranking against baseline" in capsys.readouterr().out
    assert card.to_json()["ranking"][0]["resolve_difference"]["low"] < 0


def test_a_saving_does_not_lift_a_miner_that_may_be_worse(tmp_path):
    card = card_of(tmp_path, ("cheap", 5, 0.1), ("sound", 8, 0.9), solved=8, tasks=8)
    assert {place.verdict for place in card.ranking} == {"inconclusive"}
    assert ranks(card) == [("sound", 1, 2), ("cheap", 1, 2)]


def test_savings_that_run_against_solving_leave_some_miner_first(tmp_path):
    card = card_of(tmp_path, ("a", 30, 0.2), ("b", 45, 0.5), ("c", 60, 0.9), solved=10)
    assert ranks(card) == [("b", 1, 1), ("c", 2, 2), ("a", 3, 3)]


def test_no_miner_is_first_if_all_are_worse_and_one_alone_is_not_ranked(tmp_path):
    card = card_of(tmp_path, ("a", 0, 0.1), ("b", 20, 0.5))
    assert ranks(card) == [("b", None, None), ("a", None, None)]
    assert card_of(tmp_path, ("a", 60, 0.1)).ranking == ()


def test_no_miner_is_surely_first_while_another_has_no_verdict_to_compare(tmp_path):
    results = [result(0, "baseline"), result(0, "early", False), result(1, "late")]
    card = scorecard(write_run(tmp_path / "run", results))
    assert ranks(card) == [("early", 1, 2), ("late", None, None)]


def test_scored_tasks_are_ranked_in_the_scores_own_direction(tmp_path):
    def scored(name, errors):
        score = Score(errors, name="errors", higher_is_better=False, no_work=10)
        return arm(name, [1] * 20, evaluation=Evaluation(status="completed", score=score))

    results = scored("baseline", 8) + scored("some", 5) + scored("few", 1)
    card = scorecard(write_run(tmp_path / "run", results))
    assert ranks(card) == [("few", 1, 1), ("some", 2, 2)]
    assert len(card.comparisons["few"].tasks_gained) == 20


def test_a_task_that_is_solved_less_often_is_lost(tmp_path):
    solved = {"baseline": [5] * 16 + [2, 3], "mine": [1] * 16 + [4, 3]}
    results = [
        result(task, name, repetition <= times, repetition)
        for name in solved
        for task, times in enumerate(solved[name])
        for repetition in range(1, 6)
    ]
    card = scorecard(write_run(tmp_path / "run", results))
    assert "| Tasks gained / lost | 1 / 16 |" in card.to_markdown()
    assert card.comparisons["mine"].tasks_gained == ("16",)


def test_arm_chooses_miners_and_keeps_their_baseline(tmp_path, capsys):
    names = ("baseline", "mask", "mine", "other")
    folder = write_run(tmp_path / "run", [result(0, name) for name in names])

    def shown(**flags):
        report(folder, json=True, html=False, **flags)
        return list(json.loads(capsys.readouterr().out)["arms"])

    assert shown(arm=["other", "mask"]) == ["baseline", "mask", "other"]
    assert shown(arm="mask", against="mine") == ["mine", "mask"]
    with pytest.raises(UsageError, match="Did you mean 'mask'"):
        shown(arm="maks")


def test_two_scored_tasks_that_agree_do_not_make_a_difference_sure(tmp_path):
    def scored(name, value):
        return arm(name, [1, 1], evaluation=Evaluation(status="completed", score=Score(value)))

    card = scorecard(write_run(tmp_path, scored("baseline", 0.9) + scored("m", 0.3)))
    (gap,) = card.comparisons["m"].score_differences.values()
    assert gap.low < gap.value < 0 < gap.high


@pytest.mark.parametrize(("failed", "is_idle"), [(0, True), (2, False)])
def test_a_miner_that_only_failed_is_not_said_to_have_changed_nothing(tmp_path, failed, is_idle):
    compression = Compression(miner="m", calls=2, failed=failed)
    rows = arm("baseline", [1]) + arm("m", [0], compression=compression)
    assert ("changed no request" in str(scorecard(write_run(tmp_path, rows)).notes)) == is_idle
