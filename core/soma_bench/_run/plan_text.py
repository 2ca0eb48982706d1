"""A plan in words, for a dry run and for the start of a real one."""

from __future__ import annotations

from collections.abc import Iterator

from soma_bench import terminal
from soma_bench._registry import Registry
from soma_bench._run import kept_miners
from soma_bench._run.miner_versions import version_notices
from soma_bench._run.plan import Plan, PlanDescription
from soma_bench._run.presets import as_flags
from soma_bench._run.refusals import by_cause
from soma_bench._run.store import Store


def on_preset(plan: PlanDescription) -> Iterator[str]:
    """A line with what the preset set, if there is one."""
    if plan.preset:
        flags = as_flags(plan.preset) or "nothing that a flag does not replace"
        yield terminal.printable(f"The preset {plan.preset.name} sets: {flags}")


def left_aside(plan: PlanDescription) -> Iterator[str]:
    """A sentence for each cause of skipped tasks, and each field or variable without effect."""
    for variable in plan.replaced_variables:
        yield f"The preset overrides {variable}. To use that value, give it as a flag."
    for cause, names in by_cause(plan.skipped_tasks).items():
        yield terminal.printable(f"Skipped {', '.join(names)}: {cause}")
    for field, names in plan.unused_fields.items():
        tasks = terminal.some(names)
        yield terminal.printable(f"The field {field} has no effect. It is set by {tasks}.")


def notices(registry: Registry, plan: Plan, store: Store) -> Iterator[str]:
    """What the user may not expect of the plan's arms in this folder."""
    yield from store.warnings()
    yield from version_notices(plan.arms)
    yield from kept_miners.notices(plan.arms, registry, plan.settings)
