"""Refusing to add to a folder where that would mix unlike results or replace a user's file."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from attrs import evolve

from soma_bench import layout
from soma_bench._errors import FolderConflict
from soma_bench._run import service
from soma_bench._run.plan import PlanDescription
from soma_bench._stored.arm_changes import arm_changes
from soma_bench._stored.record import ArmRecord, RunRecord
from soma_bench.files import Problems
from soma_bench.variants import name_without_version

_FILES_OF_A_RUN = (
    layout.OUTPUT,
    layout.SUPERSEDED,
    layout.SPEND,
    layout.PREDICTIONS,
    layout.SUMMARY,
)


def refuse_users_files(folder: Path) -> None:
    """In a folder that holds no run, a file with the name of one of ours is somebody else's."""
    files = (folder / name for name in _FILES_OF_A_RUN)
    taken = [path for path in files if path.exists() and path.stat().st_size]
    taken += [path for path in folder.glob(f"{layout.ATTEMPTS}/*/*") if path.is_dir()]
    if taken:
        raise FolderConflict(
            f"{taken[0]} is there already, but {layout.RECORD} is not.",
            remedy="This run cannot add to it. Choose another --output-dir, or restore "
            f"{layout.RECORD} if that was a run of yours.",
        )


def refuse_changes(
    record: RunRecord,
    plan: PlanDescription,
    *,
    arms: Mapping[str, ArmRecord],
    tasks: Collection[str],
    graded_arms: Collection[str],
) -> None:
    """`arms` and `tasks` are those that have results. The others may change freely."""
    problems = Problems()
    for name, old, new in _successors(arms, plan.arms):
        for change in arm_changes(old, new, has_verdict=name in graded_arms):
            problems.add(f"arm {name}", change)
        if service.hosts_differ(old.host, new.host):
            change = f"its host was {old.host!r} and is now {new.host!r}"
            problems.add(f"arm {name}", f"{change} (`--provider any` lets it go on anywhere)")
    for name in sorted(plan.tasks.keys() & tasks):
        files = plan.task_files.get(name)
        same_files = record.task_files.get(name, files) == files  # the first release had none
        if record.tasks.get(name) != plan.tasks[name] or not same_files:
            problems.add(f"task {name}", "its text, files, image or tests have changed")
    if problems:
        raise FolderConflict(
            f"{plan.output_dir} holds results that were made differently; {problems.listing()}",
            remedy="Go back to those settings to resume, or choose another --output-dir.",
        )


def _successors(
    stored: Mapping[str, ArmRecord], planned: Mapping[str, ArmRecord]
) -> Iterator[tuple[str, ArmRecord, ArmRecord]]:
    """The name and record of each stored arm that the plan goes on with, and the planned record.

    An edited miner's new arm may differ from the first version in the miner alone. Otherwise it
    would be paid for, and could be compared with neither that arm nor its baseline.
    """
    for name, new in sorted(planned.items()):
        first = name_without_version(name)
        if name in stored:
            yield name, stored[name], new
        elif first in stored:
            yield first, stored[first], evolve(new, miner=stored[first].miner)
