"""Choosing the one row of each attempt, where several parts have it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from attrs import frozen

from soma_bench._errors import FolderConflict
from soma_bench._model.tasks import AttemptKey
from soma_bench._run.merging.parts import Part
from soma_bench._run.merging.rows import Row
from soma_bench._run.merging.tries import Tries, each_once
from soma_bench.files import Problems


@frozen(kw_only=True)
class Attempts:
    """What the merged folder holds of its parts' attempts."""

    rows: list[Row]
    superseded: list[Row]
    tries: Tries
    folders: dict[str, list[Part]]
    """The parts that have each attempt's folder. The first gives it, the rest its earlier tries."""
    duplicate_count: int
    """Of the rows that were the same as another."""


def joined_attempts(parts: Sequence[Part]) -> Attempts:
    """Refuses two results of one attempt, since a choice between them could favour an arm."""
    # A copy that went on knows more than its original.
    parts = sorted(parts, key=lambda part: -len(part.record.starts))
    distinct: dict[Hashable, Row] = {}
    for part in parts:
        for row in part.rows:
            distinct.setdefault(row.result.identity, row)
    replaced = {each for part in parts for each in _replaced_in(part)}
    rows = _one_for_each_attempt([row for each, row in distinct.items() if each not in replaced])

    kept = {row.result.identity for row in rows.values()}
    superseded = {row.result.identity: row for part in parts for row in part.superseded}
    superseded |= {each: row for each, row in distinct.items() if each not in kept}
    return Attempts(
        rows=sorted(rows.values(), key=lambda row: row.result.benchmark_id),
        superseded=list(superseded.values()),
        tries=_tries(parts, rows),
        folders=_folders(parts, rows),
        duplicate_count=sum(len(part.rows) for part in parts) - len(distinct),
    )


def _replaced_in(part: Part) -> set[Hashable]:
    standing = {row.result.identity for row in part.rows}
    return {row.result.identity for row in part.superseded} - standing


def _one_for_each_attempt(rows: Sequence[Row]) -> dict[AttemptKey, Row]:
    """As in a resume, a row that does not count gives way to one that does."""
    chosen: dict[AttemptKey, Row] = {}
    problems = Problems()
    for row in sorted(rows, key=lambda row: row.result.set_aside_for is not None):
        first = chosen.setdefault(row.result.key, row)
        if first is not row and not row.result.set_aside_for:
            task, arm, repetition = row.result.key
            attempt = f"task {task}, arm {arm}, repetition {repetition}"
            problems.add(attempt, f"{first.where} and {row.where}")
    if problems:
        raise FolderConflict(
            f"The parts have different results for one attempt; {problems.listing()}",
            remedy="Leave one of those parts out. To count both as repetitions, give a folder that "
            "holds them to `soma-bench report`.",
        )
    by_folder: dict[str | None, Row] = {}
    for row in chosen.values():
        if (first := by_folder.setdefault(row.result.attempt_dir, row)) is not row:
            raise FolderConflict(
                f"{first.where} and {row.where} are two attempts with one folder, "
                f"{row.result.attempt_dir}.",
                remedy="Compare these parts with `soma-bench report`, or leave one out.",
            )
    return chosen


def _tries(parts: Sequence[Part], rows: dict[AttemptKey, Row]) -> Tries:
    """The try that gave an attempt's row must be its last."""
    holders: dict[AttemptKey, list[Part]] = {}
    for part in reversed(parts):
        for key in part.tries:
            holders.setdefault(key, []).append(part)
    tries = {}
    for key in sorted(holders, key=str):
        source = rows[key].folder if key in rows else None
        in_order = sorted(holders[key], key=lambda part: part.folder == source)
        tries[key] = each_once((part.run_ids, part.tries[key]) for part in in_order)
    return tries


def _folders(parts: Sequence[Part], rows: dict[AttemptKey, Row]) -> dict[str, list[Part]]:
    """An attempt with no row is taken from a part in which only its grading is left."""
    sources = {row.result.attempt_dir: row.folder for row in rows.values()}
    paid = {(part, result.attempt_dir) for part in parts for result in part.paid_work}
    holders: dict[str, list[Part]] = {}
    for part in parts:
        for name in part.attempt_dirs:
            holders.setdefault(name, []).append(part)
    folders = {}
    for name, having in holders.items():
        if name in sources:
            having.sort(key=lambda part: part.folder != sources[name])
        else:
            having.sort(key=lambda part: (part, name) not in paid or _has_row(part, name))
        folders[name] = _without_copies(having)
    return folders


def _has_row(part: Part, attempt_dir: str) -> bool:
    return any(row.result.attempt_dir == attempt_dir for row in part.rows)


def _without_copies(parts: Sequence[Part]) -> list[Part]:
    """Less those whose every start is also another's, which then has what they made."""
    kept = [parts[0]]
    for part in parts[1:]:
        if not any(part.run_ids <= each.run_ids for each in kept):
            kept.append(part)
    return kept
