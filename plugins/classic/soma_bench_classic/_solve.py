"""`benchmark-solve`: one instance, in a folder that starts empty."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import soma_bench_rows as rows
from soma_bench import (
    ExitCode,
    Registry,
    Result,
    RunRecord,
    Settings,
    Task,
    UsageError,
    layout,
    load_tasks,
    options,
    terminal,
)
from soma_bench.files import slug
from soma_bench_classic import _deadline, _folder, _options
from soma_bench_classic._launch import Launch
from soma_bench_classic._make_manifest import entry_of
from soma_bench_classic._plans import Plans
from soma_bench_classic._spellings import agent_name, backend_name
from soma_bench_classic._translate import translated

# The answer repeats these from the run plan.
_FROM_THE_RUN_PLAN = (
    "dataset_config",
    "split",
    "runtime_backend",
    "execution_mode",
    "concurrency",
    "source",
)


def solve(registry: Registry, settings: Settings) -> int:
    """Write the instance's manifest and plans, run it if `--execute` is given, and say where."""
    backend = backend_name(settings[_options.AGENT_NAME])
    settings = _deadline.with_deadline(translated(registry, settings, backend))
    settings = settings.override({_options.EXECUTE: settings[_options.EXECUTE_VARIABLE]})
    benchmark = settings[options.BENCHMARK]
    if not benchmark or not settings[options.INSTANCE_ID]:
        raise UsageError("Give --benchmark and --instance-id.")

    for_loading = _with_location(benchmark, settings)
    tasks = load_tasks(registry, for_loading)
    entries = [entry_of(task, registry, for_loading) for task in tasks]
    chosen = {"benchmark": benchmark, "instance_id": tasks[0].instance_id}
    folder = _output_folder(benchmark, tasks[0], settings)
    launch = Launch(
        registry=registry,
        plans=Plans(
            manifest=folder / _folder.MANIFEST, entries=entries, backend=backend, settings=settings
        ),
        folder=folder,
        source={"type": entries[0].metadata["source_type"], **chosen},
    )

    run_plan = launch.run_plan()
    code = ExitCode.OK
    if settings[_options.EXECUTE]:
        code = launch.exit_code(_execute(launch, tasks, run_plan))
    else:
        _folder.set_aside(folder)
        launch.write_plans(run_plan)
    terminal.print_json({"agent_name": agent_name(backend), **chosen, **_answer(launch, run_plan)})
    return code


def _with_location(benchmark: str, settings: Settings) -> Settings:
    """`--benchmark` may also be a path to any kind of tasks."""
    if Path(benchmark).exists() and not rows.find_cached(benchmark, settings):
        return settings.override({options.TASKS: benchmark, options.BENCHMARK: None})
    return settings


def _output_folder(benchmark: str, task: Task, settings: Settings) -> Path:
    name = Path(benchmark).name if Path(benchmark).is_absolute() else benchmark
    usual = settings[_options.OUTPUT_ROOT] / slug(name) / slug(task.instance_id)
    return (settings[options.OUTPUT_DIR] or usual).absolute()


def _execute(launch: Launch, tasks: list[Task], run_plan: Mapping[str, Any]) -> list[Result]:
    plan = launch.checked(tasks)
    earlier = _folder.earlier_run(launch.folder)
    if earlier and earlier.halted and _has_the_same_attempts(earlier.setup, launch.plans):
        return launch.go_on(plan, run_plan)  # what an interrupted run finished is not paid twice
    return launch.start_afresh(plan, run_plan)


def _has_the_same_attempts(record: RunRecord, plans: Plans) -> bool:
    repetitions = {name: arm.repetitions for name, arm in record.arms.items()}
    tasks = {entry.benchmark_id for entry in plans.entries}
    return repetitions == {plans.backend: 1} and record.tasks.keys() == tasks


def _answer(launch: Launch, run_plan: Mapping[str, Any]) -> dict[str, Any]:
    folder = launch.folder
    summary = str(folder / layout.SUMMARY) if launch.settings[_options.EXECUTE] else None
    return {
        "model": run_plan["llm"]["model"],
        **{name: run_plan[name] for name in _FROM_THE_RUN_PLAN},
        "manifest_row_count": len(launch.plans.entries),
        "planned_image_count": launch.plans.image_plan()["instance_count"],
        "run_plan_count": len(run_plan["run_plan"]),
        "outputs": {
            "manifest": str(launch.plans.manifest),
            "image_plan": str(folder / _folder.IMAGE_PLAN),
            "run_plan": str(folder / _folder.RUN_PLAN),
            "output_json": str(folder / layout.OUTPUT),
            "evaluation_summary": summary,
        },
    }
