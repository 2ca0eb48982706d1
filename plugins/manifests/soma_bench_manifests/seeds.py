"""Each task's folder, copied once, so that every attempt starts from the same files."""

from __future__ import annotations

import fnmatch
import os
import shutil
from pathlib import Path

from soma_bench import UsageError

LEFT_OUT = (".git", ".venv", "node_modules", "__pycache__", ".superqode", ".env", ".env.*")


def stage(seed: Path, copy: Path) -> None:
    """A link within the seed stays a link, to the copy. What any other link names is copied,
    so that no attempt can write through it to the user's files.
    """
    try:
        _copy(seed, copy, seed, (seed,))
    except OSError as error:
        raise UsageError(f"{error.filename or seed}: cannot be copied: {error.strerror}") from None


def _copy(source: Path, target: Path, root: Path, above: tuple[Path, ...]) -> None:
    target.mkdir(parents=True)
    for entry in source.iterdir():
        if any(fnmatch.fnmatchcase(entry.name, pattern) for pattern in LEFT_OUT):
            continue
        real, linked = Path(os.path.realpath(entry)), entry.is_symlink()
        if linked and real.is_relative_to(root) and real.exists():
            (target / entry.name).symlink_to(os.path.relpath(real, source))
        elif real.is_file():
            shutil.copy2(real, target / entry.name)
        elif real.is_dir():
            if linked and any(folder.is_relative_to(real) for folder in above):
                raise UsageError(f"{entry} links to {real}, which holds it. Remove the link.")
            _copy(real, target / entry.name, real if linked else root, (*above, real))
