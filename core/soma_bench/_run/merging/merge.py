"""The steps of a merge, and what it says."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from attrs import evolve, frozen

from soma_bench import layout, terminal
from soma_bench._model.settings import Settings
from soma_bench._registry import Registry
from soma_bench._run import closing
from soma_bench._run.merging.attempts import Attempts, joined_attempts
from soma_bench._run.merging.parts import Part, folders_at, opened
from soma_bench._run.merging.records import joined_record, on_services
from soma_bench._run.merging.writing import Draft, claimed, refuse_destination
from soma_bench._run.plan import Plan
from soma_bench._stored.derived import write_derived_files
from soma_bench._stored.record import RunRecord
from soma_bench._stored.run import Run
from soma_bench._stored.shards import joined

_SHARDS_LISTED = 20


@frozen(kw_only=True)
class Merged:
    """A finished merge."""

    run: Run
    parts: list[Path]
    duplicate_count: int
    """Of the rows that were the same as another, and count once."""
    missing_shards: list[str]
    notes: list[str]


def merge_command(
    registry: Registry, settings: Settings, paths: Sequence[Path], folder: Path
) -> int:
    """Merge, and end as a run does. Returns the exit code."""
    settings.check(option for each in registry.reporters for option in each.options)
    merged = merge(paths, folder)
    rows = f"{len(merged.run.results)} attempt(s)"
    for line in (f"Merged {rows} of {len(merged.parts)} part(s) into {folder}.", *merged.notes):
        terminal.say(terminal.printable(line))
    facts = {
        "parts": list(map(str, merged.parts)),
        "duplicate_count": merged.duplicate_count,
        "missing_shards": merged.missing_shards,
        "notes": merged.notes,
    }
    return closing.show_run(registry, merged.run, Plan([], settings, folder), facts)


def merge(paths: Sequence[Path], folder: Path) -> Merged:
    """Make a run in `folder` of the runs at these paths. Any refusal leaves nothing behind."""
    sources = list(dict.fromkeys(each for path in paths for each in folders_at(path)))
    refuse_destination(folder, sources)
    with contextlib.ExitStack() as stack:
        parts = [stack.enter_context(opened(source)) for source in sources]
        record, attempts = joined_record(parts), joined_attempts(parts)
        missing = _missing_shards(parts)
        record = evolve(record, halted=_what_is_missing(record, attempts, missing))
        with claimed(folder):
            draft = Draft(folder)
            draft.add_miners(parts, record)
            draft.add_folders(attempts)
            run = Run(folder / layout.OUTPUT, draft.finish(attempts, record))
            write_derived_files(run)
    return Merged(
        run=run,
        parts=sources,
        duplicate_count=attempts.duplicate_count,
        missing_shards=missing,
        notes=[*on_services(parts), *_notes(attempts, draft.left_out)],
    )


def _missing_shards(parts: Sequence[Part]) -> list[str]:
    """For any arm, since another may have run whole on a machine of its own."""
    missing: list[str] = []
    for arm in dict.fromkeys(name for part in parts for name in part.record.arms):
        records = [part.record for part in parts if arm in part.record.arms]
        given = {task for record in records for task in (*record.tasks, *record.skipped_tasks)}
        for split in joined(split for record in records for split in record.splits):
            missing += split.missing(given)
    return list(dict.fromkeys(missing))


def _what_is_missing(record: RunRecord, attempts: Attempts, shards: Sequence[str]) -> str | None:
    if shards:
        return f"The merge lacks the shard(s) {terminal.some(shards, _SHARDS_LISTED)}."
    planned = {
        (task, name, repetition)
        for name, arm in record.arms.items()
        for task in record.tasks
        for repetition in range(1, arm.repetitions + 1)
    }
    absent = planned - {row.result.key for row in attempts.rows}
    if count := sum(not record.is_spared(key) for key in absent):
        return f"No part of the merge has a result for {count} attempt(s)."
    return None


def _notes(attempts: Attempts, left_out: Sequence[Path]) -> Iterator[str]:
    if attempts.duplicate_count:
        yield f"{attempts.duplicate_count} row(s) were copies of others, and count once."
    if count := sum(row.result.attempt_dir not in attempts.folders for row in attempts.rows):
        yield f"{count} attempt(s) came without their folders of patches and logs."
    if left_out:
        names = terminal.some(list(map(str, left_out)))
        yield f"Links and special files were not copied: {names}."
