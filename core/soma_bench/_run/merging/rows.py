"""A part's rows: checking that they stay inside it, and moving their paths."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from attrs import field, frozen

from soma_bench import layout
from soma_bench._errors import UsageError
from soma_bench._model.results import Result
from soma_bench._stored.places import with_replaced

# The keys of a row that name a file of the run. Other paths, such as `cwd`, are a sandbox's.
_FILES = (
    *("patch_path", "left_out_path", "prompt_path", "atif_path"),
    *("command_path", "stdout_log", "stderr_log", "log_path", "test_log_path"),
)


@frozen(eq=False)
class Row:
    """A line as it is stored, since another release may have written fields that we do not know."""

    stored: dict[str, Any] = field(repr=False)
    result: Result
    folder: Path
    """Of its part."""
    where: str

    def moved_to(self, folder: Path) -> dict[str, Any]:
        """With its paths under another run's folder, in messages too."""
        written_in = self.stored["metadata"].get("run_dir") or str(self.folder)
        moved: dict[str, Any] = _moved(self.stored, {written_in: str(folder)})
        return moved


def read_row(stored: Any, folder: Path, where: str) -> Row:
    """A `UsageError` unless it is a result whose files lie among the folder's attempts."""
    try:
        result = Result.from_row(stored, str(folder))
        hash(result.identity)
        place = PurePosixPath(result.attempt_dir or "").parts
    except KeyError as error:
        raise UsageError(f"not a result row: it has no {error}", where=where) from None
    except (ValueError, TypeError, AttributeError) as error:
        raise UsageError(f"not a readable result row: {error}", where=where) from None
    if len(place) != 3 or place[0] != layout.ATTEMPTS or ".." in place:
        cause = f"its attempt_dir is {result.attempt_dir!r}, which is not under {layout.ATTEMPTS}/"
        raise UsageError(f"{cause}. Fix or remove that row.", where=where)
    row = Row(stored, result, folder, where)
    for path in _named_files(row.moved_to(folder)["metadata"]):
        if not _is_inside(path, folder / layout.ATTEMPTS):
            cause = f"{path} leads out of the run's attempts, or is a link. Fix or remove that row."
            raise UsageError(cause, where=where)
    return row


def _is_inside(path: str, folder: Path) -> bool:
    return "\0" not in path and Path(path).is_relative_to(folder) and os.path.realpath(path) == path


def _named_files(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for each in value:
            yield from _named_files(each)
    elif isinstance(value, dict):
        for name, each in value.items():
            if name in _FILES and isinstance(each, str):
                yield each
            elif name not in ("task", "call_figures"):  # the user's own fields, and mere numbers
                yield from _named_files(each)


def _moved(value: Any, places: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {name: _moved(each, places) for name, each in value.items()}
    if isinstance(value, list):
        return [_moved(each, places) for each in value]
    return with_replaced(value, places) if isinstance(value, str) else value
