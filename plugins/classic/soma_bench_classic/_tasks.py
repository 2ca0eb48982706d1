"""From a manifest's rows to tasks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

import soma_bench_rows as rows
from soma_bench import Registry, Settings, Task, UsageError, load_tasks
from soma_bench.files import Problems, Record
from soma_bench_classic._manifest import FROM_THE_START, Entry, is_manifest


class Lookup:
    """Finds tasks in the sources that rows name, loading each source once."""

    def __init__(self, registry: Registry, settings: Settings) -> None:
        self._registry = registry
        self._settings = settings.replace(
            tasks=None, benchmark=None, instance_id=None, select=None, limit=None, sample=None
        )
        self._loaded: dict[tuple[object, object], dict[str, Task]] = {}

    def find(self, instance_id: str, *, tasks: object = None, benchmark: object = None) -> Task:
        if (tasks, benchmark) not in self._loaded:
            if is_manifest(Path(str(tasks or benchmark))):
                raise UsageError(f"{tasks or benchmark} is a manifest, not a source of tasks.")
            there = self._settings.replace(tasks=tasks, benchmark=benchmark)
            found = load_tasks(self._registry, there)
            self._loaded[tasks, benchmark] = {task.instance_id: task for task in found}
        if instance_id not in self._loaded[tasks, benchmark]:
            raise UsageError(f"{tasks or benchmark} has no instance {instance_id!r}.")
        return self._loaded[tasks, benchmark][instance_id]


def tasks_of(entries: Sequence[Entry], registry: Registry, settings: Settings) -> list[Task]:
    problems, lookup, tasks = Problems(), Lookup(registry, settings), []
    for entry in entries:
        if "task_source" in entry.hidden_eval:
            found = _pointed_at(entry, lookup, problems)
        else:
            found = _spelt_out(entry, settings, problems)
        blank = f"{entry.where}: user_prompt: empty; it is the text that the agent is given"
        refusal = None if _has_text(entry) else blank
        tasks += [
            evolve(t, benchmark_id=entry.benchmark_id, refusal=refusal or t.refusal) for t in found
        ]
    problems.raise_if_any()
    return tasks


def _has_text(entry: Entry) -> bool:
    elsewhere = ("problem_statement", "hints_text", "task_source")
    return any((entry.user_prompt, entry.resume_prompt, *map(entry.hidden_eval.get, elsewhere)))


def _pointed_at(entry: Entry, lookup: Lookup, problems: Problems) -> list[Task]:
    try:
        match entry.hidden_eval["task_source"]:
            case {"tasks": str(path)}:
                task = lookup.find(entry.instance_id, tasks=path)
            case {"benchmark": str(name)}:
                task = lookup.find(entry.instance_id, benchmark=name)
            case _:
                raise UsageError('expected {"tasks": PATH} or {"benchmark": NAME}')
    except UsageError as error:
        problems.add(entry.where, f"hidden_eval.task_source: {error}")
        return []
    return [evolve(task, prompt=_with_next_step(entry.user_prompt or task.prompt, entry))]


def _spelt_out(entry: Entry, settings: Settings, problems: Problems) -> list[Task]:
    if not settings.origin(rows.BENCHMARK_TYPE):
        kind = entry.metadata.get("benchmark_type") or rows.BENCHMARK_TYPE.default
        origin = f"{entry.where}: metadata.benchmark_type"
        settings = settings.replace(benchmark_type=rows.BENCHMARK_TYPE.parse(kind, origin))
    solving = settings[rows.BENCHMARK_TYPE] == rows.BENCHMARK_TYPE.default
    if not settings[rows.HINTS] and (hints := str(entry.hidden_eval.get("hints_text") or "")):
        bare = entry.user_prompt.strip().removesuffix(f"Hints:\n{hints.strip()}").strip()
        entry = evolve(entry, user_prompt=bare)
    record = Record(entry.where, {**entry.hidden_eval, **_facts(entry), **_text(entry, solving)})
    benchmark = entry.hidden_eval.get("benchmark") or entry.metadata.get("benchmark")
    return rows.tasks_from_rows(
        [record], settings, problems, benchmark=str(benchmark or "") or None
    )


def _facts(entry: Entry) -> dict[str, Any]:
    facts = {
        "instance_id": entry.instance_id,
        "repo": entry.repo,
        "base_commit": entry.base_commit,
        "environment_setup_commit": entry.environment_setup_commit,
        "install_config": entry.install_config,
        "requirements": entry.requirements,
    }
    tests = {"FAIL_TO_PASS": entry.fail_to_pass, "PASS_TO_PASS": entry.pass_to_pass}
    return {name: value for name, value in facts.items() if value} | (
        tests if any(tests.values()) else {}
    )


def _text(entry: Entry, solving: bool) -> Mapping[str, Any]:
    """`user_prompt` has the hints in it already. The explorer types start from the bare issue."""
    issue = str(entry.hidden_eval.get("problem_statement") or "")
    if entry.user_prompt and (solving or not issue):
        return {"problem_statement": _with_next_step(entry.user_prompt, entry), "hints_text": ""}
    return {"problem_statement": _with_next_step(issue, entry)}


def _with_next_step(prompt: str, entry: Entry) -> str:
    action = entry.expected_next_action if entry.stage_boundary != FROM_THE_START else ""
    return "\n\n".join(filter(None, [prompt, entry.resume_prompt, action]))
