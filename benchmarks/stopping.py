"""How soon `--until-decided` stops and how often it errs, on SWE-bench Verified's real outcomes.

    python benchmarks/stopping.py OUTCOMES.json [--runs 400]

The file has `submissions`: for each, a text with 1 or 0 for each task. An arm is twelve
submissions of about one resolve rate, and each attempt takes the outcome of one of them at random.
So tasks are as hard, and arms disagree as often, as in real runs. A run draws 500 tasks. Costs are
made up: they vary about tenfold between tasks, and a lost task costs double.

The results go through the product's own stop rule and comparison. All is seeded.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path
from statistics import fmean, median, quantiles

from attrs import evolve, frozen

from soma_bench import (
    ArmRecord,
    Evaluation,
    Result,
    Run,
    RunRecord,
    Schedule,
    Settings,
    StopRuleRecord,
    Usage,
    layout,
)
from soma_bench_compare import _ratios
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._stopping.stored import watched_comparisons
from soma_bench_compare.plugin import UntilDecided

ORDER = [str(number) for number in range(500)]
SUBMISSIONS_IN_AN_ARM = 12
BASELINES_RATE = 0.72
OUTCOMES = {solved: Evaluation(status="completed", resolved=solved) for solved in (False, True)}


@frozen
class Case:
    label: str
    loss: float
    """In points. The miners lose at least this, and as little more as the submissions allow."""
    miners: int = 1
    repetitions: int = 1
    margin: float = 5
    price: float = 1
    require: tuple[str, ...] = ()


@frozen
class Ending:
    """Of one miner in one run."""

    tasks: int
    is_decided: bool
    verdict: str
    is_wrong: bool
    covers_difference: bool
    covers_cost: bool


CASES = [
    Case("30 points worse", 30),
    Case("20 points worse", 20),
    Case("20 points worse, 3 repetitions", 20, repetitions=3),
    Case("20 points worse, 3 miners", 20, miners=3),
    Case("10 points worse", 10),
    Case("Just past the margin", 5),
    Case("Equal", 0),
    Case("Equal, 3 repetitions", 0, repetitions=3),
    Case("Equal, 3 miners", 0, miners=3),
    Case("Equal, 3 miners, 3 repetitions", 0, miners=3, repetitions=3),
    Case("Equal, margin 10", 0, margin=10),
    Case("Equal and 15% cheaper, margin 10", 0, margin=10, price=0.85, require=("cheaper",)),
    Case("20 points better", -20),
]


def arms_of(submissions, loss):
    """The chance of solving each task, for the baseline and for a miner."""
    by_rate = sorted(submissions.values(), key=lambda text: text.count("1"))
    starts = range(len(by_rate) - SUBMISSIONS_IN_AN_ARM + 1)
    groups = (by_rate[start : start + SUBMISSIONS_IN_AN_ARM] for start in starts)
    arms = [[task.count("1") / len(task) for task in zip(*group, strict=True)] for group in groups]

    def best_up_to(rate):
        return max((arm for arm in arms if fmean(arm) <= rate), key=fmean)

    strong = best_up_to(BASELINES_RATE)
    weak = best_up_to(fmean(strong) - abs(loss) / 100)
    return (strong, weak) if loss >= 0 else (weak, strong)


def simulate(submissions, case, runs):
    """For each run, the ending of each miner."""
    baseline, miner = arms_of(submissions, case.loss)
    chance = random.Random(case.label)
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, layout.OUTPUT)
        output.touch()
        return [one_run(baseline, miner, case, chance, output) for _ in range(runs)]


def one_run(baseline, miner, case, chance, output):
    miners = [f"miner{number}" for number in range(case.miners)]
    setup = ArmRecord(backend="agent", repetitions=case.repetitions)
    arms = dict.fromkeys([layout.BASELINE, *miners], setup)
    schedule = Schedule(
        settings=Settings({"margin": case.margin, "require": case.require}),
        order=ORDER,
        arms=arms,
        watched_arms=list(arms),
        running_arms=list(arms),
        reach=dict.fromkeys(arms, len(ORDER)),
        folder=output.parent,
    )
    watcher, decisions = UntilDecided().watch(schedule), {}
    results = {name: [] for name in arms}
    for task in ORDER:
        drawn, size = chance.randrange(len(baseline)), chance.lognormvariate(0, 0.7)
        for name in (name for name in arms if name not in decisions):
            chances, price = (miner, case.price) if name in miners else (baseline, 1)
            for repetition in range(1, case.repetitions + 1):
                solved = chance.random() < chances[drawn]
                cost = price * size * chance.lognormvariate(0, 0.5) * (2 - solved)
                results[name].append(attempt(task, name, repetition, solved, cost))
                decisions |= {each.arm: each for each in watcher.observe(results[name][-1])}
        if len(decisions) == len(miners):
            break

    difference = fmean(miner) - fmean(baseline)
    ratio = case.price * (2 - fmean(miner)) / (2 - fmean(baseline))
    rule = StopRuleRecord(seed=0, order=ORDER, watched_arms=list(arms), decisions=decisions)
    run = Run(output, RunRecord(arms=arms, stop_rules={UntilDecided.name: rule}))
    found = comparisons(run, results, case)
    return [ending(each, difference, ratio, case.margin / 100) for each in found]


def attempt(task, arm, repetition, solved, cost):
    return Result(
        instance_id=task,
        benchmark_id=task,
        runtime_backend="agent",
        arm=arm,
        repetition=repetition,
        attempt_dir=task,
        usage=Usage(input_tokens=round(cost * 1e6), cost=cost),
        evaluation=OUTCOMES[solved],
    )


def comparisons(run, results, case):
    """As the run's scorecard would have them, without writing its rows and reading them back."""
    blank = ArmResults(
        name="",
        origin=run.folder,
        folder=run.folder,
        setup=run.setup.arms[layout.BASELINE],
        planned=dict.fromkeys(ORDER, case.repetitions),
    )
    baseline, *miners = (
        evolve(blank, name=name, own_name=name, rows=[(run, each) for each in rows])
        for name, rows in results.items()
    )
    return watched_comparisons(dict.fromkeys(miners, baseline), case.margin / 100).values()


def ending(watched, difference, ratio, margin):
    evidence = watched.prefix.evidence
    verdict = evidence.verdict()
    cost = _ratios.compared(watched.baseline, watched.arm, _ratios.COST, watched.level)
    is_true = {
        "better": difference > 0,
        "no_worse": difference > -margin,
        "worse": difference < 0,
        "inconclusive": True,
    }
    return Ending(
        tasks=watched.stopping.tasks,
        is_decided=watched.stopping.decided,
        verdict=verdict,
        is_wrong=not is_true[verdict],
        covers_difference=covers(evidence.difference(), difference),
        covers_cost=covers(cost, ratio),
    )


def covers(estimate, truth):
    """An interval without ends claims nothing."""
    return estimate.low is None or estimate.low <= truth <= estimate.high


def row(case, runs):
    """Errors count by run: one wrong verdict, or one interval that misses, is enough."""
    endings = [each for run in runs for each in run]
    tasks = [each.tasks for each in endings]
    shares = [
        fmean(each.is_decided for each in endings),
        fmean(any(each.is_wrong for each in run) for run in runs),
        fmean(all(each.covers_difference for each in run) for run in runs),
        fmean(all(each.covers_cost for each in run) for run in runs),
    ]
    counts = [f"{median(tasks):.0f}", f"{quantiles(tasks, n=5)[-1]:.0f}"]
    return f"| {' | '.join([case.label, *counts, *(f'{share:.1%}' for share in shares)])} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("outcomes", type=Path)
    parser.add_argument("--runs", type=int, default=400)
    args = parser.parse_args()
    submissions = json.loads(args.outcomes.read_text())["submissions"]
    print(
        "| The miner is | Median tasks | 80th percentile | Decided within 500 | Wrong verdict "
        "| Difference covered | Cost ratio covered |\n|---|---:|---:|---:|---:|---:|---:|"
    )
    for case in CASES:
        print(row(case, simulate(submissions, case, args.runs)), flush=True)


if __name__ == "__main__":
    main()
