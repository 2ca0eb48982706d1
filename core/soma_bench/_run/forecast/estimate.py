"""The cost of the attempts that are left, what it rests on, or how to come by one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import partial
from pathlib import Path

from attrs import field, frozen

from soma_bench import options, terminal
from soma_bench._errors import UsageError
from soma_bench._model.tasks import Attempt, AttemptKey
from soma_bench._run.forecast.bills import Cost
from soma_bench._run.forecast.evidence import Evidence, PaidArm, changes, is_alike
from soma_bench._run.forecast.prediction import ToPay, predict
from soma_bench._run.plan import PlanDescription
from soma_bench._stored.record import ArmRecord
from soma_bench._stored.run import Run
from soma_bench.prices import EXAMPLE_PRICES
from soma_bench.variants import name_without_version

_MOST_UNPRICED = 0.1  # of an arm's attempts
_FEW_TASKS = 5
_SAMPLE = 10
# How far tasks that were not drawn by chance may be from the plan's: see `predict`.
_ERROR_OF_FIRST_TASKS = 0.2
_ERROR_OF_OTHER_TASKS = 0.5


@frozen(kw_only=True)
class Basis:
    """The finished attempts that an estimate comes from."""

    attempt_count: int
    task_count: int
    folders: dict[str, int]
    """How many attempts each run gave."""


@frozen(kw_only=True)
class Estimate:
    """With no `cost`, the notes say how to get one."""

    cost: Cost | None
    basis: Basis | None = None
    notes: list[str] = field(factory=list)


def check_other_run(plan: PlanDescription, other: Run) -> None:
    """Refuse a run for `--estimate-from` that says nothing about any of the plan's arms."""
    stored = {(each.runtime_backend, each.model) for each in other.results}
    stored |= {(arm.backend, arm.model) for arm in other.setup.arms.values()}
    planned = {(arm.backend, arm.model) for arm in plan.arms.values()}
    if stored and stored.isdisjoint(planned):
        before, now = (
            ", ".join(sorted(f"{backend} on {model or 'no model'}" for backend, model in arms))
            for arms in (stored, planned)
        )
        raise UsageError(
            f"{options.ESTIMATE_FROM.flag} {other.folder} ran {before}, and this run has {now}.",
            remedy="Their costs may be far apart. Name a run of the same agent and model, or run "
            f"a small {options.SAMPLE.flag} first.",
        )


def estimate(
    plan: PlanDescription,
    left: Sequence[Attempt],
    runs: Sequence[Run],
    *,
    running: Mapping[AttemptKey, float],
    only_to_grade: Set[AttemptKey],
    is_shuffled: bool,
) -> Estimate:
    """`left` are the attempts that will call a model, and `running` what some have cost so far.

    `is_shuffled` is about the tasks' order.
    """
    if not left:
        return Estimate(cost=Cost())
    evidence = Evidence(plan, only_to_grade)
    for run in runs:
        evidence.add(run)
    stored = list(evidence.arms.values())
    usable = [arm for arm in stored if arm.has_calls and not _lacks_prices(arm)]
    names = list(dict.fromkeys(attempt.arm.name for attempt in left))
    sources = {}
    for name in names:
        # Another arm cannot stand in for one that is known to have costs without a price.
        source = _closest(name, plan.arms[name], [*usable, *filter(_lacks_prices, stored)])
        if source is None or _lacks_prices(source):
            return Estimate(cost=None, notes=[_how_to_get_one(plan, name, source, stored)])
        sources[name] = source

    # Arms on one agent and model share what they know of each task.
    cost, used, notes = Cost(), [], list(_on_stand_ins(plan, sources))
    while names:
        first = plan.arms[names[0]]
        paid = [arm for arm in usable if is_alike(arm.setup, first)]
        group = {name for name in names if is_alike(plan.arms[name], first)}
        to_pay = [
            _to_pay(each, sources[each.arm.name], running.get(each.key, 0.0))
            for each in left
            if each.arm.name in group
        ]
        error, remark = _selection_error(plan, runs, paid, to_pay, is_shuffled)
        cost += _predict(paid, to_pay, error)
        used += paid
        notes += [remark] if remark and remark not in notes else []
        names = [name for name in names if name not in group]
    basis = _basis(used)
    return Estimate(cost=cost, basis=basis, notes=[*notes, *_on_gaps(used, basis)])


def _to_pay(attempt: Attempt, source: PaidArm, paid: float) -> ToPay:
    return ToPay(attempt.task.benchmark_id, source.label, source.label != attempt.arm.name, paid)


def _lacks_prices(arm: PaidArm) -> bool:
    return arm.unpriced > _MOST_UNPRICED * (arm.unpriced + len(arm.finished))


def _closest(name: str, setup: ArmRecord, stored: Sequence[PaidArm]) -> PaidArm | None:
    """The arm itself, else a version of it that worked, else the baseline, else any of its kind."""
    return max(
        (arm for arm in stored if is_alike(arm.setup, setup)),
        key=lambda arm: (
            arm.label == name,
            name_without_version(arm.name) == name_without_version(name) and not arm.miner_failed,
            arm.setup.miner is None,
            len(arm.finished),
        ),
        default=None,
    )


def _predict(paid: Sequence[PaidArm], left: Sequence[ToPay], selection_error: float) -> Cost:
    """Widened to hold both ends of what the calls without usage may have cost."""
    cost_of = partial(
        predict,
        [each for arm in paid for each in arm.finished],
        cut_short=[each for arm in paid for each in arm.cut_short],
        selection_error=selection_error,
    )
    cost = cost_of(left)
    if baseline := next((arm.label for arm in paid if arm.setup.miner is None), None):
        # An edit may undo all that a miner's earlier version did to the cost.
        undone = cost_of(
            [ToPay(each.task, baseline) if each.is_stand_in else each for each in left]
        )
        cost = Cost(cost.value, min(cost.low, undone.low), max(cost.high, undone.high))
    seen = sum((arm.cost for arm in paid), Cost())
    if not seen.value:
        return cost
    return Cost(cost.value, cost.low * seen.low / seen.value, cost.high * seen.high / seen.value)


def _selection_error(
    plan: PlanDescription,
    runs: Sequence[Run],
    paid: Sequence[PaidArm],
    left: Sequence[ToPay],
    is_shuffled: bool,
) -> tuple[float, str | None]:
    """With a note, if the tasks that are done may be unlike those that are left."""
    seen = {each.task for arm in paid for each in arm.finished}
    if all(each.task in seen for each in left):
        return 0.0, None
    places = [place for place, task in enumerate(plan.tasks) if task in seen]
    if not places:
        return (
            _ERROR_OF_OTHER_TASKS,
            "None of the finished tasks is in this plan, so the interval is wider.",
        )
    begun = {each.task for arm in paid for each in arm.cut_short} - seen
    was_limited = all(0 < (run.setup.only_the_first or 0) < plan.task_count for run in runs)
    if was_limited or (not is_shuffled and places[-1] < len(places) + len(begun)):
        return _ERROR_OF_FIRST_TASKS, (
            "The finished tasks are the first of their source, not a random sample, so the "
            f"interval is wider. It can still miss if later tasks are of another kind; "
            f"{options.SAMPLE.flag} avoids that."
        )
    return 0.0, None


def _basis(arms: Sequence[PaidArm]) -> Basis:
    folders = sum((arm.folders for arm in arms), Counter[Path]())
    return Basis(
        attempt_count=folders.total(),
        task_count=len({each.task for arm in arms for each in arm.finished}),
        folders={str(folder): count for folder, count in folders.items()},
    )


def _on_stand_ins(plan: PlanDescription, sources: dict[str, PaidArm]) -> Iterator[str]:
    for name, source in sources.items():
        if source.label != name:
            differences = changes(source.setup, plan.arms[name]) if source.name == name else []
            how = f" There, {terminal.some(differences)}." if differences else ""
            yield (
                f"The arm {name} has no finished attempt, so it is estimated from the arm "
                f"{source.label}, with a wider interval.{how}"
            )


def _on_gaps(arms: Sequence[PaidArm], basis: Basis) -> Iterator[str]:
    if basis.task_count < _FEW_TASKS:
        yield f"The estimate rests on only {basis.task_count} task(s), and improves with more."
    if any(arm.cost.low < arm.cost.high for arm in arms):
        yield "Some calls reported no usage. Each counts as a mean call, and widens the interval."
    if unpriced := sum(arm.unpriced for arm in arms):
        yield f"{unpriced} attempt(s) were left out, since some of their tokens have no price."
    if unfinished := sum(bool(each.cost) for arm in arms for each in arm.cut_short):
        yield (
            f"{unfinished} attempt(s) were begun and are not finished. Short ones finish first, "
            "so the estimate allows for these being longer."
        )


def _how_to_get_one(
    plan: PlanDescription, name: str, source: PaidArm | None, stored: Sequence[PaidArm]
) -> str:
    other = options.ESTIMATE_FROM.flag
    if source:
        return (
            f"The tokens of the arm {source.label} are known, but not their price. A folder's "
            f"prices are fixed, so repeat the dry run with a new {options.OUTPUT_DIR.flag}, "
            f"and give the old folder to {other}. Add your provider's prices, as in "
            f"{EXAMPLE_PRICES}, and {options.MINER_PRICES.flag} for a miner's model."
        )
    alike = [arm for arm in stored if is_alike(arm.setup, plan.arms[name])]
    if any(arm.unmetered for arm in alike):
        return (
            "No call of the finished attempts reported its usage. An estimate needs an endpoint "
            f"that does, or {other} DIR with a run of this agent and model on one."
        )
    if any(arm.folders and not arm.cost.high for arm in alike):
        return (
            "The finished attempts made no model call that was metered, so they show no cost. "
            f"An estimate needs some that do, or {other} DIR with a run that has them."
        )
    size = min(_SAMPLE, max(1, plan.task_count // 2))
    if plan.splits:  # a sample would be split differently, so the shard could not keep it
        return (
            f"No finished attempt shows what the arm {name} costs. To get an estimate, give "
            f"{other} DIR with another shard, or with a run of {options.SAMPLE.flag} {size}."
        )
    flag = options.LIMIT.flag if plan.only_the_first else options.SAMPLE.flag
    return (
        f"No finished attempt shows what the arm {name} costs. To get an estimate, run a few "
        f"tasks with {flag} {size} into the same {options.OUTPUT_DIR.flag}, and ask again: the "
        f"whole run keeps them, so they are not paid twice. Or give {other} DIR with an earlier "
        "run of this agent and model."
    )
