"""Hashes of files and folders. Stored runs hold them, so their method never changes."""

import hashlib
from collections.abc import Iterable
from pathlib import Path


def file_sha256(path: Path) -> str:
    """A hash of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def path_sha256(path: Path) -> str:
    """A hash of a file, or of a folder without its `.git`."""
    return folder_sha256(path, exclude=(".git",)) if path.is_dir() else file_sha256(path)


def folder_sha256(
    folder: Path, exclude: Iterable[str] = (), *, exclude_at_top: Iterable[str] = ()
) -> str:
    """A hash of the names, links, execute bits and bytes under a folder."""
    digest, anywhere = hashlib.sha256(), ("__pycache__", *exclude)

    def visit(parent: Path) -> None:
        patterns = (*anywhere, *exclude_at_top) if parent == folder else anywhere
        for path in sorted(parent.iterdir()):
            if any(Path(path.name).match(pattern) for pattern in patterns):
                continue
            digest.update(bytes(path.relative_to(folder)) + b"\0")
            if path.is_symlink():
                digest.update(b"link" + bytes(path.readlink()))
            elif path.is_dir():
                visit(path)
            elif path.is_file():
                digest.update(b"x" if path.stat().st_mode & 0o100 else b"-")
                digest.update(bytes.fromhex(file_sha256(path)))

    visit(folder)
    return digest.hexdigest()
