"""The figures of calls and steps that the first release's rows lack, read from recordings."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

from attrs import asdict, fields_dict

from soma_bench import CallFigures, Result, Run, StepCounts, UsageError
from soma_bench.layout import AttemptFolder
from soma_bench.metering import count_steps, figures_of_calls
from soma_bench.recording import read_calls
from soma_bench_compare import _memory

Figures = tuple[Sequence[CallFigures], StepCounts | None]

_KEPT_AS = "figures"
_NAMES = list(fields_dict(CallFigures))


class RecordedFigures:
    """Reads each recording once, and not at all if an earlier report has kept its figures."""

    def __init__(self, page_folder: Path | None = None) -> None:
        self._folder = page_folder
        self._kept = _memory.recall(page_folder, _KEPT_AS) if page_folder else {}
        self._found: dict[str, Figures] = {}

    def of(self, run: Run, result: Result) -> Figures:
        """The row's own. What it lacks comes from its recording, if that is whole."""
        calls, counts = result.calls, result.step_counts
        if (calls and counts) or not result.usage.calls or result.attempt_dir is None:
            return calls, counts
        folder = run.attempt_folder(result)
        stamp = _memory.stamp(AttemptFolder(folder).calls)
        key = _memory.key_of(str(folder), stamp, result.usage.calls)
        if key not in self._found:
            with contextlib.suppress(
                UsageError, OSError
            ):  # the scorecard says that they are missing
                kept = self._kept.get(key)
                self._found[key] = _from_json(*kept) if kept else _read(folder, result.usage.calls)
        recorded_calls, recorded_counts = self._found.get(key, ((), None))
        return calls or recorded_calls, counts or recorded_counts

    def keep(self, page_folder: Path) -> None:
        """For the next report in this folder."""
        is_kept = page_folder == self._folder and self._found.keys() <= self._kept.keys()
        if self._found and not is_kept:
            entries = {key: _to_json(*figures) for key, figures in self._found.items()}
            _memory.keep(page_folder, _KEPT_AS, entries)


def _read(folder: Path, expected_calls: int) -> Figures:
    recorded = list(read_calls(folder))
    billed = sum(call.sent is not None for call in recorded if call.usage.calls)
    calls = figures_of_calls(recorded) if billed == expected_calls else ()
    return calls, count_steps(recorded) if billed >= expected_calls else None


def _to_json(calls: Sequence[CallFigures], counts: StepCounts | None) -> list[Any]:
    return [list(map(attrgetter(*_NAMES), calls)), counts and asdict(counts)]


def _from_json(calls: list[list[Any]], counts: dict[str, Any] | None) -> Figures:
    figures = [CallFigures(**dict(zip(_NAMES, each, strict=True))) for each in calls]
    return figures, StepCounts(**counts) if counts else None
