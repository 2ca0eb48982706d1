"""Running a manifest's command target."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attrs import frozen

from soma_bench import Ending, Job, Mount, Option, Settings, Task, UsageError
from soma_bench.files import folder_sha256

# A manifest sets these for each arm. They are no flags, so no component declares them.
COMMAND = Option[tuple[str, ...]]("target_command", str, (), "", multiple=True)
MOUNTS = Option[tuple[Path, ...]]("target_mounts", Path, (), "", multiple=True)
REVISION = Option[str | None]("target_revision", str, None, "")


@frozen
class TargetAgent:
    command: tuple[str, ...]
    mounts: tuple[Path, ...]
    revision: str | None

    @classmethod
    def of(cls, settings: Settings) -> TargetAgent:
        if not settings[COMMAND]:
            raise UsageError("Only `soma-bench compare` runs targets. Use --backend command.")
        return cls(settings[COMMAND], settings[MOUNTS], settings[REVISION])

    def describe(self) -> dict[str, Any]:
        paths = [*scripts_in(self.command), *self.mounts]
        hashes = {str(path): _sha256(path) for path in paths}
        return {"version": self.revision, "command": list(self.command), "files": hashes}

    def prepare(self, task: Task) -> Sequence[Mount]:
        return [Mount(path.resolve(), str(path)) for path in self.mounts]

    def solve(self, job: Job) -> Ending:
        env = job.model.env if job.model else {}
        return Ending.of(job.run([*self.command, job.prompt], env=env))


def scripts_in(command: Sequence[str]) -> list[Path]:
    """The text files that a command names by absolute path: its wrapper, not its interpreter."""

    def is_script(path: Path) -> bool:
        try:
            if not (path.is_absolute() and path.is_file()):
                return False
            with path.open("rb") as file:
                return b"\0" not in file.read(1024)
        except OSError:
            return False

    return list(filter(is_script, map(Path, command)))


def _sha256(path: Path) -> str:
    if path.is_dir():
        return folder_sha256(path, exclude=(".git",))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
