"""A run's folder, opened for reading."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from attrs import field, frozen

from soma_bench._model.errors import ExitCode, UsageError
from soma_bench._model.results import Result
from soma_bench._run.summary import summarise
from soma_bench.files import Problems, read_json, read_records
from soma_bench.redaction import fingerprint

OUTPUT = "output.jsonl"
RECORD = "run.json"
# An arm that was stored before these settings existed ran without them.
_NOT_IN_THE_FIRST_RELEASE = ("effort", "extra_body", "context_window")


@frozen
class Run:
    output: Path
    """The path of `output.jsonl`."""
    record: Mapping[str, Any] = field(repr=False)
    """`run.json`: the arms with their settings, and the hashes. Empty if the folder has none."""

    @property
    def folder(self) -> Path:
        return self.output.parent

    @property
    def halted(self) -> str | None:
        """Why the run last stopped before its end, if it did."""
        reason: str | None = self.record.get("halted")
        return reason

    @functools.cached_property
    def results(self) -> list[Result]:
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
        default = f"instances/{result.benchmark_id}/{result.runtime_backend}"
        return self.folder / (result.attempt_dir or default)

    def summary(self) -> dict[str, Any]:
        """The content of `evaluation-summary.json`."""
        return summarise(self.iter_results(), self.record)

    @property
    def exit_code(self) -> ExitCode:
        return exit_code(self.summary())


def exit_code(summary: Mapping[str, Any]) -> ExitCode:
    unusable = summary["set_aside_counts"] or "miner" in summary["failure_counts"]
    errors = "error" in summary["patch_evaluation"]["status_counts"]
    return ExitCode.INCOMPLETE if summary["halted"] or unusable or errors else ExitCode.OK


def load_run(path: str | Path) -> Run:
    """Open a run by its folder or its `output.jsonl`, even while it is still going."""
    path = Path(path).expanduser().absolute()
    output = path / OUTPUT if path.is_dir() else path
    if not output.is_file():
        raise UsageError(f"{output} does not exist. Give the --output-dir of a run.")
    return Run(output, read_record(output.parent) if output.name == OUTPUT else {})


def read_record(folder: Path) -> dict[str, Any]:
    if not (folder / RECORD).exists():
        return {}
    record = read_json(folder / RECORD)
    if not isinstance(record, dict) or not {"format_version", "arms", "tasks"} <= record.keys():
        raise UsageError(f"{folder / RECORD} is not a SOMA Bench run record. Use another folder.")
    record.setdefault("hints", True)  # the first release always gave them
    for arm in record["arms"].values():
        _bring_up_to_date(arm)
    return record


def _bring_up_to_date(arm: dict[str, Any]) -> None:
    """Say of an arm of the first release what it ran with, in today's terms."""
    if arm.get("model"):
        arm["settings"] = dict.fromkeys(_NOT_IN_THE_FIRST_RELEASE) | arm.get("settings", {})
    settings = arm.get("settings", {})
    if arm.get("miner") and settings:
        arm["miner"].setdefault("variables", {})
        settings.setdefault("protect", "none")  # only our own compressor protected messages
    if "variables" not in arm and settings.get("command_env"):
        entries = [entry.partition("=") for entry in settings["command_env"]]
        settings["command_env"] = list(dict.fromkeys(name for name, _, _ in entries))
        given = {name: value for name, has_value, value in entries if has_value}
        arm["variables"] = {name: fingerprint(name, value) for name, value in given.items()}
