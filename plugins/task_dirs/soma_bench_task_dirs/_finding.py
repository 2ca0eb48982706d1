"""Finding task folders."""

import os
from pathlib import Path

_DESCRIPTIONS = ("task.toml", "task.yaml", "task.yml")
_OTHER_PARTS = ("run-tests.sh", "instruction.md", "solution.sh")


def task_folders(location: Path) -> list[Path]:
    """The task folder that a path names, or those directly in it."""
    if location.name in _DESCRIPTIONS and location.is_file():
        return [location.parent]
    if not os.access(location, os.R_OK | os.X_OK) or not location.is_dir():
        return []
    if description_of(location):
        return [location]
    inside = [each for each in sorted(location.iterdir()) if not each.name.startswith(".")]
    if not any(map(description_of, inside)):
        return []
    # A folder that lost its description is reported, since skipping it would change the score.
    return [each for each in inside if _first_file(each, (*_DESCRIPTIONS, *_OTHER_PARTS))]


def description_of(folder: Path) -> Path | None:
    """The folder's `task.toml` or `task.yaml`."""
    return _first_file(folder, _DESCRIPTIONS)


def _first_file(folder: Path, names: tuple[str, ...]) -> Path | None:
    for name in names:
        # Unlike Path.is_file, this says no for a folder that we may not enter, such as lost+found.
        if os.path.isfile(folder / name):  # noqa: PTH113
            return folder / name
    return None
