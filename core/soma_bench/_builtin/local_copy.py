"""Copying a folder into a local sandbox, several times faster than by way of an archive.

It works on plain strings and descriptors, since `Path` and `shutil` would take most of the time.
"""
# ruff: noqa: PTH101, PTH102, PTH106, PTH108, PTH115, PTH123, PTH208, PTH211

import contextlib
import os
import stat
from collections.abc import Callable

_CHUNK = 1 << 16


def copy_content(source: str, target: str, skip: Callable[[os.DirEntry[str]], bool]) -> None:
    """Keeps links and times, leaves out sockets and the like, and writes through no link."""
    with os.scandir(source) as listed:
        entries = [entry for entry in listed if not skip(entry)]
    existing = set(os.listdir(target))
    for entry in entries:
        copy = f"{target}/{entry.name}"
        if entry.name in existing:
            _make_room(copy, keeps_folder=entry.is_dir(follow_symlinks=False))
        if entry.is_symlink():
            os.symlink(os.readlink(entry), copy)
        elif entry.is_file():
            _copy_file(entry.path, copy)
        elif entry.is_dir():
            original = entry.stat()
            with contextlib.suppress(FileExistsError):
                os.mkdir(copy)
            os.chmod(copy, stat.S_IMODE(original.st_mode) | 0o700)
            copy_content(entry.path, copy, skip)
            os.utime(copy, ns=(original.st_atime_ns, original.st_mtime_ns))


def _make_room(path: str, *, keeps_folder: bool) -> None:
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        os.unlink(path)
    elif not keeps_folder:
        os.rmdir(path)


def _copy_file(source: str, target: str) -> None:
    with open(source, "rb", buffering=0) as reading, open(target, "xb", _CHUNK) as writing:
        original = os.fstat(reading.fileno())
        while chunk := reading.read(_CHUNK):
            writing.write(chunk)
        writing.flush()
        # It may come from a read-only place.
        os.fchmod(writing.fileno(), stat.S_IMODE(original.st_mode) | 0o600)
        os.utime(writing.fileno(), ns=(original.st_atime_ns, original.st_mtime_ns))
