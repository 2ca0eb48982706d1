"""Keeping `run.json` up to date while a run goes."""

from __future__ import annotations

import platform
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench._run.plan import PlanDescription
from soma_bench._run.service import shares_service
from soma_bench._stored.record import (
    ArmRecord,
    PresetRecord,
    RunRecord,
    Start,
    StopRuleRecord,
    write_record,
)
from soma_bench._stored.shards import joined
from soma_bench._version import __version__


class RecordKeeper:
    """Holds the latest record. Each change is saved at once, from whichever thread."""

    def __init__(self, folder: Path, record: RunRecord) -> None:
        self.record = record
        self._folder = folder
        self._lock = threading.RLock()

    def begin(
        self,
        plan: PlanDescription,
        arms: Mapping[str, ArmRecord],
        start: Start,
        stop_rules: Mapping[str, StopRuleRecord],
    ) -> None:
        """Add a plan to what the folder holds. `arms` are the records of all that it now has."""
        old = self.record
        # The note about --limit stands until a plan without it covers all of the folder's tasks.
        covers_all = old.tasks.keys() <= plan.tasks.keys()
        skipped = old.skipped_tasks | plan.skipped_tasks
        self.update(
            model=plan.model,
            preset=_merged_presets(old.preset, plan.preset),
            arms=merged_arms(old.arms, arms),
            source=old.source or plan.source,
            task_settings=plan.task_settings,
            only_the_first=plan.only_the_first if covers_all else old.only_the_first,
            splits=joined([*old.splits, *plan.splits]),
            tasks=old.tasks | plan.tasks,
            task_files=old.task_files | plan.task_files,
            skipped_tasks={name: why for name, why in skipped.items() if name not in plan.tasks},
            starts=[*old.starts, start],
            stop_rules=dict(stop_rules),
            halted="The run is still going, or was killed.",
            total_spent=None,
        )

    def pin(self, arm: str, host: str | None) -> str | None:
        """The arm's host. The first that is offered holds for every arm on its model."""
        with self._lock:
            arms, own = dict(self.record.arms), self.record.arms[arm]
            if host and not own.host:
                for name, each in arms.items():
                    if shares_service(each, own) and not each.host:
                        arms[name] = evolve(each, host=host)
                self.update(arms=arms)
            return arms[arm].host

    def update(self, **fields: Any) -> None:
        """Replace fields of the record. If the file cannot be written, they are still held."""
        with self._lock:
            self.record = evolve(self.record, **fields)
            write_record(self._folder, self.record)


def start_now(run_id: str, plan: PlanDescription, attempts: int, redo: tuple[str, ...]) -> Start:
    """The entry for this start of the run."""
    return Start(
        run_id=run_id,
        at=datetime.now(UTC).isoformat(timespec="seconds"),
        soma_bench=__version__,
        python=platform.python_version(),
        system=platform.platform(terse=True),
        attempts=attempts,
        redo=list(redo),
        executor=plan.executor,
        concurrency=plan.concurrency,
    )


def merged_arms(old: dict[str, ArmRecord], new: Mapping[str, ArmRecord]) -> dict[str, ArmRecord]:
    """The arms of a folder that has had both."""
    return old | {name: _merged(old.get(name), arm) for name, arm in new.items()}


def _merged_presets(old: PresetRecord | None, new: PresetRecord | None) -> PresetRecord | None:
    """A flag beats the preset for one start, and takes nothing from what the folder keeps."""
    if old and new and old.name == new.name:
        return evolve(new, settings=old.settings | new.settings)
    return new or old


def _merged(old: ArmRecord | None, new: ArmRecord) -> ArmRecord:
    """A plan may cover fewer repetitions than the folder holds, or other graders' tasks."""
    if old is None:
        return new
    repetitions = max(old.repetitions, new.repetitions)
    return evolve(new, repetitions=repetitions, grading=old.grading | new.grading)
