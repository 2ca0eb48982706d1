"""What a report worked out from recordings, kept so that the next one need not read them again.

Each entry is stored under a key of all that it was made from, so a changed input finds no entry.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import soma_bench
from soma_bench.files import dumps, loads, write_atomically

FOLDER = ".report-cache"
"""Beside the page, which does not need it."""


def key_of(*inputs: object) -> str:
    """A short name for these JSON values."""
    return hashlib.sha256(dumps(inputs)).hexdigest()[:20]


def stamp(path: str | Path) -> list[int] | None:
    """It differs once the file is written or replaced, even with its old date put back."""
    try:
        found = os.stat(path)  # noqa: PTH116 (making a `Path` takes longer than this call)
    except OSError:
        return None
    return [found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]


def stamps_under(folder: str | Path) -> Iterator[tuple[str, list[int] | None]]:
    """The name and the stamp of each file, at any depth. Links to folders are not followed."""
    entries = []
    with contextlib.suppress(OSError), os.scandir(folder) as found:
        entries = sorted(found, key=lambda entry: entry.name)
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            yield entry.name, stamp(entry.path)
        elif entry.name != "__pycache__":
            yield from ((f"{entry.name}/{name}", each) for name, each in stamps_under(entry.path))


def recall(page_folder: Path, name: str) -> dict[str, Any]:
    """What was last kept under this name. It is empty if that is damaged, or from other code."""
    with contextlib.suppress(OSError):
        digest, _, data = (page_folder / FOLDER / name).read_bytes().partition(b"\n")
        if digest == _checksum(data):
            kept: dict[str, Any] = loads(data)
            return kept
    return {}


def keep(page_folder: Path, name: str, entries: dict[str, Any]) -> None:
    """Replace what is kept under this name."""
    data = dumps(entries)
    (page_folder / FOLDER).mkdir(0o700, parents=True, exist_ok=True)
    write_atomically(page_folder / FOLDER / name, [_checksum(data), b"\n", data], private=True)


def forget(page_folder: Path) -> None:
    """Delete all that is kept."""
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(page_folder / FOLDER)


def _checksum(data: bytes) -> bytes:
    """It covers the code too, since other code might have worked out something else."""
    return hashlib.sha256(_stamp_of_code().encode() + data).hexdigest().encode()


@cache
def _stamp_of_code() -> str:
    """The version would not do: it stays the same between the commits of a checkout."""
    packages = (Path(soma_bench.__file__).parent, Path(__file__).parent)
    return key_of([list(stamps_under(package)) for package in packages])
