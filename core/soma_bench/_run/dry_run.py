"""What a run would do in its folder, found by the run's own code and with nothing written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from attrs import asdict, frozen

from soma_bench import layout, options
from soma_bench._errors import UsageError
from soma_bench._model.capabilities import PreviewsRuns, calls_model
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Attempt, AttemptKey
from soma_bench._model.usage import Usage
from soma_bench._registry import Registry
from soma_bench._run import plan_text
from soma_bench._run.folder_lock import check_writable, refusal_if_locked
from soma_bench._run.forecast import bills
from soma_bench._run.forecast.bills import Cost
from soma_bench._run.forecast.estimate import Estimate, check_other_run, estimate
from soma_bench._run.plan import Plan, PlanDescription
from soma_bench._run.stop_rules import budget_stop
from soma_bench._run.store import Store
from soma_bench._run.task_order import order_seed
from soma_bench._stored.guessed_costs import without_guessed_cost
from soma_bench._stored.run import Run, load_run


@frozen(kw_only=True)
class Counts:
    """What would become of the plan's attempts. The JSON has the same names."""

    done_count: int
    spared_count: int
    """Those that a stop rule's decision has made needless."""
    remaining_count: int
    """The sum of the next three."""
    new_count: int
    rerun_count: int
    """Those with a row that would be replaced, by running their agents again."""
    grade_only_count: int
    remaining_by_arm: dict[str, int]


@frozen(kw_only=True)
class DryRun:
    """The answer to `--dry-run`."""

    plan: PlanDescription
    stored: Run | None
    """What the folder holds, if anything."""
    counts: Counts
    decided_arms: list[str]
    estimate: Estimate
    spent: Cost | None
    """By the folder so far, on any attempt. None if it has no price."""
    warnings: list[str]
    refusal: UsageError | None
    """Why the run could not start just now, though the plan fits its folder."""
    halted: str | None
    """Why the run would stop before its end, if that is known already."""

    @property
    def total(self) -> Cost | None:
        """What the folder will have cost at its end."""
        return self.spent + self.estimate.cost if self.spent and self.estimate.cost else None

    def previews(self, registry: Registry, settings: Settings) -> dict[str, Any]:
        """Let each reporter add its part, which it prints unless the settings ask for JSON."""
        document: dict[str, Any] = {}
        for reporter in registry.reporters:
            if isinstance(reporter, PreviewsRuns):
                document |= reporter.preview(self.plan, self.stored, settings)
        return document

    def to_json(self, registry: Registry, settings: Settings) -> dict[str, Any]:
        """With the plan, and the reporters' parts."""

        def plain(record: Any) -> dict[str, Any] | None:
            return None if record is None else asdict(record)

        return {
            **self.plan.to_json(),
            **self.previews(registry, settings.override({options.JSON: True})),
            **asdict(self.counts),
            "estimated_cost": plain(self.estimate.cost),
            "spent_cost": plain(self.spent),
            "estimated_total_cost": plain(self.total),
            "estimate_basis": plain(self.estimate.basis),
            "estimate_notes": self.estimate.notes,
            "warnings": self.warnings,
            "refusal": str(self.refusal) if self.refusal else None,
            "halted": self.halted,
        }


def dry_run(registry: Registry, plan: Plan) -> dict[str, Any]:
    """What `--dry-run --json` prints.

    Raises what `execute` would, except for another run in the folder, which is under `refusal`.
    """
    return rehearse(registry, plan).to_json(registry, plan.settings)


def rehearse(registry: Registry, plan: Plan) -> DryRun:
    """The same as a record."""
    plan = plan.supported(registry)
    description = plan.describe(registry)
    check_writable(plan.folder)
    refusal = refusal_if_locked(plan.folder)
    try:
        store = Store(registry, plan, description, read_only=True)
    except UsageError as error:
        raise refusal or error from None  # the real run would not get so far
    stored = load_run(plan.folder) if (plan.folder / layout.OUTPUT).is_file() else None
    runs = [run for run in (stored, _other_run(plan, description)) if run]

    cut = _cut_short(plan, store)
    only_to_grade = {each.key for each in store.pending if _needs_only_grading(each, store)}
    to_start = [each for each in store.pending if each.key not in only_to_grade]
    to_run = to_start + cut
    to_pay = [each for each in to_run if calls_model(registry.backends[each.arm.backend])]
    is_shuffled = order_seed(registry, plan.settings) is not None
    # A run that is going will not pay again for what its attempts have done. A killed one would.
    running = _spent_by_attempt(store) if refusal else {}
    forecast = estimate(
        description,
        to_pay,
        runs,
        running=running,
        only_to_grade=only_to_grade,
        is_shuffled=is_shuffled,
    )
    if store.decider.is_on and to_run:
        forecast.notes.append("This is for running to the end. A stop rule may end it sooner.")
    spent = _spent(store, stored)
    halted = _halted(plan, store, not_started=len(to_start))
    warnings = list(plan_text.notices(registry, plan, store))
    if to_pay and not halted:
        warnings += _on_budget(plan, spent, forecast.cost)
    return DryRun(
        plan=description,
        stored=stored,
        counts=_counts(plan, store, to_start, cut),
        decided_arms=list(store.decider.decisions),
        estimate=forecast,
        spent=spent,
        warnings=warnings,
        refusal=refusal,
        halted=halted,
    )


def _needs_only_grading(attempt: Attempt, store: Store) -> bool:
    return store.is_paid_for(attempt) and attempt.key not in store.survey.starting_over


def _cut_short(plan: Plan, store: Store) -> list[Attempt]:
    """While the budget is spent these keep their rows, but they are still to be paid for."""
    keys = store.survey.cut_by_budget
    return [each for each in plan.attempts if each.key in keys and store.is_needed(each.key)]


def _counts(plan: Plan, store: Store, to_start: list[Attempt], cut: list[Attempt]) -> Counts:
    survey = store.survey
    done = sum(each.key in survey.done for each in plan.attempts) - len(survey.cut_by_budget)
    left = Counter(each.arm.name for each in (*store.pending, *cut))
    replacing = sum(each.key in survey.replaced for each in to_start)
    return Counts(
        done_count=done,
        spared_count=len(plan.attempts) - done - left.total(),
        remaining_count=left.total(),
        new_count=len(to_start) - replacing,
        rerun_count=replacing + len(cut),
        grade_only_count=len(store.pending) - len(to_start),
        remaining_by_arm={arm.name: left[arm.name] for arm in plan.arms},
    )


def _other_run(plan: Plan, description: PlanDescription) -> Run | None:
    path = plan.settings[options.ESTIMATE_FROM]
    if path is None:
        return None
    other = load_run(path)
    if other.folder.resolve() == plan.folder.resolve():
        return None
    check_other_run(description, other)
    return other


def _spent_by_attempt(store: Store) -> dict[AttemptKey, float]:
    total = store.spending.total()
    costs = {key: bills.cost_of(usage, total) for key, usage in store.spending.last_tries().items()}
    return {key: cost.value for key, cost in costs.items() if cost}


def _spent(store: Store, stored: Run | None) -> Cost | None:
    results = [without_guessed_cost(stored, each) for each in stored.results] if stored else []
    # The meter also knows of attempts without a row, and rows of costs that an agent reports.
    in_rows = sum((each.total_usage + each.earlier_usage for each in results), Usage())
    total = max(store.spending.total(), in_rows, key=lambda usage: usage.known_cost)
    if any(map(bills.lacks_price, results)) or (bills.is_unpriced(total) and not total.known_cost):
        return None
    return bills.cost_of(total, total)


def _halted(plan: Plan, store: Store, not_started: int) -> str | None:
    reasons: list[str | None] = [halt.reason for halt in store.early_halts if store.pending]
    if store.spending.exhausted:
        reasons.append(budget_stop(plan.settings, store.cut_by_budget, not_started))
    return "\n".join(filter(None, reasons)) or None


def _on_budget(plan: Plan, spent: Cost | None, left: Cost | None) -> Iterator[str]:
    limit = plan.settings[options.MAX_COST]
    if limit is None or left is None:
        return
    total = (spent or Cost()) + left
    if total.high > limit:
        chance = "will probably" if total.value > limit else "may"
        yield (
            f"{options.MAX_COST.flag} {limit:g} {chance} run out before the end: the folder is "
            f"estimated to cost {total} in all."
        )
