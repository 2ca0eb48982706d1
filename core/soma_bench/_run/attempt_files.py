"""An attempt's folder, with the checkpoint that saves a finished agent from being paid twice."""

from __future__ import annotations

import contextlib
import hashlib
import shutil
from pathlib import Path

from soma_bench._model.errors import InfrastructureError
from soma_bench._model.results import Result
from soma_bench._model.tasks import Attempt
from soma_bench.files import dumps, loads, write_atomically
from soma_bench.patches._capture import LEFT_OUT


class AttemptFiles:
    def __init__(self, run_folder: Path, attempt: Attempt, place: str | None = None) -> None:
        self.run_folder = run_folder
        self.folder = run_folder / (place or attempt.folder)
        self.evidence = self.folder / "patch-eval"
        self.patch = self.evidence / "agent.patch"
        self.left_out = self.evidence / LEFT_OUT
        self.outputs = self.evidence / "workspace-snapshot"
        self._checkpoint = self.folder / "agent-result.json"

    @property
    def has_checkpoint(self) -> bool:
        return self._checkpoint.exists()

    def save_checkpoint(self, result: Result) -> None:
        write_atomically(self._checkpoint, dumps(result.to_row()))

    def forget_checkpoint(self) -> None:
        self._checkpoint.unlink(missing_ok=True)

    def resume(self) -> Result:
        """The result before grading, with any earlier grader's evidence gone."""
        result = Result.from_row(loads(self._checkpoint.read_bytes()), str(self.run_folder))
        if result.capture.status == "captured":
            patch = self.patch.read_bytes() if self.patch.is_file() else None
            if patch is None or hashlib.sha256(patch).hexdigest() != result.capture.sha256:
                raise InfrastructureError(
                    f"{self.patch} is not the patch that the agent made. Restore it, or remove "
                    f"{self._checkpoint} to run the agent again.",
                    retryable=False,
                )
        for path in set(self.evidence.glob("*")) - {self.patch, self.left_out, self.outputs}:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        return result

    def start_afresh(self) -> None:
        """Keep what an earlier try left under `earlier/`, since its calls were paid for."""
        earlier = self.folder / "earlier"
        with contextlib.suppress(OSError):
            self.evidence.rmdir()  # empty, if the last try never began
        if left := set(self.folder.glob("*")) - {earlier}:
            numbers = (int(path.name) for path in earlier.glob("*") if path.name.isdecimal())
            target = earlier / str(max(numbers, default=0) + 1)
            target.mkdir(parents=True)
            for path in sorted(left, key=lambda path: path != self._checkpoint):
                path.rename(target / path.name)
        self.evidence.mkdir(parents=True)
