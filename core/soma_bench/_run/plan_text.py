"""A plan in words, for a dry run and for the start of a real one."""

from __future__ import annotations

from collections.abc import Iterator

from soma_bench import options, terminal
from soma_bench._model.settings import Settings
from soma_bench._run.plan import PlanDescription
from soma_bench._run.presets import as_flags
from soma_bench._run.refusals import by_cause

_TASKS_LISTED = 10


def show_plan(plan: PlanDescription, settings: Settings) -> None:
    """Print what a dry run would have started."""
    if settings[options.JSON]:
        terminal.print_json(plan.to_json())
    else:
        ending = "This was a dry run: nothing was started."
        print(_plan_table(plan), *on_preset(plan), *left_aside(plan), ending, sep="\n")


def on_preset(plan: PlanDescription) -> Iterator[str]:
    """A line with what the preset set, if there is one."""
    if plan.preset:
        flags = as_flags(plan.preset) or "nothing that a flag does not replace"
        yield terminal.printable(f"The preset {plan.preset.name} sets: {flags}")


def left_aside(plan: PlanDescription) -> Iterator[str]:
    """A sentence for each cause of skipped tasks, and each field or variable without effect."""
    for variable in plan.replaced_variables:
        yield f"The preset beats {variable}. To use that value, give it as a flag."
    for cause, names in by_cause(plan.skipped_tasks).items():
        yield terminal.printable(f"Skipped {', '.join(names)}: {cause}")
    for field, names in plan.unused_fields.items():
        tasks = terminal.some(names)
        yield terminal.printable(f"The field {field} has no effect. It is set by {tasks}.")


def _plan_table(plan: PlanDescription) -> str:
    rows = [["Tasks", f"{plan.task_count}: {terminal.some(list(plan.tasks), _TASKS_LISTED)}"]]
    for name, arm in plan.arms.items():
        agent = f"{arm.backend} {arm.agent.get('version') or ''}".strip()
        miner = f"miner {arm.miner.path}" if arm.miner else "no miner"
        if miners_model := arm.settings.get(options.MINER_MODEL.name):
            miner += f" with {miners_model}"
        model = f"{arm.model} at {arm.endpoint}" if arm.model else "no model"
        rows.append([f"Arm {name}", f"{agent}, {model}, {miner}, {arm.repetitions} per task"])
    rows += [
        ["Attempts", f"{plan.attempt_count}, {plan.concurrency} at once"],
        ["Sandbox", plan.sandbox],
        ["Network", "agents have one" if plan.agent_network else "none for agents"],
        ["Grading", ", ".join(plan.graders) or "none"],
        ["Output", plan.output_dir],
    ]
    return terminal.columns(rows)
