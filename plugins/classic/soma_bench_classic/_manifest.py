"""Benchmark manifests: JSON Lines with one task a row, as `benchmark-run-infer` reads them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from attrs import asdict, evolve, field, filters, frozen

import soma_bench_rows as rows
from soma_bench import UsageError
from soma_bench.fields import FieldReader, Form
from soma_bench.files import Problems, Record, json_lines, read_records

FROM_THE_START = "problem-statement"
"""The `stage_boundary` of a row whose agent begins with the issue."""
TASK_SOURCE = "task_source"
"""In `hidden_eval`: where the task is, for a row that does not spell it out."""


def _as_text(value: object) -> object:
    """An id or a short commit may have been written as a number."""
    return str(value).strip() if type(value) in (str, int, float) else value


def _as_list(value: object) -> object:
    """Any single value stands for a list of itself."""
    items = rows.as_list(value)
    return items if isinstance(items, list) else [items]


_Text = Annotated[str, Form(before=_as_text)]
_Texts = Annotated[list[_Text], Form(before=_as_list)]


@frozen(kw_only=True)
class Entry:
    """One row. The fields but `where` are the file's, in its order."""

    benchmark_id: _Text = ""
    trajectory_id: _Text = ""
    instance_id: _Text = ""
    repo: _Text = ""
    base_commit: _Text = ""
    environment_setup_commit: _Text = ""
    install_config: rows.JsonObject = field(factory=dict)
    requirements: _Texts = field(factory=list)
    environment: rows.JsonObject = field(factory=dict)
    fail_to_pass: _Texts = field(factory=list)
    pass_to_pass: _Texts = field(factory=list)
    user_prompt: _Text = ""
    stage_boundary: _Text = ""
    expected_next_stage: _Text = ""
    expected_next_action: _Text = ""
    resume_prompt: _Text = ""
    hidden_eval: rows.JsonObject = field(factory=dict)
    """The rest of the dataset's row, which the agent never sees."""
    metadata: rows.JsonObject = field(factory=dict)
    where: str = ""
    """`file:line`, for error messages."""

    @property
    def first_stage(self) -> str:
        """The name of the stage that the agent begins at."""
        return self.stage_boundary or "unknown-source"


def read(path: Path) -> list[Entry]:
    """A manifest's rows, or a `UsageError` with all their faults."""
    problems = Problems()
    entries: dict[str, Entry] = {}
    for record in read_records(path, problems):
        entry = _entry(record, problems)
        first = entries.setdefault(entry.benchmark_id, entry)
        if first is not entry and entry.instance_id:
            cause = f"duplicate {entry.benchmark_id!r}, first at {first.where}"
            problems.add(record.where, f"benchmark_id: {cause}; give each row its own")
    problems.raise_if_any()
    if not entries:
        raise UsageError("there are no tasks in it.", where=path)
    return list(entries.values())


def content(entries: Iterable[Entry]) -> bytes:
    """The file that holds these rows."""
    return json_lines(asdict(entry, filter=filters.exclude("where")) for entry in entries)


def is_manifest(path: Path) -> bool:
    """Whether the path is a file whose first row is a manifest's."""
    first = rows.first_row(path)
    return first is not None and "trajectory_id" in first.data and "repo" in first.data


def _entry(record: Record, problems: Problems) -> Entry:
    reader = FieldReader(record.data | {"where": record.where}, problems, record.where)
    entry = reader.read(Entry)
    required = {
        "trajectory_id": entry.trajectory_id,
        "instance_id": entry.instance_id,
        "repo": entry.repo,
    }
    for name, value in required.items():
        if not value:
            reader.fault(name, "missing; `soma-bench benchmark-make-manifest` makes a manifest")
    if entry.benchmark_id:
        return entry
    next_stage = entry.expected_next_stage or "unknown-resume"
    return evolve(entry, benchmark_id=f"{entry.instance_id}:{entry.first_stage}->{next_stage}")
