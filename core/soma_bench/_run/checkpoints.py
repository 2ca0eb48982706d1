"""The checkpoint in an attempt's folder, which saves a finished agent from being paid twice."""

from __future__ import annotations

import contextlib
import shutil
from pathlib import Path

from soma_bench import layout
from soma_bench._errors import InfrastructureError
from soma_bench._model.results import Result
from soma_bench._model.tasks import Attempt
from soma_bench.files import dumps, file_sha256, loads, write_atomically
from soma_bench.layout import AttemptFolder


def is_paid_for(run_folder: Path, attempt: Attempt) -> bool:
    """Whether only grading is left."""
    folder = AttemptFolder(run_folder / attempt.folder)
    return attempt.patch is not None or folder.checkpoint.exists()


def save(folder: AttemptFolder, result: Result) -> None:
    """Keep the result as it is before grading."""
    write_atomically(folder.checkpoint, dumps(result.to_row()))


def resume(folder: AttemptFolder, run_folder: Path) -> Result:
    """The result before grading, with any earlier grader's evidence gone."""
    result = Result.from_row(loads(folder.checkpoint.read_bytes()), str(run_folder))
    is_intact = folder.patch.is_file() and file_sha256(folder.patch) == result.capture.sha256
    if result.capture.status == "captured" and not is_intact:
        raise InfrastructureError(
            f"{folder.patch} is not the patch that the agent made. Restore it, or remove "
            f"{folder.checkpoint} to run the agent again.",
            retryable=False,
        )
    agents_work = {folder.patch, folder.left_out_patch, folder.outputs}
    for path in set(folder.evidence.glob("*")) - agents_work:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    return result


def start_afresh(folder: AttemptFolder) -> None:
    """Keep what an earlier try left under `earlier/`, since its calls were paid for."""
    with contextlib.suppress(OSError):
        folder.evidence.rmdir()  # empty, if the last try never began
    left = set(folder.path.glob("*")) - {folder.path / layout.EARLIER}
    if left:
        target = layout.next_earlier_folder(folder.path)
        target.mkdir(parents=True)
        # The checkpoint goes first, so that a crash never leaves it without its patch.
        for path in sorted(left, key=lambda path: path != folder.checkpoint):
            path.rename(target / path.name)
    folder.evidence.mkdir(parents=True)
