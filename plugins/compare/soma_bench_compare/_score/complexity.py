"""Which tasks are short, medium and long."""

from __future__ import annotations

import bisect
import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from statistics import fmean

from attrs import frozen

from soma_bench import Result, UsageError
from soma_bench.files import Problems, Record, read_json, read_records, read_text
from soma_bench_compare._arms import ArmResults

LEVELS = ("short", "medium", "long")
_ID, _COMPLEXITY = "instance_id", "complexity"


@frozen
class Labels:
    """One of `LEVELS` for each task that has one."""

    by_task: Mapping[str, str]
    is_guessed: bool = False


def level_of(value: object) -> str | None:
    """As the SOMA network reads a label: any other value is no label."""
    text = str(value).strip().lower()
    return text if text in LEVELS else None


def labels_of(baseline: ArmResults, arm: ArmResults, from_file: Mapping[str, str]) -> Labels:
    """The file's label of each task, else its row's. If no task has either, our own guess."""
    found = {}
    for result in (*baseline.results, *arm.results):
        level = (
            from_file.get(result.benchmark_id)
            or from_file.get(result.instance_id)
            or level_of((result.metadata.get("task") or {}).get(_COMPLEXITY))
        )
        if level:
            found[result.benchmark_id] = level
    return Labels(found) if found else _guessed(baseline)


def read_labels(path: Path) -> dict[str, str]:
    """The levels in a user's file by task id, or a `UsageError` with all its faults."""
    problems = Problems()
    found: dict[str, str] = {}
    for where, task, value in _entries(path, problems):
        if value in (None, ""):
            continue
        level = level_of(value)
        if level is None:
            problems.add(where, f"{task} is {value!r}; use one of: {', '.join(LEVELS)}")
        elif found.setdefault(task, level) != level:
            problems.add(where, f"{task} is both {found[task]} and {level}; keep one")
    problems.raise_if_any()
    if not found:
        raise UsageError("there is no label in it. Write lines such as ID,short.", where=path)
    return found


def _entries(path: Path, problems: Problems) -> Iterator[tuple[str, str, object]]:
    """Each place, task and label: from JSON rows, a JSON object, or a table of two columns."""
    text = read_text(path)
    if not text.lstrip().startswith(("{", "[")):
        yield from _table_entries(text, path, problems)
        return
    for row in _json_objects(path, problems):
        if _ID in row.data:
            yield row.where, str(row.data[_ID]), row.data.get(_COMPLEXITY)
        else:
            yield from ((row.where, task, value) for task, value in row.data.items())


def _json_objects(path: Path, problems: Problems) -> Iterable[Record]:
    with contextlib.suppress(UsageError):  # it may be JSON Lines; any fault is named below
        if isinstance(whole := read_json(path), dict):
            return [Record(str(path), whole)]
    return read_records(path, problems)


def _table_entries(text: str, path: Path, problems: Problems) -> Iterator[tuple[str, str, str]]:
    for number, line in enumerate(text.splitlines(), 1):
        cells = [cell.strip().strip("\"'") for cell in re.split(r"[,;\t]", line)]
        task, *rest = cells
        is_heading = _COMPLEXITY in map(str.lower, rest) or task.lower() == _ID
        if not any(cells) or task.startswith("#") or is_heading:
            continue
        if task and rest and not any(rest[1:]):
            yield f"{path}:{number}", task, rest[0]
        else:
            problems.add(f"{path}:{number}", "expected a task's id and its label, as in ID,short")


def _guessed(baseline: ArmResults) -> Labels:
    """Thirds of the tasks, by their mean steps. Tasks with equal steps stay together."""
    steps = _mean_steps(baseline)
    in_order = sorted(steps.values())
    if len(in_order) < len(LEVELS) or in_order[0] == in_order[-1]:
        return Labels({})

    def level(mean: float) -> str:
        middle = (bisect.bisect_left(in_order, mean) + bisect.bisect_right(in_order, mean)) / 2
        return LEVELS[int(len(LEVELS) * middle / len(in_order))]

    return Labels({task: level(mean) for task, mean in steps.items()}, is_guessed=True)


def _mean_steps(arm: ArmResults) -> dict[str, float]:
    return {
        task: fmean(_steps(result) for result in arm.by_task[task] if result.solved is not None)
        for task in arm.tallies
    }


def _steps(result: Result) -> int:
    """Its model calls stand for them where the agent reports none."""
    steps = result.metadata.get("agent_steps")
    return steps if isinstance(steps, int) else result.usage.calls
