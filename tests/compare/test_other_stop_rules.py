"""The scorecard of a run that another plugin's stop rule has ended."""

from soma_bench_compare import scorecard
from support.stopping import BROKEN, Bench, GiveUp


def test_its_intervals_hold_under_stopping_and_a_fault_that_it_accepts_is_no_blocker(tmp_path):
    bench = Bench(tmp_path / "out")
    first = bench.plan(max_losses=7).attempts[0].key
    bench.meddle = lambda attempt: {"failure": BROKEN} if attempt.key == first else {}
    run = bench.start(max_losses=7)
    card = scorecard(run)
    comparison = card.comparisons["bad"]
    assert (run.exit_code, card.comparison_blockers) == (0, ())
    assert (comparison.stopping.decided, comparison.stopping.tasks) == (True, 7)
    assert comparison.verdict == "inconclusive", "the ordinary test would call six losses worse"


def test_a_note_says_so_if_the_tasks_came_in_no_random_order(tmp_path):
    rule = GiveUp()
    rule.in_random_order = False
    card = scorecard(Bench(tmp_path / "out", rule).start(max_losses=3))
    assert card.comparisons["bad"].stopping is None
    assert any("ended bad early, and its tasks were not in a random" in note for note in card.notes)


def test_a_scorecard_says_why_finished_tasks_do_not_count_yet(tmp_path):
    bench = Bench(tmp_path / "out")
    output = bench.start(max_losses=3).output
    output.write_text(output.read_text().partition("\n")[2])
    assert "the first is not yet finished" in scorecard(bench.folder).comparisons["bad"].summary
