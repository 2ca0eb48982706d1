"""`benchmark-solve`: one instance, or a batch of them, in a folder that starts empty."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

import soma_bench_rows as rows
from soma_bench import ExitCode, Registry, Result, Settings, Task, UsageError, load_tasks, options
from soma_bench.files import Problems, read_json
from soma_bench_classic import _folder, _options
from soma_bench_classic._launch import Launch
from soma_bench_classic._manifest import Entry
from soma_bench_classic._scaffold import Scaffold, show
from soma_bench_classic._tasks import Lookup
from soma_bench_classic._translate import translated
from soma_bench_classic._variables import say
from soma_bench_rows import cache


@frozen
class Chosen:
    tasks: list[Task]
    entries: list[Entry]
    name: str
    """Of the output folder, unless the user names one."""
    run_ids: Mapping[str, str] = field(factory=dict)


def solve(registry: Registry, settings: Settings) -> int:
    backend = settings[_options.AGENT_NAME]
    settings = translated(registry, settings, backend)
    settings = settings.replace(**{each.name: settings[each] for each in _options.SOLVE_DEFAULTS})
    chosen = _batch(registry, settings) if settings[_options.BATCH] else _one(registry, settings)
    first = chosen.entries[0]
    benchmark = settings[options.BENCHMARK] or first.metadata["benchmark"]
    label = Path(benchmark).name if Path(benchmark).is_absolute() else benchmark
    usual = settings[_options.OUTPUT_ROOT] / _slug(label) / _slug(chosen.name)
    folder = (settings[options.OUTPUT_DIR] or usual).absolute()
    manifest = folder / "benchmark-manifest.jsonl"
    source = {"benchmark": benchmark, "instance_id": first.instance_id}
    launch = Launch(
        registry=registry,
        scaffold=Scaffold(
            manifest=manifest, entries=chosen.entries, backend=backend, settings=settings
        ),
        folder=folder,
        run_ids=chosen.run_ids,
        source={
            "dataset_config": settings[rows.DATASET_CONFIG] or "default",
            "source": {"type": first.metadata["source_type"], **source},
        },
    )
    run_plan, code = launch.run_plan(), int(ExitCode.OK)
    if settings[_options.EXECUTE]:
        code = launch.exit_code(_execute(launch, chosen.tasks, run_plan))
    else:
        _folder.set_aside(folder)
        launch.write_plans(run_plan)
    show({"agent_name": backend, **source, **_outcome(launch, run_plan)})
    return code


def _execute(launch: Launch, tasks: list[Task], run_plan: Mapping[str, Any]) -> list[Result]:
    plan, earlier = launch.checked(tasks), _folder.earlier_run(launch.folder)
    if earlier and earlier.halted and _is_the_same(earlier.record, launch):
        return launch.go_on(plan, run_plan)  # what an interrupted run finished is not paid twice
    return launch.start_afresh(plan, run_plan)


def _is_the_same(record: Mapping[str, Any], launch: Launch) -> bool:
    arms = {name: arm["repetitions"] for name, arm in record["arms"].items()}
    tasks = {entry.benchmark_id for entry in launch.scaffold.entries}
    return arms == {launch.scaffold.backend: 1} and record["tasks"].keys() == tasks


def _outcome(launch: Launch, run_plan: Mapping[str, Any]) -> dict[str, Any]:
    shared = "dataset_config split runtime_backend execution_mode concurrency source"
    summary = launch.folder / "evaluation-summary.json"
    return {
        "model": run_plan["llm"]["model"],
        **{name: run_plan[name] for name in shared.split()},
        "manifest_row_count": len(launch.scaffold.entries),
        "planned_image_count": launch.scaffold.image_plan()["instance_count"],
        "run_plan_count": len(run_plan["run_plan"]),
        "outputs": {
            "manifest": str(launch.scaffold.manifest),
            "image_plan": str(launch.folder / "image-plan.json"),
            "run_plan": str(launch.folder / "run-plan.json"),
            "output_json": str(launch.folder / _folder.OUTPUT),
            "evaluation_summary": str(summary) if launch.settings[_options.EXECUTE] else None,
        },
    }


def _one(registry: Registry, settings: Settings) -> Chosen:
    benchmark = settings[options.BENCHMARK]
    if not benchmark or not settings[options.INSTANCE_ID]:
        raise UsageError("Give --benchmark and --instance-id, or --batch-input-json.")
    there = settings.replace(**_location(benchmark, settings))
    tasks = load_tasks(registry, there)
    return Chosen(tasks, [Entry.of(task, there) for task in tasks], tasks[0].instance_id)


def _batch(registry: Registry, settings: Settings) -> Chosen:
    path = settings[_options.BATCH]
    if path is None or settings[options.INSTANCE_ID]:
        raise UsageError("Give either --instance-id or --batch-input-json, not both.")
    batch = read_json(path)
    if not (isinstance(batch, dict) and isinstance(batch.get("tasks"), list) and batch["tasks"]):
        raise UsageError(f'{path}: expected {{"tasks": [{{"benchmark", "instance_id"}}, ...]}}.')
    problems, lookup = Problems(), Lookup(registry, settings)
    tasks, entries, run_ids = dict[str, Task](), [], {}
    for index, item in enumerate(batch["tasks"]):
        try:
            task, entry = _batch_item(item, tasks, lookup, settings)
        except UsageError as error:
            problems.add(f"{path}: tasks[{index}]", str(error))
            continue
        tasks[task.benchmark_id] = task
        entries.append(entry)
        if item.get("run_id") is not None:
            run_ids[task.benchmark_id] = str(item["run_id"])
    problems.raise_if_any()
    if run_ids:
        say("Each task's run_id is recorded in its row; it is not sent to the model's endpoint.")
    return Chosen(list(tasks.values()), entries, str(batch.get("batch_id") or path.stem), run_ids)


def _batch_item(
    item: object, taken: Mapping[str, Task], lookup: Lookup, settings: Settings
) -> tuple[Task, Entry]:
    if not isinstance(item, dict) or not item.get("instance_id"):
        raise UsageError("expected an object with an instance_id")
    if not (benchmark := item.get("benchmark") or settings[options.BENCHMARK]):
        raise UsageError("benchmark is missing")
    location = _location(str(benchmark), settings)
    task = lookup.find(str(item["instance_id"]), **location)
    usual = task.instance_id
    usual += f"-{item.get('run_id', len(taken) + 1)}" if usual in taken else ""
    task = evolve(task, benchmark_id=str(item.get("benchmark_id") or usual))
    if task.benchmark_id in taken:
        raise UsageError(f"duplicate benchmark_id {task.benchmark_id!r}")
    return task, Entry.of(task, settings.replace(**location))


def _location(benchmark: str, settings: Settings) -> dict[str, str | None]:
    """`--benchmark` may also be a path to any kind of tasks."""
    is_path = Path(benchmark).exists() and not cache.find(benchmark, settings)
    return {"tasks": benchmark if is_path else None, "benchmark": None if is_path else benchmark}


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-._")[:200] or "default"
