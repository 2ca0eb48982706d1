"""The paid attempts of earlier runs, as far as they say what a plan's attempts will cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Set
from pathlib import Path

from attrs import define, evolve, field

from soma_bench import options
from soma_bench._model.results import Result
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import AttemptKey
from soma_bench._model.usage import Usage
from soma_bench._run.forecast import bills
from soma_bench._run.forecast.bills import Cost, PriceChange
from soma_bench._run.forecast.prediction import Paid
from soma_bench._run.plan import PlanDescription
from soma_bench._run.spending import Spending
from soma_bench._stored.arm_changes import arm_changes
from soma_bench._stored.guessed_costs import without_guessed_cost
from soma_bench._stored.record import ArmRecord
from soma_bench._stored.run import Run
from soma_bench.prices import Pricing


@define(kw_only=True)
class PaidArm:
    """A stored arm that has the agent and model of one of the plan's."""

    label: str
    """Its name, with its folder if it is another run's and not the same as the plan's arm."""
    name: str
    setup: ArmRecord
    finished: list[Paid] = field(factory=list)
    cut_short: list[Paid] = field(factory=list)
    cost: Cost = Cost()
    """Of the finished attempts."""
    unpriced: int = 0
    """Attempts with tokens that have no price."""
    unmetered: int = 0
    """Attempts of which no call has usage, with nothing to estimate them by."""
    folders: Counter[Path] = field(factory=Counter)
    """How many of the finished attempts each run gave."""
    has_calls: bool = False
    miner_failed: bool = False


class Evidence:
    """Collects `PaidArm`s, by their labels."""

    def __init__(self, plan: PlanDescription, only_to_grade: Set[AttemptKey]) -> None:
        self.arms: dict[str, PaidArm] = {}
        self._plan = plan
        self._only_to_grade = only_to_grade

    def add(self, run: Run) -> None:
        """Take in a run's rows, and what it has spent on attempts that have none yet."""
        rows: dict[str, list[Result]] = {}
        for result in run.results:
            rows.setdefault(result.arm, []).append(without_guessed_cost(run, result))
        spending = Spending(run.folder, None, read_only=True)
        for name, results in rows.items():
            unrecorded = ArmRecord(backend=results[0].runtime_backend, model=results[0].model)
            setup = run.setup.arms.get(name, unrecorded)
            alike = [each for each in self._plan.arms.values() if is_alike(each, setup)]
            if alike:
                planned = self._plan.arms.get(name)
                prices = _price_changes(setup, planned if planned in alike else alike[-1])
                arm = self._arm(run, name, setup)
                self._add_rows(arm, run, [bills.repriced(each, *prices) for each in results])
                if not any(change.applies for change in prices):
                    self._add_begun(arm, run, spending, {result.key for result in results})

    def _is_own(self, run: Run) -> bool:
        return run.folder == Path(self._plan.output_dir)

    def _arm(self, run: Run, name: str, setup: ArmRecord) -> PaidArm:
        planned = self._plan.arms.get(name)
        keeps_name = is_own = self._is_own(run)
        if planned:  # in the plan's own folder, the resume has checked that it is the same
            keeps_name = is_alike(setup, planned) and (is_own or not changes(setup, planned))
        label = name if keeps_name else f"{name} in {run.folder}"
        return self.arms.setdefault(label, PaidArm(label=label, name=name, setup=setup))

    def _add_rows(self, arm: PaidArm, run: Run, results: list[Result]) -> None:
        priced = [result for result in results if not bills.lacks_price(result)]
        arm.unpriced += len(results) - len(priced)
        whole = sum((result.total_usage for result in priced), Usage())
        for result in priced:
            cost = bills.cost_of(bills.billed_for(result), whole)
            if cost is None:
                arm.unmetered += 1
            elif result.ran_its_course:
                self._add_finished(arm, run, result.benchmark_id, cost)
                arm.has_calls |= bool(result.usage.calls or cost.value)
                arm.miner_failed |= bool(result.failure and result.failure.kind == "miner")
            else:
                arm.cut_short.append(self._paid(arm, run, result.benchmark_id, cost.value))

    def _add_begun(
        self, arm: PaidArm, run: Run, spending: Spending, stored: set[AttemptKey]
    ) -> None:
        for key, usage in spending.last_tries().items():
            task, name, _ = key
            if name != arm.name or key in stored:
                continue
            if usage.cost and self._is_own(run) and key in self._only_to_grade:
                self._add_finished(arm, run, task, Cost(usage.cost, usage.cost, usage.cost))
            else:
                arm.cut_short.append(self._paid(arm, run, task, usage.known_cost))

    def _add_finished(self, arm: PaidArm, run: Run, task: str, cost: Cost) -> None:
        arm.finished.append(self._paid(arm, run, task, cost.value))
        arm.cost += cost
        arm.folders[run.folder] += 1

    def _paid(self, arm: PaidArm, run: Run, task: str, cost: float) -> Paid:
        """Another task under the same id must not pass for the plan's."""
        stored, planned = run.setup.tasks.get(task), self._plan.tasks.get(task)
        is_another = stored and planned and stored != planned
        return Paid(f"{task} {stored}" if is_another else task, arm.label, cost)


def is_alike(one: ArmRecord, other: ArmRecord) -> bool:
    """Whether they have one agent and model. Otherwise their costs may be any way apart."""
    return (one.backend, one.model) == (other.backend, other.model)


def changes(stored: ArmRecord, planned: ArmRecord) -> list[str]:
    """How the two differ, but for prices that the plan gives, since those are applied."""
    prices = {options.PRICES.name, options.MINER_PRICES.name}
    given = {name: value for name, value in planned.settings.items() if name in prices and value}
    stored = evolve(stored, settings=stored.settings | given)
    return list(arm_changes(stored, planned, has_verdict=False))


def _price_changes(stored: ArmRecord, planned: ArmRecord) -> tuple[PriceChange, PriceChange]:
    """For the agent's model, and for the miner's."""
    old, new = (
        Settings(arm.settings).override({options.MODEL: arm.model}) for arm in (stored, planned)
    )
    listed = evolve(Pricing.of(old), base_url=stored.endpoint_url)
    return (
        PriceChange(listed, Pricing.of(new)),
        PriceChange(Pricing.of_miner(old), Pricing.of_miner(new)),
    )
