"""The rows of a log's file, which may be compressed, and those of an agent's database."""

from __future__ import annotations

import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from soma_bench import UsageError, files

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def records_of(path: Path, problems: files.Problems) -> Iterator[files.Record]:
    """The agent may still be writing its last line. Codex and OpenClaw compress old logs."""
    if path.suffix != ".zst":
        yield from files.read_records(path, problems, growing=True)
        return
    faults = files.Problems()
    with tempfile.NamedTemporaryFile() as plain:
        try:
            with zstd.open(path) as packed:
                shutil.copyfileobj(packed, plain)
        except (OSError, EOFError, zstd.ZstdError) as error:
            raise UsageError(f"cannot be unpacked: {error}", where=path) from None
        plain.flush()
        with faults.collecting():
            for record in files.read_records(Path(plain.name), faults):
                yield files.Record(record.where.replace(plain.name, str(path)), record.data)
    for fault in faults:
        problems.add(path, str(fault).replace(f"{plain.name}:", "line "))


def unpacked(data: bytes) -> bytes:
    """What Zstandard has packed. Raises `ValueError`."""
    try:
        return zstd.decompress(data)
    except zstd.ZstdError as error:
        raise ValueError(error) from None


@contextmanager
def database(path: Path) -> Iterator[sqlite3.Connection]:
    """An SQLite file, for reading only. Its rows can be read by their columns' names."""
    path = path.resolve()
    # Without `immutable`, even a reader would leave files beside a database that nobody has open.
    is_open = path.with_name(f"{path.name}-wal").exists()
    uri = f"{path.as_uri()}?mode=ro&immutable={int(not is_open)}"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            connection.row_factory = sqlite3.Row
            yield connection
    except sqlite3.Error as error:
        raise UsageError(f"cannot be read: {error}", where=path) from None
