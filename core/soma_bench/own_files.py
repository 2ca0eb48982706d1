"""Writing into a folder that may also hold the user's files, without replacing any of those."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path

from soma_bench import layout
from soma_bench._model import older_formats
from soma_bench.files import file_sha256, safe_name, write_atomically

__all__ = ["OwnFiles"]

_HASHES = ".written"


class OwnFiles:
    """A file is ours while it has the content that we gave it. `.written/` keeps the hashes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        is_unmarked_run = (folder / layout.RECORD).exists() and not (folder / _HASHES).exists()
        (folder / _HASHES).mkdir(mode=0o700, parents=True, exist_ok=True)
        if is_unmarked_run:  # the first release kept no hashes
            for pattern in older_formats.UNMARKED_FILES:
                for path in folder.glob(pattern):
                    self._remember(path, _sha256(path))

    def write(self, name: str, content: bytes | Iterable[bytes]) -> Path:
        """Write a private file, and say where: beside the name, if the user's own file has it."""
        data = content if isinstance(content, bytes) else b"".join(content)
        digest, path = hashlib.sha256(data).hexdigest(), self._folder / name
        while path.exists() and not self.holds(path) and _sha256(path) != digest:
            path = path.with_suffix(f".soma-bench{path.suffix}")
        if _sha256(path) == digest and self.holds(path):
            return path
        # Both versions count as ours, so that a crash between the two writes does no harm.
        self._remember(path, digest, _sha256(path))
        write_atomically(path, data, private=True)
        return path

    def remove(self, name: str) -> None:
        """Remove a file, if it is as we wrote it."""
        if self.holds(self._folder / name):
            (self._folder / name).unlink()

    def holds(self, path: Path) -> bool:
        """Whether this file is as we wrote it."""
        hashes = self._hashes_of(path)
        return hashes.is_file() and _sha256(path) in hashes.read_text().split()

    def _remember(self, path: Path, *digests: str) -> None:
        write_atomically(self._hashes_of(path), " ".join(digests).encode(), private=True)

    def _hashes_of(self, path: Path) -> Path:
        return self._folder / _HASHES / safe_name(path.relative_to(self._folder).as_posix())


def _sha256(path: Path) -> str:
    """Empty for a link or a folder, which we never write."""
    if path.is_symlink() or not path.is_file():
        return ""
    return file_sha256(path)
