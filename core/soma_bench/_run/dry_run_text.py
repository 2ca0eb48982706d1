"""What `--dry-run` prints."""

from __future__ import annotations

from collections.abc import Iterator

from soma_bench import options, terminal
from soma_bench._errors import ExitCode
from soma_bench._model.settings import Settings
from soma_bench._registry import Registry
from soma_bench._run import plan_text
from soma_bench._run.dry_run import DryRun
from soma_bench._run.forecast.bills import Cost
from soma_bench._run.plan import PlanDescription

_TASKS_LISTED = 10


def show_dry_run(registry: Registry, answer: DryRun, settings: Settings) -> int:
    """Print the table or JSON, and end as the real run would if it could not go on."""
    if settings[options.JSON]:
        terminal.print_json(answer.to_json(registry, settings))
    else:
        print(terminal.columns([*_plan_rows(answer.plan), *_outlook_rows(answer)]))
        warnings = [f"Warning: {warning}" for warning in answer.warnings]
        about_plan = [*plan_text.on_preset(answer.plan), *plan_text.left_aside(answer.plan)]
        for line in (*about_plan, *answer.estimate.notes, *warnings):
            print(terminal.printable(line))
        answer.previews(registry, settings)
        print("This was a dry run: nothing was started.", flush=True)
    if answer.refusal:
        raise answer.refusal
    if answer.halted:
        terminal.say(f"The run would stop early: {answer.halted}")
        return ExitCode.INCOMPLETE
    return ExitCode.OK


def _outlook_rows(answer: DryRun) -> Iterator[list[str]]:
    counts, estimate = answer.counts, answer.estimate
    yield ["Done", f"{counts.done_count} of {answer.plan.attempt_count}"]
    if counts.spared_count:
        decided = terminal.some(answer.decided_arms)
        yield ["Spared", f"{counts.spared_count}, since a stop rule has decided {decided}"]
    kinds = {
        "to run": counts.new_count,
        "to run again": counts.rerun_count,
        "only to grade": counts.grade_only_count,
    }
    yield ["Left", ", ".join(f"{n} {kind}" for kind, n in kinds.items() if n) or "nothing"]
    if counts.remaining_count and len(set(counts.remaining_by_arm.values())) > 1:
        by_arm = counts.remaining_by_arm.items()
        yield ["Left by arm", ", ".join(f"{count} of {name}" for name, count in by_arm)]
    has_spent = answer.spent != Cost()
    if has_spent:
        yield ["Spent", str(answer.spent or "unknown")]
    yield ["Cost left", str(estimate.cost or "unknown")]
    if has_spent and answer.total and counts.remaining_count:
        yield ["Cost in all", str(answer.total)]
    if basis := estimate.basis:
        folders = " and ".join(basis.folders)
        yield [
            "Based on",
            f"{basis.attempt_count} attempt(s) at {basis.task_count} task(s) in {folders}",
        ]


def _plan_rows(plan: PlanDescription) -> list[list[str]]:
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
    return rows
