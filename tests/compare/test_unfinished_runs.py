"""A report on a run that is still going, or was stopped."""

import json

import pytest

from soma_bench import Failure, locked
from soma_bench_compare import Report, scorecard
from support.compare import arm, report, result, write_run

GOING = {"halted": "The run is still going, or was killed.", "total_spent": None}


def repeated(name, *tasks):
    """Each task is the outcomes of its repetitions so far."""
    return [
        result(task, name, bool(solved), repetition)
        for task, outcomes in enumerate(tasks)
        for repetition, solved in enumerate(outcomes, 1)
    ]


def amend_record(folder, fields):
    path = folder / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.mark.parametrize("done", [[2, 2, 2], [3, 2, 1], [3, 3, 0]])
@pytest.mark.parametrize("behind", ["mine", "baseline"])
def test_attempts_not_yet_run_are_no_losses_in_the_soma_score(tmp_path, done, behind):
    ahead = "baseline" if behind == "mine" else "mine"
    results = repeated(ahead, *[[1, 1, 1]] * 3) + repeated(behind, *[[1] * n for n in done])
    card = scorecard(write_run(tmp_path / "run", results))
    comparison = card.comparisons["mine"]
    assert card.unfinished
    assert comparison.soma_score.value == 0
    assert comparison.soma_score.gates[0].passed
    assert (comparison.tasks_gained, comparison.tasks_lost) == ((), ())


def test_nor_is_a_fault_but_a_real_loss_is(tmp_path):
    baseline = repeated("baseline", [1, 1, 1], [1, 1, 1])
    fault = result(0, "mine", repetition=3, failure=Failure("infrastructure", "run", "gone"))
    card = scorecard(write_run(tmp_path / "a", [*baseline, *repeated("mine", [1, 1]), fault]))
    assert card.comparisons["mine"].soma_score.value == 0
    card = scorecard(write_run(tmp_path / "b", baseline + repeated("mine", [1, 1], [0, 0])))
    assert card.comparisons["mine"].soma_score.value == pytest.approx(-0.5)


def test_one_attempt_is_compared_with_one_and_gives_no_score_yet(tmp_path):
    results = repeated("baseline", [0, 1, 1]) + repeated("mine", [0])
    card = scorecard(write_run(tmp_path / "run", results))
    comparison = card.comparisons["mine"]
    assert (comparison.pairs.only_baseline, comparison.tasks_lost) == (0, ())
    assert comparison.soma_score is None
    assert "There is no SOMA score yet" in card.to_markdown()


def test_report_reads_a_going_run_and_leaves_its_files_alone(tmp_path, capsys):
    folder = write_run(tmp_path / "run", arm("baseline", [1, 1]) + arm("mine", [1, 1]))
    amend_record(folder, GOING)
    (folder / "output.jsonl").write_bytes((folder / "output.jsonl").read_bytes()[:-40])
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with locked(folder):
        assert report(folder) == 0
    assert {path: path.read_bytes() for path in before} == before
    for text in (capsys.readouterr().out, (folder / "report.html").read_text()):
        assert "The run is unfinished, with 1 attempt not run yet" in text
        assert "The run is still going" in text


def test_a_run_that_ends_during_a_report_is_not_left_with_partial_files(tmp_path, monkeypatch):
    results = arm("baseline", [1, 1]) + arm("mine", [1, 1])
    folder = write_run(tmp_path / "run", results[:-1])
    amend_record(folder, GOING)
    monkeypatch.setattr(Report, "show", lambda *_: write_run(folder, results))
    report(folder)
    assert len((folder / "attempts.csv").read_text().splitlines()) == 1 + 4
    assert not json.loads((folder / "scorecard.json").read_text())["unfinished"]


def test_attempts_that_a_decision_spared_are_not_missing(tmp_path):
    folder = write_run(tmp_path / "run", arm("baseline", [1] * 4) + arm("mine", [0] * 2))
    assert scorecard(folder).unfinished
    decision = {"arm": "mine", "reason": "enough", "tasks": 2}
    rule = {"order": list("0123"), "watched_arms": ["mine"], "decisions": {"mine": decision}}
    amend_record(folder, {"stop_rules": {"other": rule}})
    assert not scorecard(folder).unfinished
