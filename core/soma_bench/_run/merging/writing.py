"""Writing the merged folder, whole or not at all."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench import layout
from soma_bench._errors import UsageError
from soma_bench._model.row_format import usage_to_json
from soma_bench._run.folder_lock import locked
from soma_bench._run.merging.attempts import Attempts
from soma_bench._run.merging.parts import Part, read_checkpoint
from soma_bench._run.merging.records import parts_by_arm
from soma_bench._run.merging.tries import as_lines
from soma_bench._run.spending import Spending
from soma_bench._stored.record import RunRecord, write_record
from soma_bench.files import dumps, json_lines, write_atomically
from soma_bench.layout import AttemptFolder
from soma_bench.own_files import OwnFiles

_DRAFT = ".merging"


def refuse_destination(folder: Path, parts: Iterable[Path]) -> None:
    """It must be new or empty. What a killed merge has left does not count."""
    for part in parts:
        if folder.resolve().is_relative_to(part):
            raise UsageError(
                f"--output-dir {folder} lies in the part {part}, and parts are never changed.",
                remedy="Choose a new --output-dir.",
            )
    if folder.is_file() or {each.name for each in folder.glob("*")} - {layout.LOCK, _DRAFT}:
        remedy = "Choose a new --output-dir."
        if (folder / layout.RECORD).exists():
            remedy += " To add to the run that is there, name it as one more part."
        raise UsageError(f"--output-dir {folder} is there already, and not empty.", remedy=remedy)


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold the empty folder. If the block fails, all that it made is removed."""
    was_there = folder.exists()
    with locked(folder):
        refuse_destination(folder, ())  # a run may have begun since the first look
        try:
            yield
        except BaseException:
            for path in list(folder.iterdir()) if was_there else [folder]:
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
            raise


class Draft:
    """The folder's files, which are hidden until they are all written."""

    def __init__(self, folder: Path) -> None:
        self.left_out: list[Path] = []
        """The parts' links and special files."""
        self._folder = folder
        self._draft = folder / _DRAFT
        if self._draft.exists():
            shutil.rmtree(self._draft)
        self._draft.mkdir(mode=0o700)
        self._own_files = OwnFiles(self._draft)

    def add_miners(self, parts: Sequence[Part], record: RunRecord) -> None:
        """Each arm's copy, from a part whose results it made."""
        for arm, having in parts_by_arm(parts).items():
            copies = ((part, _copy_of_miner(part, arm)) for part in having)
            part, copy = next(((part, copy) for part, copy in copies if copy), (None, None))
            if part and copy and record.arms[arm].miner:
                (self._draft / layout.MINERS).mkdir(mode=0o700, exist_ok=True)
                for file in self._files_at(copy):
                    name = file.relative_to(part.folder).as_posix()
                    self._own_files.write(name, file.read_bytes())

    def add_folders(self, attempts: Attempts) -> None:
        """Each attempt's files. What other parts paid for it is kept as its earlier tries."""
        (self._draft / layout.ATTEMPTS).mkdir(mode=0o700)
        for name, (part, *others) in attempts.folders.items():
            target = self._draft / name
            self._copy(part.folder / name, target)
            if row := read_checkpoint(part.folder, name):
                AttemptFolder(target).checkpoint.write_bytes(dumps(row.moved_to(self._folder)))
            for other in others:
                self._copy(other.folder / name, layout.next_earlier_folder(target))

    def finish(self, attempts: Attempts, record: RunRecord) -> RunRecord:
        """Write the rows and the record, and move everything into place."""
        self._write(layout.SPEND, as_lines(attempts.tries))
        spending = Spending(self._draft, None)
        self._write(layout.OUTPUT, self._rows(attempts, spending))
        if attempts.superseded:
            moved = (row.moved_to(self._folder) for row in attempts.superseded)
            self._write(layout.SUPERSEDED, moved)
        record = evolve(record, total_spent=usage_to_json(spending.total()))
        write_record(self._draft, record)
        # A folder is taken for a run once it has rows, so they come last.
        for path in sorted(self._draft.iterdir(), key=lambda path: path.name == layout.OUTPUT):
            path.rename(self._folder / path.name)
        self._draft.rmdir()
        return record

    def _rows(self, attempts: Attempts, spending: Spending) -> Iterator[dict[str, Any]]:
        for row in attempts.rows:
            stored, earlier = row.moved_to(self._folder), spending.before(row.result)
            if earlier.calls > row.result.earlier_usage.calls:  # another part tried it too
                stored["metadata"]["earlier_token_usage"] = usage_to_json(earlier)
            yield stored

    def _write(self, name: str, rows: Iterable[object]) -> None:
        write_atomically(self._draft / name, (json_lines([row]) for row in rows), private=True)

    def _copy(self, source: Path, target: Path) -> None:
        target.mkdir(parents=True)
        for file in self._files_at(source):
            copy = target / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)

    def _files_at(self, path: Path) -> Iterator[Path]:
        if path.is_symlink() or not (path.is_dir() or path.is_file()):
            self.left_out.append(path)
        elif path.is_file():
            yield path
        else:
            for each in sorted(path.iterdir()):
                yield from self._files_at(each)


def _copy_of_miner(part: Part, arm: str) -> Path | None:
    """A project's folder, or a file with any suffix."""
    plain = part.folder / layout.miner_copy(arm, "")
    files = (each for each in sorted(plain.parent.glob("*")) if each.is_file())
    return plain if plain.exists() else next((f for f in files if f.stem == plain.name), None)
