"""A plugin's stop rule decides arms, and no kill, resume or order of finishing changes that."""

import json
import threading
from types import SimpleNamespace

import pytest
from attrs import evolve

import soma_bench
from soma_bench import Decision, Environment, Evaluation, Failure, Halt, Usage, UsageError
from soma_bench._run.record_keeper import RecordKeeper
from soma_bench.testing import contracts
from support import rows
from support.stopping import BROKEN, Bench, GiveUp

ORDER = [f"t{n:02}" for n in (19, 10, 6, 11, 16, 17, 7, 15, 2, 8, 0, 5, 4, 1, 9, 13, 14, 18, 3, 12)]
"""Of seed 0. Stored runs depend on it, so it must never change."""
DECIDED = {"bad": Decision("bad", "it keeps losing", 3, {"last": ORDER[2]})}
WON = {"evaluation": Evaluation(status="completed", resolved=True)}


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "out")


def tasks_of(bench, arm):
    return [task for task, name, _ in bench.ran if name == arm]


def order(bench, **flags):
    return [task.benchmark_id for task in bench.plan(**flags).tasks]


def answering(tmp_path, observe, **members):
    members["watch"] = lambda *_: SimpleNamespace(observe=observe)
    return Bench(tmp_path / "out", type("Rule", (GiveUp,), members)())


def outlasting_the_decision(bench, fields):
    """The attempts past the third task are running when it is decided, and end with `fields`."""
    beyond = threading.Event()

    def meddle(attempt):
        if attempt.task.benchmark_id in ORDER[:3]:
            assert attempt.key != (ORDER[2], "bad", 1) or beyond.wait(10)
            return {}
        beyond.set()
        assert happens(lambda: any("was decided" in line for line in bench.lines))
        return fields

    bench.meddle = meddle


def happens(condition):
    return any(condition() or threading.Event().wait(0.01) for _ in range(1000))


class TestTheRuleOfTheseTests(contracts.StopRuleContract):
    name, plugin, options = "give-up", GiveUp(), {"max_losses": 3}


def test_the_order_is_random_only_under_a_rule_and_depends_on_the_seed_alone(bench):
    assert order(bench) == sorted(ORDER)
    assert (
        order(bench, max_losses=3) == order(bench, max_losses=3, tasks=range(19, -1, -1)) == ORDER
    )
    assert order(bench, max_losses=3, seed=1) != ORDER
    assert [task for task in order(bench, max_losses=3, tasks=range(40)) if task in ORDER] == ORDER


def test_a_decided_run_is_finished_and_the_same_command_starts_nothing(bench):
    run = bench.start(max_losses=3)
    assert tasks_of(bench, "bad") == tasks_of(bench, "baseline") == ORDER[:3]
    assert (run.decisions, run.halted, run.exit_code) == (DECIDED, None, 0)
    summary = json.loads((bench.folder / "evaluation-summary.json").read_text())
    assert (summary["spared_count"], summary["decisions"]["bad"]["tasks"]) == (34, 3)
    stored = soma_bench.load_run(bench.folder).setup
    assert [stored.is_spared((task, "baseline", 1)) for task in ORDER[2:4]] == [False, True]

    again = bench.start(max_losses=3)
    assert (bench.opened, again.decisions, again.exit_code) == (False, DECIDED, 0)
    assert bench.lines == [f"6 of 40 attempts are done in {bench.folder}"]


@pytest.mark.parametrize(("losses", "most"), [(3, 48 + 8), (151, 300)])
def test_the_others_wait_for_a_slow_attempt_that_keeps_the_rule_from_counting(bench, losses, most):
    flags = {"tasks": range(150), "max_losses": losses, "concurrency": 4}
    slow = bench.plan(**flags).attempts[1].key

    def meddle(attempt):
        if attempt.key == slow:
            assert happens(lambda: any(line.startswith("Waiting") for line in bench.lines))

    bench.meddle = meddle
    run = bench.start(**flags)
    assert (run.exit_code, len(bench.ran) <= most) == (0, True)
    assert run.decisions or len(run.results) == 300


def test_the_closing_lines_say_what_was_decided_and_ask_for_no_other_run(bench, capsys):
    assert soma_bench.run_plan(bench.registry, bench.plan(max_losses=3, json=True)) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["spared_count"] == 34
    assert "bad was decided after 3 task(s): it keeps losing.\nThat spared 34 attempt(s)" in err
    assert "stopped early:" not in err
    assert "same command" not in err


def test_the_baseline_runs_what_an_undecided_arm_needs_even_one_added_later(bench):
    bench.start(max_losses=3)
    run = bench.start(["baseline", "bad", "good"], max_losses=3)
    assert [tasks_of(bench, arm) for arm in ("bad", "baseline", "good")] == [[], ORDER[3:], ORDER]
    assert (run.decisions, run.summary()["spared_count"]) == (DECIDED, 17)


def test_the_baseline_stops_with_the_last_arm(bench):
    bench.meddle = lambda each: WON if each.key[:2] == (ORDER[0], "bad-later") else {}
    run = bench.start(["baseline", "bad", "bad-later"], max_losses=4, repetitions=2)
    assert {arm: each.tasks for arm, each in run.decisions.items()} == {"bad": 2, "bad-later": 3}
    assert tasks_of(bench, "baseline") == [task for task in ORDER[:3] for _ in range(2)]


def test_results_are_counted_in_order_however_they_finish(bench):
    def first_ends_last(attempt):
        if attempt.task.benchmark_id == ORDER[0]:
            assert happens(lambda: len(bench.ran) == 40)

    bench.meddle = first_ends_last
    assert bench.start(max_losses=3, concurrency=4).decisions == DECIDED


def test_attempts_in_flight_are_stored(bench):
    outlasting_the_decision(bench, {})
    run = bench.start(max_losses=3, concurrency=3)
    assert 6 < len(bench.ran) < 10
    assert {result.key for result in run.results} == set(bench.ran)
    assert run.summary()["spared_count"] == 40 - len(bench.ran)


@pytest.mark.parametrize(
    "failure",
    [
        evolve(BROKEN, retryable=True),
        evolve(BROKEN, fatal=True),
        evolve(BROKEN, ends_arm=True),
        Failure(kind="budget", phase="run", message="Spent.", limit="max_cost"),
    ],
)
def test_a_failure_beyond_the_decision_leaves_no_gap(bench, failure):
    outlasting_the_decision(bench, {"failure": failure})
    run = bench.start(max_losses=3, concurrency=3, retries=2, max_cost=5)
    assert len(bench.ran) == len(set(bench.ran)), "it was tried again"
    assert (run.decisions, run.halted, run.exit_code) == (DECIDED, None, 0)
    assert len((bench.folder / "superseded.jsonl").read_text().splitlines()) == len(bench.ran) - 6
    assert (bench.start(max_losses=3).exit_code, bench.opened) == (0, False)


@pytest.mark.parametrize("arm", ["bad", "baseline"])
def test_a_decision_that_was_reached_despite_a_failure_stands_without_a_retry(bench, arm):
    bench.meddle = lambda each: {"failure": BROKEN} if each.key == (ORDER[0], arm, 1) else {}
    first = bench.start(max_losses=3)
    assert (list(first.decisions), first.halted, first.exit_code) == (["bad"], None, 0)
    assert first.summary()["set_aside_counts"] == {"infrastructure": 1}
    stored, bench.meddle = rows(bench.folder), lambda _: {}
    for is_killed in (False, True):
        record = json.loads((bench.folder / "run.json").read_text())
        if is_killed:
            record["stop_rules"]["give-up"]["decisions"] = {}
        (bench.folder / "run.json").write_text(json.dumps(record))
        again = bench.start(max_losses=3)
        assert (bench.opened, again.decisions, again.exit_code) == (False, first.decisions, 0)
        assert rows(bench.folder) == stored

    run = bench.start(["baseline", "bad", "good"], max_losses=3)
    assert ((ORDER[0], arm, 1) in bench.ran, tasks_of(bench, "bad")) == (arm == "baseline", [])
    assert (run.decisions, run.exit_code) == (first.decisions, 0)
    assert bench.start(["baseline", "bad", "good"]).summary()["set_aside_counts"] == {}


def test_a_budget_that_ends_before_the_decision_halts_the_run(bench):
    def spend(attempt):
        bench.ledger.admit(attempt.key)
        bench.ledger.charge(attempt.key, Usage(cost=1, known_cost=1, calls=1))

    bench.meddle = spend
    run = bench.start(max_losses=3, max_cost=4)
    assert (run.decisions, "36 attempt(s) were not started" in run.halted) == ({}, True)
    run = bench.start(max_losses=3, max_cost=6)
    assert (run.decisions, run.halted) == (DECIDED, None)


def test_a_kill_after_any_row_changes_nothing_in_the_decision(bench, monkeypatch):
    """Also after the deciding row, when `run.json` does not have the decision yet."""
    files, update = [], RecordKeeper.update

    def keep_files(*_):
        files.append({path: path.read_bytes() for path in bench.folder.glob("*.json*")})

    def keep_and_update(*arguments, **fields):
        keep_files()
        update(*arguments, **fields)

    bench.meddle = keep_files
    with monkeypatch.context() as patch:
        patch.setattr(RecordKeeper, "update", keep_and_update)
        bench.start(max_losses=3)
    bench.meddle, seen = lambda _: {}, set()
    for killed in files[1:]:
        for path, content in killed.items():
            path.write_bytes(content)
        before = soma_bench.load_run(bench.folder)
        seen.add((stored := len(before.results), bool(before.decisions)))
        run = bench.start(max_losses=3)
        assert (run.decisions, run.halted, len(bench.ran)) == (DECIDED, None, 6 - stored)
    assert {(0, False), (6, False), (6, True)} <= seen


def test_without_the_rule_the_run_is_finished_and_then_ordinary(bench):
    bench.start(max_losses=3)
    fatal = {"failure": evolve(BROKEN, fatal=True)}
    bench.meddle = lambda each: fatal if each.task.benchmark_id == "t05" else {}
    interrupted = bench.start()
    assert "34 attempt(s) that it spared will run" in "".join(bench.lines)
    assert (interrupted.decisions, interrupted.exit_code) == (DECIDED, 1)
    assert (bench.start(max_losses=3).exit_code, bench.opened) == (0, False)

    bench.meddle = lambda _: {}
    assert bench.start(tasks=range(10)).decisions == DECIDED, "a part is not the whole"
    run = bench.start()
    assert (len(run.results), "stop_rules" in run.record, run.exit_code) == (40, False, 0)
    assert "stop_rules" not in bench.start(max_losses=3, seed=7).record


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"seed": 1}, "--seed was 0 and is now 1"),
        ({"max_losses": 2}, "--max-losses was 3 and is now 2"),
        ({"redo": [ORDER[1]]}, f"--redo {ORDER[1]} would replace a result"),
    ],
)
def test_another_try_at_a_decision_is_refused(bench, flags, words):
    bench.start(max_losses=3)
    before = (bench.folder / "run.json").read_bytes(), rows(bench.folder)
    with pytest.raises(UsageError, match=words):
        bench.start(**{"max_losses": 3} | flags)
    assert ((bench.folder / "run.json").read_bytes(), rows(bench.folder)) == before


def test_a_chosen_part_of_the_tasks_gets_no_decision_of_its_own(bench):
    bench.meddle = lambda _: {"failure": evolve(BROKEN, fatal=True)}
    bench.start(max_losses=3)
    bench.meddle = lambda _: {}
    assert bench.start(max_losses=3, tasks=range(5)).decisions == {}
    assert "cannot get past t19, t10, t06" in "".join(bench.lines)
    assert bench.start(max_losses=3).decisions == DECIDED


def test_a_redo_beyond_the_decision_is_run_and_keeps_it(bench):
    outlasting_the_decision(bench, {})
    before = {result.key for result in bench.start(max_losses=3, concurrency=3).results}
    bench.meddle = lambda _: {}
    run = bench.start(max_losses=3, redo=[ORDER[3]])
    assert set(bench.ran) == {key for key in before if key[0] == ORDER[3]} != set()
    assert (run.decisions, {result.key for result in run.results}) == (DECIDED, before)


def test_a_decision_goes_with_a_row_that_it_rests_on(bench):
    bench.start(max_losses=3)
    bench.meddle = lambda _: WON
    assert bench.start(tasks=[19], redo=["t19"]).decisions == {}
    bench.meddle = lambda _: {}
    assert bench.start(max_losses=3).decisions["bad"].tasks == 4


def test_added_tasks_are_counted_in_their_places(bench, tmp_path):
    bench.start(max_losses=3)
    fresh = Bench(tmp_path / "fresh").start(max_losses=3, tasks=range(60))
    assert bench.start(max_losses=3, tasks=range(60)).decisions == fresh.decisions != DECIDED


def test_a_rule_that_is_turned_on_later_counts_the_stored_rows_in_its_own_order(bench):
    bench.start(tasks=range(11))
    assert bench.start(max_losses=3).decisions == DECIDED
    assert tasks_of(bench, "bad") == ["t19"]


def test_an_arm_that_was_finished_before_the_rule_is_not_decided(bench):
    bench.start()
    assert list(bench.start(["baseline", "bad", "bad-too"], max_losses=3).decisions) == ["bad-too"]


def test_what_the_provider_failed_is_tried_early_since_the_count_waits_for_it(bench):
    outage = {"failure": evolve(BROKEN, phase="run", by_provider=True)}
    bench.meddle = lambda _: outage
    assert "provider's error" in bench.start(max_losses=3).halted
    bench.meddle = lambda _: {}
    run = bench.start(max_losses=3)
    assert (run.decisions, run.exit_code) == (DECIDED, 0)
    assert len(bench.ran) <= 12


def test_a_decision_is_taken_back_with_the_losses_of_an_outage(bench):
    blamed = Failure(kind="agent", phase="run", message="Refused.", by_provider=True)
    bench.meddle = lambda _: {"failure": blamed}
    run = bench.start(["bad"], max_losses=3)
    assert (run.decisions, "provider's error" in run.halted) == ({}, True)


def test_a_run_is_unfinished_if_a_corrected_row_undoes_its_decision(tmp_path):
    bench = answering(tmp_path, lambda row: [Decision("bad", "A gap.", 1)] * (row.solved is None))
    in_doubt = Evaluation(status="error", details={"control": {"ran": "noop"}})
    bench.meddle = lambda each: {"evaluation": in_doubt} if each.arm.name == "bad" else {}
    run = bench.start(max_losses=3)
    assert (run.decisions, "was corrected" in run.halted) == ({}, True)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: ["stop"], "no Halt or Decision"),
        (lambda: [Decision("nobody", "Why not.", 1)], "no arm 'nobody'"),
        (lambda: [Decision("bad", "Why not.", 21)], "21 tasks"),
        (lambda: [Decision("bad", "Why not.", 1, {"odds": float("nan")})], "JSON"),
    ],
)
def test_a_faulty_rule_halts_the_run_and_loses_no_result(tmp_path, answer, words):
    bench = answering(tmp_path, lambda _: answer())
    run = bench.start(max_losses=3, concurrency=4)
    assert ("The stop rule give-up failed" in run.halted, words in run.halted) == (True, True)
    assert {result.key for result in run.results} == set(bench.ran)
    assert (bench.start(max_losses=3).exit_code, bench.ran) == (1, [])
    assert len(bench.start().results) == 40


def test_a_rule_may_halt_one_arm_and_leave_the_order_alone(tmp_path):
    def observe(result):
        return [Halt("Too dear.", arm="bad")] * (result.arm == "bad")

    bench = answering(tmp_path, observe, in_random_order=False)
    run = bench.start(["baseline", "bad", "good"], max_losses=3)
    assert (run.halted, tasks_of(bench, "bad")) == ("Too dear.", ["t00"])
    assert tasks_of(bench, "good") == tasks_of(bench, "baseline") == sorted(ORDER)


def test_the_images_of_spared_tasks_are_removed_and_no_more_are_fetched(bench):
    def meddle(attempt):
        assert attempt.key[0] != ORDER[2] or happens(lambda: ORDER[3] in bench.prefetched)

    bench.meddle, bench.environment = meddle, lambda name: Environment(image=name)
    bench.start(max_losses=3, remove_images=True, sandbox="docker")
    assert bench.prefetched == ORDER[1:4]
    assert sorted(each.image for each in bench.discarded) == sorted(ORDER[:4])
