"""`benchmark-run-infer`: the rows of a manifest, appended to the folder's results."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench import ExitCode, Registry, Result, Settings, UsageError, layout, options, terminal
from soma_bench.files import read_ids
from soma_bench_classic import _folder, _manifest, _options
from soma_bench_classic._launch import Launch
from soma_bench_classic._manifest import Entry
from soma_bench_classic._plans import Plans
from soma_bench_classic._printing import say
from soma_bench_classic._spellings import backend_name
from soma_bench_classic._tasks import tasks_of
from soma_bench_classic._translate import translated


def run_infer(registry: Registry, settings: Settings) -> int:
    """Print the plan, write it, or with `--execute` run it."""
    if settings[options.DRY_RUN] and settings[_options.EXECUTE]:
        raise UsageError("Give either --dry-run or --execute, not both.")
    for option in _options.VARIABLES_OF_SOLVE:
        (variable,) = option.env
        if settings.environment.get(variable, "").strip():
            say(f"{variable} has an effect only on benchmark-solve.")
    backend = backend_name(settings[_options.RUNTIME_BACKEND])
    settings = translated(registry, settings, backend)
    plans = Plans(
        manifest=settings[_options.DATASET],
        entries=_chosen_entries(settings),
        backend=backend,
        settings=settings,
    )
    folder = settings[options.OUTPUT_DIR] or _options.OUTPUT_ROOT.default.absolute()
    launch = Launch(registry=registry, plans=plans, folder=folder)
    run_plan = launch.run_plan()
    if settings[options.DRY_RUN]:
        terminal.print_json(run_plan)
        return ExitCode.OK

    paths = {"run_plan": str(folder / _folder.RUN_PLAN), "output_json": str(folder / layout.OUTPUT)}
    if not settings[_options.EXECUTE]:
        launch.write_plans(run_plan)
        terminal.print_json(
            {"status": "scaffolded", **paths, "next_step": "Add --execute to run the agent."}
        )
        return ExitCode.OK

    results = _append(launch, run_plan)
    code = launch.exit_code(results)
    failed = code != ExitCode.OK or any(each.status == "runtime-error" for each in results)
    terminal.print_json(
        {
            "status": "partial-failure" if failed else "completed",
            **paths,
            "result_count": len(results),
            "next_step": "Tally the results with `soma-bench benchmark-eval`.",
        }
    )
    return code


def _chosen_entries(settings: Settings) -> list[Entry]:
    """The rows of `--dataset` that `--select` and `--n-limit` leave."""
    entries = _manifest.read(settings[_options.DATASET])
    if listed := settings[options.SELECT]:
        entries = _selected(entries, listed)
    limit = settings[_options.N_LIMIT]
    return entries[:limit] if limit else entries


def _selected(entries: list[Entry], listed: Path) -> list[Entry]:
    """Unlike `run`, this only remarks on an id that it lacks: one list may serve many manifests."""
    wanted = read_ids(listed).keys()
    kept = [entry for entry in entries if wanted & {entry.instance_id, entry.benchmark_id}]
    if not kept:
        raise UsageError(f"{listed} names no row of the manifest. List one instance id a line.")
    found = {name for entry in kept for name in (entry.instance_id, entry.benchmark_id)}
    if unknown := wanted - found:
        say(f"{len(unknown)} id(s) of {listed} are not in the manifest, such as {min(unknown)!r}.")
    return kept


def _append(launch: Launch, run_plan: Mapping[str, Any]) -> list[Result]:
    plan = launch.checked(tasks_of(launch.plans.entries, launch.registry, launch.settings))
    earlier = _folder.earlier_run(launch.folder)
    # An output.jsonl that was emptied or removed asks for new results, not for the saved ones.
    if earlier is None or not (earlier.halted or earlier.output.stat().st_size):
        return launch.start_afresh(plan, run_plan)
    repetitions = _folder.next_repetitions(earlier, plan.tasks, launch.plans.backend)
    attempts = [
        evolve(attempt, repetition=repetitions[attempt.task.benchmark_id])
        for attempt in plan.attempts
    ]
    return launch.go_on(evolve(plan, attempts=attempts), run_plan)
