"""What `--require` makes of a command that runs attempts: before it spends, and after."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from attrs import evolve

from soma_bench import Conclusion, Run, layout, load_run, options
from soma_bench_compare import _options, _requirements
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._formats import count
from soma_bench_compare._records import Blocker
from soma_bench_compare._setup_blockers import MISSING_SHARDS, SINGLE_ARM

if TYPE_CHECKING:
    from soma_bench import Plan
    from soma_bench_compare._scorecard import Scorecard


def foreseen_failure(plan: Plan) -> Conclusion | None:
    """If the plan would end with a blocker, whatever its attempts came to."""
    conditions = plan.settings[_options.REQUIRE]
    if conditions and (blocker := _certain_blocker(plan)):
        return _requirements.conclusion(_requirements.unmet(conditions, blocker))
    return None


def _certain_blocker(plan: Plan) -> Blocker | None:
    names = tuple(arm.name for arm in plan.arms)
    if not plan.settings[options.GRADE]:
        message = "With --no-grade no attempt gets a verdict. Leave it out."
        return Blocker("ungraded", message, names, ())
    has_run = (plan.folder / layout.OUTPUT).is_file()
    if plan.split:
        held = load_run(plan.folder).setup.tasks if has_run else {}
        if plan.split.missing({*held, *plan.split.tasks_of(plan.split.held[0])}):
            message = "A shard is only a part of the suite. Give --require to `soma-bench merge`."
            return Blocker(MISSING_SHARDS, message, names, ())
    if has_run and layout.BASELINE not in names:
        run = load_run(plan.folder)
        if layout.BASELINE in run.setup.arms:
            return _gaps_in_baseline(run, plan)
    if len(names) == 1:
        message = "There is one arm. Give --baseline and a --miner, to compare the two."
        return Blocker(SINGLE_ARM, message, names, ())
    return None


def _gaps_in_baseline(run: Run, plan: Plan) -> Blocker | None:
    done = {result.key for result in run.iter_results() if not result.set_aside_for}
    needed = {(each.task.benchmark_id, layout.BASELINE, each.repetition) for each in plan.attempts}
    if needed <= done:
        return None
    message = (
        f"The folder's baseline lacks {count(len(needed - done), 'attempt')} that this command "
        f"would not run. Add {options.BASELINE.flag}, which keeps what is done."
    )
    return Blocker("missing_attempts", message, (layout.BASELINE,), ())


def part_of(arms: Sequence[ArmResults], card: Scorecard, plan: Plan) -> list[ArmResults]:
    """The plan's arms and their baselines, less what only other commands asked for.

    An arm that loses nothing by that is returned as it is.
    """
    in_plan = {arm.name for arm in plan.arms}
    named = {arm.name for arm in arms if arm.own_name in in_plan}
    against = {card.comparisons[name].baseline for name in named & card.comparisons.keys()}
    # In a folder with no baseline, the scorecard compares with an earlier miner.
    against &= {arm.name for arm in arms if arm.miner is None}
    judged = [arm for arm in arms if arm.name in named | against]

    attempts = [(each.task.benchmark_id, each.repetition) for each in plan.attempts]
    # Earlier results of a miner stay in, so that a command for fewer tasks cannot hide its losses.
    for arm in judged:
        if arm.name in card.comparisons:
            attempts += [(result.benchmark_id, result.repetition) for result in arm.results]
    repetitions = dict(sorted(attempts))  # the highest of each task comes last
    return [_within(arm, repetitions) for arm in judged]


def _within(arm: ArmResults, repetitions: Mapping[str, int]) -> ArmResults:
    tasks = [task for task in arm.planned if task in repetitions]
    planned = {task: min(arm.planned[task], repetitions[task]) for task in tasks}
    if planned == arm.planned:
        return arm
    return evolve(
        arm,
        planned=planned,
        rows=[
            (run, result)
            for run, result in arm.rows
            if result.repetition <= planned.get(result.benchmark_id, 0)
        ],
        scores={
            name: {task: mean for task, mean in means.items() if task in planned}
            for name, means in arm.scores.items()
            if means.keys() & planned.keys()
        },
    )
