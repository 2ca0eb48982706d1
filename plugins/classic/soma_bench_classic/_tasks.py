"""From a manifest's rows to tasks."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

import soma_bench_rows as rows
from soma_bench import Registry, Settings, Task, UsageError, load_tasks, options
from soma_bench.files import Problems, Record, user_path
from soma_bench_classic._manifest import FROM_THE_START, TASK_SOURCE, Entry, is_manifest


class Lookup:
    """Finds tasks in the sources that rows name, loading each source once."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._loaded: dict[tuple[Path | str, str], dict[str, Task]] = {}

    def find(self, instance_id: str, location: Path | str, settings: Settings) -> Task:
        """The task at a path or in a named benchmark, for the benchmark type in the settings."""
        key = (location, settings[rows.BENCHMARK_TYPE])
        if key not in self._loaded:
            self._loaded[key] = {task.instance_id: task for task in self._load(location, settings)}
        if instance_id not in self._loaded[key]:
            raise UsageError(f"{location} has no instance {instance_id!r}.")
        return self._loaded[key][instance_id]

    def _load(self, location: Path | str, settings: Settings) -> list[Task]:
        if is_manifest(user_path(location)):  # it might point at itself
            raise UsageError(f"{location} is a manifest, not a source of tasks.")
        # The user's flags choose among the manifest's rows, and not among this source's tasks.
        unchosen = settings.override(dict.fromkeys(options.FOR_TASKS))
        option = options.TASKS if isinstance(location, Path) else options.BENCHMARK
        return load_tasks(self._registry, unchosen.override({option: location}))


def tasks_of(entries: Sequence[Entry], registry: Registry, settings: Settings) -> list[Task]:
    """Each row's task, under the row's `benchmark_id`, or a `UsageError` with every fault."""
    rows.check_flags(registry, settings)
    problems = Problems()
    lookup = Lookup(registry)
    tasks = []
    for entry in entries:
        with problems.collecting():
            typed = _with_benchmark_type(entry, registry, settings)
            if TASK_SOURCE in entry.hidden_eval:
                task = _pointed_at(entry, lookup, typed)
            else:
                task = _spelt_out(entry, registry, typed)
            tasks.append(evolve(task, benchmark_id=entry.benchmark_id))
    problems.raise_if_any()
    return tasks


def _with_benchmark_type(entry: Entry, registry: Registry, settings: Settings) -> Settings:
    """The type that the row was made for holds, unless the user gives another."""
    kind = entry.metadata.get("benchmark_type")
    if not kind or settings.origin(rows.BENCHMARK_TYPE):
        return settings
    rows.check_benchmark_type(registry, str(kind), f"{entry.where}: metadata.benchmark_type")
    return settings.override({rows.BENCHMARK_TYPE: kind})


def _pointed_at(entry: Entry, lookup: Lookup, settings: Settings) -> Task:
    try:
        task = lookup.find(entry.instance_id, _location(entry), settings)
    except UsageError as error:
        raise UsageError(f"hidden_eval.{TASK_SOURCE}: {error}", where=entry.where) from None
    return evolve(task, prompt=_with_next_step(entry.user_prompt or task.prompt, entry))


def _location(entry: Entry) -> Path | str:
    match entry.hidden_eval[TASK_SOURCE]:
        case {"tasks": str(path)}:
            return Path(path)
        case {"benchmark": str(name)}:
            return name
    raise UsageError('expected {"tasks": PATH} or {"benchmark": NAME}')


def _spelt_out(entry: Entry, registry: Registry, settings: Settings) -> Task:
    """Put the dataset's row together again, and let its format make the task."""
    row = Record(entry.where, entry.hidden_eval | _facts(entry) | _text(entry, settings))
    benchmark = entry.hidden_eval.get("benchmark") or entry.metadata.get("benchmark")
    task = rows.task_from_row(row, registry, settings, str(benchmark) if benchmark else None)
    # The next action alone is no task. Other formats take their text from fields of their own.
    holds_an_issue = isinstance(rows.format_of(row, registry, settings), rows.IssueFormat)
    if holds_an_issue and not _has_text(entry):
        refusal = f"{entry.where}: user_prompt: empty; it is the text that the agent is given"
        return evolve(task, refusal=refusal)
    return task


def _has_text(entry: Entry) -> bool:
    hidden = entry.hidden_eval
    own = entry.user_prompt or entry.resume_prompt
    return bool(own or hidden.get("problem_statement") or hidden.get("hints_text"))


def _facts(entry: Entry) -> dict[str, Any]:
    """The entry's own fields, by the dataset's names. It cannot tell empty from absent."""
    facts: dict[str, Any] = {
        "instance_id": entry.instance_id,
        "repo": entry.repo,
        "base_commit": entry.base_commit,
        "environment_setup_commit": entry.environment_setup_commit,
        "install_config": entry.install_config,
        "requirements": entry.requirements,
    }
    facts = {name: value for name, value in facts.items() if value}
    if entry.fail_to_pass or entry.pass_to_pass:
        facts |= {"FAIL_TO_PASS": entry.fail_to_pass, "PASS_TO_PASS": entry.pass_to_pass}
    return facts


def _text(entry: Entry, settings: Settings) -> dict[str, str]:
    """`user_prompt` has the hints in it already. The other types start from the bare issue."""
    prompt = entry.user_prompt
    hints = str(entry.hidden_eval.get("hints_text") or "")
    if hints and not settings[rows.HINTS]:
        prompt = prompt.removesuffix(f"Hints:\n{hints.strip()}").strip()
    issue = str(entry.hidden_eval.get("problem_statement") or "")
    if prompt and (settings[rows.BENCHMARK_TYPE] == rows.SOLVE or not issue):
        return {"problem_statement": _with_next_step(prompt, entry), "hints_text": ""}
    return {"problem_statement": _with_next_step(issue, entry)}


def _with_next_step(prompt: str, entry: Entry) -> str:
    paragraphs = [prompt, entry.resume_prompt]
    if entry.stage_boundary != FROM_THE_START:
        paragraphs.append(entry.expected_next_action)
    return "\n\n".join(filter(None, paragraphs))
