"""Which revision of each dataset on the Hub is to be read, and which one was."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from attrs import evolve

from soma_bench import Settings, Task, UsageError, terminal
from soma_bench_huggingface._options import REVISION


class Revisions:
    """For one loading of tasks, which may join several datasets."""

    def __init__(self, location: Path | str, settings: Settings) -> None:
        self._wanted: dict[str, str] = {}
        self._read: dict[str, str] = {}
        self._location = str(location)
        self._is_for_location = False
        for value in settings[REVISION]:
            name, _, revision = value.rpartition("@")
            self._wanted[name or self._location] = revision
            self._is_for_location |= not name

    def wanted(self, name: str) -> str | None:
        """The revision that the user or the run's folder asks for. None is the newest."""
        return self._wanted.get(name) or None

    def note(self, name: str, commit: str) -> None:
        """Say which commit of a dataset is being read."""
        self._read[name] = commit

    def recorded_in(self, tasks: Sequence[Task]) -> list[Task]:
        """The tasks with those commits in their `info`, from which a run's folder keeps them."""
        if self._is_for_location and self._location not in self._read:
            raise UsageError(
                f"{self._location} is not read from Hugging Face, so it has no {REVISION.flag}."
            )
        # Not an error, since a resumed run brings its revisions and may now read a local copy.
        for name in sorted(self._wanted.keys() - self._read.keys()):
            terminal.say(f"The revision of {name} is not used, because that dataset was not read.")
        if not self._read:
            return list(tasks)
        pins = [f"{name}@{commit}" for name, commit in self._read.items()]
        return [evolve(task, info={**task.info, REVISION.name: pins}) for task in tasks]
