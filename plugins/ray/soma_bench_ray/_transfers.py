"""Files travel between the driver and a node as archives, since they share no file system."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from soma_bench import archives

CHUNK = 8 << 20
"""How much of an archive one call carries."""


def pack(into: IO[bytes], root: Path, paths: Iterable[Path], *, follow_links: bool = False) -> None:
    """Write a compressed archive, in which each path is named relative to `root`."""
    archives.pack(into, archives.entries(root, paths), compress=True, follow_links=follow_links)


def replace(archive: IO[bytes], target: Path) -> None:
    """Put the archive's one file or folder in `target`'s place, whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".arriving-", dir=target.parent))
    try:
        archives.unpack(archive, staging / "new")
        for arrived in (staging / "new").glob("*"):
            if os.path.lexists(target):
                target.rename(staging / "old")
            arrived.rename(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
