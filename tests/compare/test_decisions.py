"""What `--until-decided` decides. The runner is the real one, and the results are made up."""

import contextlib
import random
import threading

import pytest

from soma_bench import (
    Compression,
    Evaluation,
    Failure,
    Plan,
    Registry,
    Score,
    Settings,
    StepCounts,
    UsageError,
    execute,
    hookimpl,
    load_run,
    load_tasks,
    options,
)
from soma_bench._run.task_order import ordered
from soma_bench_compare import Report, _stats, scorecard
from support import clean_env
from support.compare import result, usage
from support.core import PRICES, make_tasks

TASKS = 60
UNGRADED = Evaluation(status="unavailable")
FAULT = {"failure": Failure("infrastructure", "prepare", "No image."), "evaluation": UNGRADED}
CRASH = {"failure": Failure("miner", "run", "It raised.")}
LOST = {"solved": False}


class Bench:
    """An executor whose `outcome(arm, place)` gives the fields of each result."""

    name, summary, options = "made-up", "Makes results up.", ()

    def __init__(self, tasks, folder):
        self.folder, self.attempts = folder / "out", 0
        self.registry = Registry.discover()
        self.registry.register(self, self.name)
        self.flags = {
            "backend": "command",
            "command": "true",
            "sandbox": "local",
            "executor": self.name,
            "model": "made-up",
            "base_url": "http://127.0.0.1:1/v1",
            "prices": PRICES,
            "concurrency": 1,
            "baseline": True,
            "miner": ["mine=identity"],
            "until_decided": True,
        }
        self.tasks = tasks
        self.order = ordered((task.benchmark_id for task in tasks), options.SEED.default)

    @hookimpl
    def soma_bench_executors(self):
        return [self]

    def open(self, context, ledger):
        return contextlib.nullcontext(self)

    def check(self, _):
        pass

    prefetch = discard = check

    def run(self, attempt):
        self.attempts += 1
        task, arm, repetition = attempt.key
        fields = self.outcome(arm, self.order.index(task))
        return result(task, arm, repetition=repetition, **fields)

    def start(self, outcome, tasks=None, **flags):
        """Returns the scorecard that the run ends with."""
        self.outcome, self.attempts = outcome, 0
        flags = self.flags | {"output_dir": self.folder} | flags
        settings = Settings(flags, clean_env({"LLM_API_KEY": "a-made-up-key"}))
        plan = Plan.of(self.registry, settings, tasks=tasks or self.tasks)
        self.last = execute(self.registry, plan, notify=lambda line: None)
        return Report.of([self.last], self.registry, settings, plan=plan).scorecard


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = make_tasks(tmp_path_factory.mktemp("suite"), TASKS)
    return load_tasks(Registry.discover(), Settings({"tasks": folder}))


@pytest.fixture
def bench(tasks, tmp_path):
    return Bench(tasks, tmp_path)


def equal(arm, place):
    return {}


def ruinous(arm, place):
    return {} if arm == "baseline" else LOST


def but(outcome, exceptions):
    """With other fields for some pairs of arm and place."""
    return lambda arm, place: exceptions.get((arm, place), outcome(arm, place))


def priced(price):
    def outcome(arm, place):
        cost = random.Random(f"{arm} {place}").uniform(1, 2) * (1 if arm == "baseline" else price)
        return {"usage": usage(round(cost * 1000), cost)}

    return outcome


@pytest.mark.parametrize(
    ("outcome", "verdict"),
    [
        (ruinous, "worse"),
        (equal, "no_worse"),
        (lambda arm, place: {"solved": arm != "baseline"}, "better"),
        (lambda arm, place: CRASH if arm == "mine" else {}, "worse"),
    ],
)
def test_each_verdict_stops_the_run_with_no_blocker(bench, outcome, verdict):
    card = bench.start(outcome, margin=20)
    comparison = card.comparisons["mine"]
    assert comparison.verdict == verdict == bench.last.decisions["mine"].details["verdict"]
    assert comparison.stopping.decided and card.comparison_ready
    assert bench.attempts == 2 * comparison.tasks < TASKS
    assert (comparison.p_value <= 0.05) == (verdict != "no_worse")
    assert scorecard(bench.folder) == card  # with the run's margin, unless another is given
    assert scorecard(bench.folder, margin=5).margin == 0.05


def test_an_undecided_run_keeps_its_test_and_one_finished_without_the_flag_does_not(bench):
    undecided = bench.start(equal).comparisons["mine"]
    assert bench.attempts == 2 * TASKS and not undecided.stopping.decided
    assert undecided.verdict == "inconclusive" and undecided.shortfall is None

    bench.folder = bench.folder.with_name("other")
    assert bench.start(equal, margin=20).comparisons["mine"].stopping.decided
    card = bench.start(equal, until_decided=False)
    ordinary = card.comparisons["mine"]
    assert (ordinary.verdict, ordinary.tasks, ordinary.stopping) == ("no_worse", TASKS, None)
    assert card.comparison_ready and "stop" not in card.to_markdown()


def test_losses_that_finish_first_decide_nothing(bench):
    """The first task ends only after ten later ones, which are all lost."""
    later_ones_are_in = threading.Event()

    def outcome(arm, place):
        if place == 11:
            assert not load_run(bench.folder).decisions
            later_ones_are_in.set()
        if (arm, place) == ("mine", 0):
            assert later_ones_are_in.wait(60)
        return {"solved": (arm == "baseline") == (place > 0)}

    overtaken = bench.start(outcome, concurrency=2).comparisons["mine"]
    bench.folder = bench.folder.with_name("in-turn")
    in_turn = bench.start(lambda arm, place: {"solved": (arm == "baseline") == (place > 0)})
    assert overtaken == in_turn.comparisons["mine"]


def test_attempts_beyond_the_decision_neither_count_nor_block(bench):
    late = [task for task in bench.tasks if task.benchmark_id in bench.order[40:42]]
    spoilt = {("baseline", 40): FAULT, ("mine", 41): {"compression": Compression(miner="mine")}}
    assert not bench.start(but(equal, spoilt), tasks=late).comparison_ready
    card = bench.start(ruinous)
    assert card.comparison_ready and card.comparisons["mine"].tasks < 10
    assert card.arms["mine"].attempts > card.comparisons["mine"].tasks


def test_a_fault_is_taken_at_its_worst_and_a_resume_keeps_the_decision(bench):
    faults = {("mine", 1): FAULT, ("baseline", 3): FAULT, ("mine", 3): FAULT}
    card = bench.start(but(ruinous, faults))
    comparison = card.comparisons["mine"]
    assert comparison.verdict == "worse" and card.comparison_ready
    assert comparison.stopping.incomplete_tasks == 2 and "no outcome" in comparison.summary

    assert bench.last.exit_code == 0
    assert bench.start(equal).comparisons["mine"] == comparison and bench.attempts == 0


def test_faults_that_hide_a_miners_losses_do_not_make_it_no_worse(bench):
    faults = {("mine", place): FAULT for place in range(0, TASKS, 3)}
    card = bench.start(but(equal, faults), margin=15)
    assert card.comparisons["mine"].verdict == "inconclusive" and not card.comparison_ready
    assert "lack an outcome" in bench.last.halted and bench.attempts < TASKS


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"compression": Compression(miner="mine")}, "miner_never_ran"),
        ({"evaluation": UNGRADED}, "lack an outcome"),
        ({"evaluation": Evaluation(status="completed", score=Score(3))}, "no full marks"),
    ],
)
def test_results_that_can_give_no_verdict_halt_the_arm(bench, fields, cause):
    bench.start(lambda arm, place: fields, margin=20)
    assert not bench.last.decisions and cause in bench.last.halted and bench.attempts < TASKS
    bench.start(lambda arm, place: fields, margin=20)
    assert cause in bench.last.halted and bench.attempts == 0


def test_scored_tasks_are_decided_by_the_score_in_its_own_direction(bench):
    def outcome(arm, place):
        errors = 2 if arm == "baseline" else 6 + place % 3
        score = Score(errors, name="errors", higher_is_better=False, no_work=10, best=0)
        return {"evaluation": Evaluation(status="completed", score=score)}

    card = bench.start(outcome)
    comparison = card.comparisons["mine"]
    assert comparison.verdict == "worse" and comparison.stopping.decided and card.comparison_ready
    assert 0 < comparison.score_differences["errors"].low < 1
    assert comparison.resolve_difference is None and "full marks" in comparison.summary


def test_a_later_miner_undoes_no_decision_and_is_held_to_more(bench):
    first = bench.start(ruinous).comparisons["mine"]
    bench.start(ruinous, miner=["later=identity"], baseline=False)
    assert "Add --baseline" in bench.last.halted and bench.attempts == first.tasks

    card = bench.start(ruinous, miner=["later=identity"])
    later = card.comparisons["later"]
    assert card.comparisons["mine"] == first and card.comparison_ready and not bench.last.halted
    assert (later.verdict, later.confidence) == ("worse", 0.975) and later.tasks > first.tasks


def test_a_decision_stays_when_a_later_miners_run_mends_a_fault_in_the_baseline(bench):
    bench.start(but(ruinous, {("baseline", 1): FAULT}))
    card = bench.start(ruinous, miner=["later=identity"])
    first = card.comparisons["mine"]
    assert (first.verdict, first.confidence) == ("worse", 0.95) and card.comparison_ready


def test_a_baseline_that_was_paid_for_earlier_need_not_be_named(bench):
    bench.start(equal, until_decided=False, miner=["old=identity"], repetitions=2)
    with pytest.raises(UsageError, match="leaves out some of the attempts of mine"):
        bench.start(ruinous, baseline=False, tasks=bench.tasks[:30])
    card = bench.start(ruinous, baseline=False, repetitions=2)
    old, new = card.comparisons["old"], card.comparisons["mine"]
    assert (old.stopping, old.tasks) == (None, TASKS) and card.comparison_ready
    assert new.verdict == "worse" and bench.attempts == 2 * new.tasks < 20


@pytest.mark.parametrize(("price", "spend_verdict"), [(0.8, "cheaper"), (1.25, "dearer")])
def test_an_arm_goes_on_until_a_required_saving_is_settled(bench, price, spend_verdict):
    alone = bench.start(priced(price), margin=50).comparisons["mine"]
    assert (alone.verdict, alone.spend_verdict) == ("no_worse", "inconclusive")

    card = bench.start(priced(price), margin=50, require=["no_worse,cheaper"])
    gated = card.comparisons["mine"]
    assert gated.stopping.decided and alone.tasks < gated.tasks < TASKS
    assert gated.spend_verdict == spend_verdict
    assert bench.attempts == 2 * (gated.tasks - alone.tasks)
    assert bench.start(priced(price), margin=50, require=["cheaper"]).comparisons["mine"] == gated
    assert card.requirements.met == (spend_verdict == "cheaper")


def test_an_earlier_miners_margin_does_not_loosen_a_later_ones_gate(bench):
    bench.start(equal, margin=50)
    losses = {("next", place): LOST for place in range(6)}
    flags = {"miner": ["next=identity"], "until_decided": False, "require": "no_worse"}
    card = bench.start(but(equal, losses), **flags)
    assert (card.margin, card.requirements.met) == (0.05, False)


def test_a_worse_arm_does_not_wait_for_its_saving(bench):
    card = bench.start(ruinous, require=["no_worse,cheaper"])
    assert card.comparisons["mine"].spend_verdict == "inconclusive" and bench.attempts < 20


def test_a_better_arm_that_is_required_is_not_stopped_as_no_worse(bench):
    card = bench.start(equal, margin=20, require=["better"])
    assert bench.attempts == 2 * TASKS and not card.requirements.met


def test_the_interval_of_steps_is_wider_under_stopping_than_for_one_look(tasks, tmp_path):
    def outcome(arm, place):
        steps = 10 if arm == "baseline" else 10 + place % 5
        return ruinous(arm, place) | {"step_counts": StepCounts(steps=steps, re_reads=0, loops=0)}

    stopped = Bench(tasks, tmp_path).start(outcome).comparisons["mine"].step_counts["steps"]
    one_look = _stats.mean([place % 5 for place in range(stopped.tasks)])
    assert stopped.difference.value == pytest.approx(one_look.value)
    assert stopped.difference.high - one_look.value > 1.3 * (one_look.high - one_look.value)


def test_a_report_keeps_the_margin_of_a_miner_that_ran_on_a_finished_baseline(bench):
    bench.start(equal, miner=[], until_decided=False)
    bench.start(equal, margin=30)
    card = scorecard(bench.folder)
    assert (card.margin, card.comparisons["mine"].verdict) == (0.3, "no_worse")
