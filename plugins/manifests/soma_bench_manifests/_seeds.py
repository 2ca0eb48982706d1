"""Each task's folder, its seed, copied once so that every attempt starts from the same files."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from soma_bench import UsageError

LEFT_OUT = (".git", ".venv", "node_modules", "__pycache__", ".superqode", ".env", ".env.*")


@contextlib.contextmanager
def staged(seeds: Iterable[Path]) -> Iterator[dict[Path, Path]]:
    """A temporary copy of each seed, by the seed. Tasks that share a seed share its copy."""
    with tempfile.TemporaryDirectory(prefix="soma-bench-seeds-") as temporary:
        copies = {}
        for number, seed in enumerate(dict.fromkeys(seeds)):
            copies[seed] = Path(temporary, str(number))
            stage(seed, copies[seed])
        yield copies


def stage(seed: Path, copy: Path) -> None:
    """Copy a seed, so that no attempt can write through a link to the user's files.

    A link within the seed stays a link, to the copy. What any other link names is copied.
    """
    try:
        _copy(seed, copy, seed, (seed,))
    except OSError as error:
        place = error.filename or seed
        raise UsageError(f"cannot be copied: {error.strerror}", where=place) from None


def _copy(source: Path, target: Path, root: Path, above: tuple[Path, ...]) -> None:
    """`root` is the seed, or the folder that a link led out to. `above` is the way here."""
    target.mkdir(parents=True)
    for entry in source.iterdir():
        if any(fnmatch.fnmatchcase(entry.name, pattern) for pattern in LEFT_OUT):
            continue
        real = Path(os.path.realpath(entry))  # `resolve` would raise for a link to itself
        copy = target / entry.name
        if real.is_dir() and not entry.is_symlink():
            _copy(real, copy, root, (*above, real))
        elif entry.is_symlink() and real.is_relative_to(root) and real.exists():
            copy.symlink_to(os.path.relpath(real, source))
        elif real.is_file():
            shutil.copy2(real, copy)
        elif real.is_dir():
            if any(folder.is_relative_to(real) for folder in above):
                raise UsageError(f"{entry} links to {real}, which holds it. Remove the link.")
            _copy(real, copy, real, (*above, real))
