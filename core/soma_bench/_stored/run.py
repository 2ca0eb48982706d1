"""A run's folder, opened for reading."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from attrs import field, frozen

from soma_bench import layout
from soma_bench._errors import ExitCode, UsageError
from soma_bench._model.results import Result
from soma_bench._model.stopping import Decision
from soma_bench._stored.record import RunRecord, read_record
from soma_bench._stored.summary import summarise
from soma_bench.files import Problems, read_records, user_path


@frozen
class Run:
    """A run's results, as `load_run` opens them or `run` returns them."""

    output: Path
    """The path of `output.jsonl`."""
    setup: RunRecord = field(default=RunRecord(), repr=False)
    """`run.json`: the arms with their settings, and the hashes. It has no arm if there is none."""

    @property
    def folder(self) -> Path:
        """The run's folder."""
        return self.output.parent

    @property
    def record(self) -> Mapping[str, Any]:
        """`setup` as plain JSON. It is empty if the folder has no `run.json`."""
        return {} if self.setup == RunRecord() else self.setup.to_json()

    @property
    def halted(self) -> str | None:
        """Why the run last stopped before its end, if it did."""
        return self.setup.halted

    @property
    def decisions(self) -> Mapping[str, Decision]:
        """The arms that a stop rule has decided, by name. `setup.stop_rules` has the order."""
        return self.setup.decisions

    @property
    def is_going(self) -> bool:
        """Whether it had begun and not ended when it was opened. A killed run looks the same."""
        return self.setup.halted is not None and self.setup.total_spent is None

    @functools.cached_property
    def results(self) -> list[Result]:
        """Every row, in the order of the file."""
        return list(self.iter_results())

    def iter_results(self) -> Iterator[Result]:
        """The rows one at a time, for a run too large to hold."""
        problems = Problems()
        for record in read_records(self.output, problems, growing=True):
            try:
                result = Result.from_row(record.data, str(self.folder))
            except KeyError as error:
                problems.add(record.where, f"not a result row: it has no {error}")
            except (ValueError, TypeError, AttributeError) as error:
                problems.add(record.where, f"not a readable result row: {error}")
            else:
                yield result
        problems.raise_if_any()

    def attempt_folder(self, result: Result) -> Path:
        """Where an attempt's files are. `layout.AttemptFolder` names them."""
        if result.attempt_dir:
            return self.folder / result.attempt_dir
        return self.folder / layout.ATTEMPTS / result.benchmark_id / result.runtime_backend

    def summary(self) -> dict[str, Any]:
        """The content of `evaluation-summary.json`."""
        return summarise(self.iter_results(), self.setup)

    @property
    def exit_code(self) -> ExitCode:
        """What `soma-bench run` exits with for these results, if it names all of their arms."""
        return exit_code(self.halted, [self.summary()])


def exit_code(halted: str | None, totals: Iterable[Mapping[str, Any]]) -> ExitCode:
    """For a run's summary, or for those of some of its arms."""
    return ExitCode.INCOMPLETE if halted or any(map(_has_faults, totals)) else ExitCode.OK


def _has_faults(totals: Mapping[str, Any]) -> bool:
    return bool(totals["has_gaps"]) or "miner" in totals["failure_counts"]


def load_run(path: str | Path) -> Run:
    """Open a run by its folder or its `output.jsonl`, even while it is still going."""
    path = user_path(path).absolute()
    output = path / layout.OUTPUT if path.is_dir() else path
    if not output.is_file():
        raise UsageError(f"{output} does not exist. Give the --output-dir of a run.")
    if output.name != layout.OUTPUT:  # a copy of some rows, which the record does not describe
        return Run(output)
    return Run(output, read_record(output.parent) or RunRecord())
