"""Benchmark manifests: JSON Lines with one task a row, as `benchmark-run-infer` reads them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from attrs import asdict, evolve, field, fields, frozen

import soma_bench_rows as rows
from soma_bench import Settings, Task, UsageError, options
from soma_bench.files import Problems, Record, dumps, loads, read_records

FROM_THE_START = "problem-statement"
_REQUIRED = ("trajectory_id", "instance_id", "repo")
_ROW_GRADERS = ("swebench", "run_tests", "explore")


@frozen(kw_only=True)
class Entry:
    """One row. The fields but `where` are the file's, in its order."""

    benchmark_id: str = ""
    trajectory_id: str = ""
    instance_id: str = ""
    repo: str = ""
    base_commit: str = ""
    environment_setup_commit: str = ""
    install_config: Mapping[str, Any] = field(factory=dict)
    requirements: list[str] = field(factory=list)
    environment: Mapping[str, Any] = field(factory=dict)
    fail_to_pass: list[str] = field(factory=list)
    pass_to_pass: list[str] = field(factory=list)
    user_prompt: str = ""
    stage_boundary: str = ""
    expected_next_stage: str = ""
    expected_next_action: str = ""
    resume_prompt: str = ""
    hidden_eval: Mapping[str, Any] = field(factory=dict)
    metadata: Mapping[str, Any] = field(factory=dict)
    where: str = ""

    @classmethod
    def of(cls, task: Task, settings: Settings) -> Entry:
        """The row for a task that was loaded with these settings."""
        path = settings[options.TASKS]
        benchmark = settings[options.BENCHMARK] or str(path)
        entry = cls(
            benchmark_id=task.benchmark_id,
            trajectory_id=f"direct-{task.instance_id}",
            instance_id=task.instance_id,
            repo=task.info.get("repo") or task.instance_id,
            base_commit=task.info.get("base_commit") or "",
            user_prompt=task.prompt,
            stage_boundary=FROM_THE_START,
            expected_next_stage="solution",
            expected_next_action="Do the task in the repository.",
            metadata={
                "source_type": "benchmark-problem-statement",
                "benchmark": benchmark,
                "instance_id": task.instance_id,
                "benchmark_type": settings[rows.BENCHMARK_TYPE],
            },
        )
        if task.grading.grader in _ROW_GRADERS and "instance_id" in task.grading.data:
            return entry._with_row({**task.grading.data, "benchmark": benchmark})
        # Files and Dockerfiles do not fit in a row, so it points at them.
        source = {"tasks": str(path)} if path else {"benchmark": benchmark}
        return evolve(entry, hidden_eval={"benchmark": benchmark, "task_source": source})

    def _with_row(self, row: dict[str, Any]) -> Entry:
        issue, hints = (str(row.get(k) or "").strip() for k in ("problem_statement", "hints_text"))
        for name in ("instance_id", "repo", "base_commit", "fail_to_pass", "pass_to_pass"):
            row.pop(name, None)
        return evolve(
            self,
            environment_setup_commit=str(row.pop("environment_setup_commit", None) or ""),
            install_config=row.pop("install_config") if _has_install_config(row) else {},
            fail_to_pass=row.pop("FAIL_TO_PASS", []),
            pass_to_pass=row.pop("PASS_TO_PASS", []),
            user_prompt="\n\n".join(filter(None, [issue, hints and f"Hints:\n{hints}"])),
            hidden_eval=row,
        )


def read(path: Path) -> list[Entry]:
    problems, entries = Problems(), dict[str, Entry]()
    for record in read_records(path, problems):
        entry = _entry(record, problems)
        if entry.instance_id and (first := entries.get(entry.benchmark_id)):
            cause = f"duplicate {entry.benchmark_id!r}, first at {first.where}"
            problems.add(record.where, f"benchmark_id: {cause}; give each row its own")
        entries.setdefault(entry.benchmark_id, entry)
    problems.raise_if_any()
    if not entries:
        raise UsageError(f"{path}: there are no tasks in it.")
    return list(entries.values())


def content(entries: Iterable[Entry]) -> bytes:
    rows = (asdict(entry, filter=lambda each, _: each.name != "where") for entry in entries)
    return b"".join(dumps(row) + b"\n" for row in rows)


def is_manifest(path: Path) -> bool:
    try:
        first = next(read_records(path, Problems()), None) if path.is_file() else None
    except UsageError:
        return False
    return first is not None and "trajectory_id" in first.data and "repo" in first.data


def _has_install_config(row: Mapping[str, Any]) -> bool:
    return isinstance(row.get("install_config"), dict)


def _entry(record: Record, problems: Problems) -> Entry:
    blank, values = Entry(), dict[str, Any]()
    for name in (each.name for each in fields(Entry) if each.name != "where"):
        value = record.data.get(name)
        try:
            if value not in (None, ""):
                values[name] = _like(getattr(blank, name), value)
            if name in _REQUIRED and not values.get(name):
                raise ValueError("missing; `soma-bench benchmark-make-manifest` makes a manifest")
        except ValueError as error:
            problems.add(record.where, f"{name}: {error}")
    entry = Entry(**values, where=record.where)
    stages = entry.stage_boundary or "unknown-source", entry.expected_next_stage or "unknown-resume"
    usual_id = f"{entry.instance_id}:{stages[0]}->{stages[1]}"
    return evolve(entry, benchmark_id=entry.benchmark_id or usual_id)


def _like(blank: object, value: Any) -> Any:
    """`value` as the kind of thing that `blank` is."""
    if isinstance(blank, dict):
        if not isinstance(value, dict):
            raise ValueError("expected an object")
        return value
    if isinstance(blank, list):
        return [_like("", each) for each in _items(value)]
    if isinstance(value, dict | list | bool | None):
        raise ValueError("expected text")
    return str(value).strip()


def _items(value: object) -> list[Any]:
    """A list, a list written out as JSON as SWE-bench has them, or one item alone."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            value = loads(value)
        except ValueError:
            raise ValueError("starts like a list, but is not valid JSON") from None
    return value if isinstance(value, list) else [value]
