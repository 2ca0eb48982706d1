"""Refusing another try at a decision. Whoever may try until one suits can get any verdict."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from soma_bench import options
from soma_bench._errors import FolderConflict, UsageError
from soma_bench._model.option import flag_of
from soma_bench._model.tasks import AttemptKey
from soma_bench._run.plan import Plan
from soma_bench._stored.record import StopRuleRecord
from soma_bench._stored.spared import counted_tasks


def changed_terms(old: StopRuleRecord, new: StopRuleRecord) -> list[str]:
    """How the seed and the rule's options differ, in words."""
    before = {options.SEED.name: old.seed, **old.settings}
    return [
        f"{flag_of(name)} was {before[name]} and is now {value}"
        for name, value in {options.SEED.name: new.seed, **new.settings}.items()
        if before.get(name, value) != value
    ]


def refuse_changed_terms(plan: Plan, rule: str, changes: Sequence[str]) -> None:
    """For a folder that has results under the rule."""
    if changes:
        raise FolderConflict(
            f"{plan.folder} has results under the stop rule {rule}, whose decisions hold only if "
            f"its terms stay the same: {'; '.join(changes)}.",
            remedy="Go back to those settings, finish the run without the rule, or choose "
            "another --output-dir.",
        )


def refuse_redo(
    plan: Plan, rule: str, record: StopRuleRecord, pending: Iterable[AttemptKey]
) -> None:
    """Of a task by its name. `--redo unknown-usage` does not choose by the outcome."""
    asked = set(plan.settings[options.REDO])
    tasks = {
        task.benchmark_id for task in plan.tasks if asked & {task.benchmark_id, task.instance_id}
    }
    redone = [(task, arm, repetition) for task, arm, repetition in pending if task in tasks]
    for decision in record.decisions.values():
        if counted := counted_tasks(record, decision, redone):
            raise UsageError(
                f"--redo {counted[0]} would replace a result that the decision on {decision.arm} "
                f"rests on. To redo it, finish the run without the stop rule {rule}."
            )
