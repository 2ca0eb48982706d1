"""Reading a run that is to be merged. It may come from anywhere, and is never changed."""

from __future__ import annotations

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from soma_bench import layout
from soma_bench._errors import UsageError
from soma_bench._model.results import Result
from soma_bench._run.merging.rows import Row, read_row
from soma_bench._run.merging.tries import Tries, read_tries
from soma_bench._stored.record import RunRecord, read_record
from soma_bench.files import Problems, read_json, read_records
from soma_bench.layout import AttemptFolder

_READ = (layout.RECORD, layout.OUTPUT, layout.SUPERSEDED, layout.SPEND)


@frozen(eq=False, kw_only=True)
class Part:
    """All of a run's folder but its attempts' files."""

    folder: Path
    record: RunRecord
    rows: list[Row]
    superseded: list[Row]
    tries: Tries
    attempt_dirs: list[str]
    """With or without a row, relative to the folder."""
    paid_work: list[Result]
    """The results that count, and the agents' work that waits for grading."""

    @property
    def run_ids(self) -> set[str]:
        """A copy has those of its original, and a merge those of its parts."""
        return {start.run_id for start in self.record.starts}


def folders_at(path: Path) -> list[Path]:
    """A run's folder, or those in a folder of runs."""
    outputs = layout.outputs_below(path)
    for output in outputs:
        if not output.parent.resolve().is_relative_to(path.resolve()):
            raise _linked(output.parent)
    if outputs:
        return [output.parent.resolve() for output in outputs]
    folder = path.parent if path.name == layout.OUTPUT else path
    if not (folder / layout.OUTPUT).is_file():
        cause = f"there is no {layout.OUTPUT} in it. Give the --output-dir of a run."
        raise UsageError(cause if folder.exists() else "there is no such folder.", where=folder)
    return [folder.resolve()]


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[Part]:
    """Read a part, and keep runs out of it during the block."""
    for name in (*_READ, layout.ATTEMPTS, layout.MINERS, layout.LOCK):
        if (folder / name).is_symlink():
            raise _linked(folder / name)
    with contextlib.ExitStack() as stack:
        if (folder / layout.LOCK).is_file():
            # `locked` would write to the folder, which may be read-only.
            lock = stack.enter_context((folder / layout.LOCK).open("rb"))
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(
                    f"{folder} is still running. Wait for it to end, or stop it, and merge then."
                ) from None
        yield _read(folder)


def _read(folder: Path) -> Part:
    record = read_record(folder)
    if record is None:
        raise UsageError(
            f"{folder} has no {layout.RECORD}, so nothing says how its results were made.",
            remedy="Copy the whole folder. `soma-bench report` reads rows without it.",
        )
    problems = Problems()
    rows = _rows(folder / layout.OUTPUT, problems)
    superseded = _rows(folder / layout.SUPERSEDED, problems)
    tries = read_tries(folder / layout.SPEND, [row.result for row in rows], problems)
    for row in rows:
        if not _is_planned(row.result, record):
            problems.add(row.where, f"{layout.RECORD} does not have this row's arm and task")
    attempt_dirs = list(_attempt_dirs(folder))
    paid_work = [row.result for row in rows if row.result.set_aside_for != "infrastructure"]
    for name in sorted(set(attempt_dirs) - {each.attempt_dir for each in paid_work}):
        with problems.collecting():
            waiting = read_checkpoint(folder, name)
            if waiting and _is_planned(waiting.result, record):
                paid_work.append(waiting.result)
    problems.raise_if_any()
    return Part(
        folder=folder,
        record=record,
        rows=rows,
        superseded=superseded,
        tries=tries,
        attempt_dirs=attempt_dirs,
        paid_work=paid_work,
    )


def _is_planned(result: Result, record: RunRecord) -> bool:
    return result.arm in record.arms and result.benchmark_id in record.tasks


def read_checkpoint(folder: Path, attempt_dir: str) -> Row | None:
    """An attempt's row before grading, if it has one."""
    path = AttemptFolder(folder / attempt_dir).checkpoint
    if path.is_symlink():
        raise _linked(path)
    return read_row(read_json(path), folder, str(path)) if path.is_file() else None


def _rows(path: Path, problems: Problems) -> list[Row]:
    rows = []
    for record in read_records(path, problems, growing=True) if path.is_file() else ():
        with problems.collecting():
            rows.append(read_row(record.data, path.parent, record.where))
    return rows


def _attempt_dirs(folder: Path) -> Iterator[str]:
    for pattern in ("*", "*/*"):
        for path in (folder / layout.ATTEMPTS).glob(pattern):
            if path.is_symlink():
                raise _linked(path)
    for path in sorted((folder / layout.ATTEMPTS).glob("*/*")):
        if path.is_dir():
            yield path.relative_to(folder).as_posix()


def _linked(path: Path) -> UsageError:
    return UsageError(
        f"{path} is a link, which could lead out of the part. Replace it with a real copy."
    )
