"""Choosing among the registered row formats, for each row and for `--benchmark-type`."""

from collections.abc import Iterable, Sequence
from typing import Protocol, runtime_checkable

from attrs import evolve

from soma_bench import Registry, RowFormat, Settings, Task, UsageError
from soma_bench.files import Problems, Record
from soma_bench_rows._images import check_repo_path
from soma_bench_rows._options import BENCHMARK_TYPE
from soma_bench_rows._reading import UniqueIds


@runtime_checkable
class HasBenchmarkTypes(Protocol):
    """A row format that reads `--benchmark-type`. Any other is used only with the default."""

    @property
    def benchmark_types(self) -> Sequence[str]:
        """The values that it makes tasks for. They may be new ones."""


def tasks_from_rows(
    rows: Iterable[Record],
    registry: Registry,
    settings: Settings,
    problems: Problems,
    *,
    benchmark: str | None = None,
) -> list[Task]:
    """Each row's task, as the surest format makes it. A faulty row is added to `problems`.

    `benchmark` is the name that the rows go by, if they have one.
    """
    check_flags(registry, settings)
    ids = UniqueIds()
    tasks = []
    for row in rows:
        with problems.collecting():
            task = task_from_row(row, registry, settings, benchmark)
            ids.add(task.benchmark_id, row)
            tasks.append(task)
    return tasks


def task_from_row(
    row: Record, registry: Registry, settings: Settings, benchmark: str | None
) -> Task:
    """One row's task, or a `UsageError`. Call `check_flags` once before the first."""
    row_format = format_of(row, registry, settings)
    _check_offers_type(row_format, row, settings)
    task = row_format.task(row, settings, benchmark)
    if complexity := row.data.get("complexity"):  # a scorecard groups tasks by it
        return evolve(task, info={"complexity": str(complexity), **task.info})
    return task


def format_of(row: Record, registry: Registry, settings: Settings) -> RowFormat:
    """The format that is surest of the row. Of two, one that has the benchmark type wins."""

    def fit(row_format: RowFormat) -> tuple[int, bool]:
        has_type = settings[BENCHMARK_TYPE] in _benchmark_types_of(row_format)
        return row_format.confidence(row, settings), has_type

    surest = max(registry.row_formats, key=fit, default=None)
    if surest is None or surest.confidence(row, settings) <= 0:
        cause = "no installed row format recognises this row; see `soma-bench plugins`"
        raise UsageError(cause, where=row.where)
    return surest


def _benchmark_types_of(row_format: RowFormat) -> Sequence[str]:
    """The values of `--benchmark-type` that a format makes tasks for."""
    if isinstance(row_format, HasBenchmarkTypes):
        return row_format.benchmark_types
    return (BENCHMARK_TYPE.default,)


def check_flags(registry: Registry, settings: Settings) -> None:
    """Refuse a bad value of a shared flag once, and not once for each row."""
    check_benchmark_type(registry, settings[BENCHMARK_TYPE], BENCHMARK_TYPE.flag)
    check_repo_path(settings)


def check_benchmark_type(registry: Registry, name: str, origin: str) -> None:
    """Refuse a type that no format has. `origin` is the flag or the field that gave it."""
    known = {BENCHMARK_TYPE.default}
    for row_format in registry.row_formats:
        known.update(_benchmark_types_of(row_format))
    if name not in known:
        raise UsageError(f"{origin} is {name!r}; use one of: {', '.join(sorted(known))}.")


def _check_offers_type(row_format: RowFormat, row: Record, settings: Settings) -> None:
    """A format that passed over the type would make another task than the user asked for."""
    wanted = settings[BENCHMARK_TYPE]
    offered = _benchmark_types_of(row_format)
    if wanted not in offered:
        raise UsageError(
            f"a row of the format {row_format.name} has no {BENCHMARK_TYPE.flag} {wanted}; "
            f"use one of: {', '.join(offered)}",
            where=row.where,
        )
