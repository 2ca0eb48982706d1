"""Hashes of files and folders. Stored runs hold them, so their method never changes."""

import fnmatch
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path


def file_sha256(path: Path) -> str:
    """A hash of a file's bytes."""
    return _sha256(path).hex()


def path_sha256(path: Path) -> str:
    """A hash of a file, or of a folder without its `.git`."""
    return folder_sha256(path, exclude=(".git",)) if path.is_dir() else file_sha256(path)


def folder_sha256(
    folder: Path, exclude: Iterable[str] = (), *, exclude_at_top: Iterable[str] = ()
) -> str:
    """A hash of the names, links, execute bits and bytes under a folder."""
    digest, anywhere = hashlib.sha256(), ("__pycache__", *exclude)

    def visit(parent: str, prefix: bytes, patterns: Sequence[str]) -> None:
        # Without `Path`, which would take most of the time in a large folder.
        with os.scandir(parent) as listed:
            entries = sorted(listed, key=lambda entry: entry.name)
        for entry in entries:
            if any(_matches(entry.name, pattern) for pattern in patterns):
                continue
            name = prefix + os.fsencode(entry.name)
            digest.update(name + b"\0")
            if entry.is_symlink():
                digest.update(b"link" + bytes(Path(entry).readlink()))
            elif entry.is_dir():
                visit(entry.path, name + b"/", anywhere)
            elif entry.is_file():
                digest.update(b"x" if entry.stat().st_mode & 0o100 else b"-")
                digest.update(_sha256(entry.path))

    visit(str(folder), b"", (*anywhere, *exclude_at_top))
    return digest.hexdigest()


def _matches(name: str, pattern: str) -> bool:
    if "/" in pattern:
        return Path(name).match(pattern)
    return fnmatch.fnmatchcase(name, pattern)


def _sha256(path: str | Path) -> bytes:
    """`hashlib.file_digest` would make a large buffer for each small file."""
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while chunk := file.read(1 << 16):
            digest.update(chunk)
    return digest.digest()
