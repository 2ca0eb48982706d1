"""A JSON Lines file that only ever holds whole lines, whenever we die or the disk fills."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonlines

from soma_bench._errors import UsageError
from soma_bench.files import json_lines, loads


class Journal:
    """Appends from any thread. Only the holder of the folder's lock may write to one."""

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self.path = path
        self._read_only = read_only
        self._lock = threading.Lock()

    def recover(self) -> Iterator[tuple[int, Any]]:
        """Each line's number and value. A last line that was cut short is dropped."""
        if not self.path.exists():
            if self._read_only:
                return
            self.path.touch(0o600)
        with self.path.open("rb" if self._read_only else "a+b") as file:
            file.seek(0)
            for number, line in enumerate(file, 1):
                is_whole = line.endswith(b"\n")
                try:
                    for value in jsonlines.Reader([line], loads=loads).iter(skip_empty=True):
                        yield number, value
                except jsonlines.InvalidLineError as error:
                    if is_whole:
                        cause = f"{error.__cause__ or error}. Mend or remove that line."
                        raise UsageError(cause, where=f"{self.path}:{number}") from error
                    if not self._read_only:
                        file.truncate(file.tell() - len(line))
                    return
                if not is_whole:
                    if self._read_only:
                        return  # a run that is going may be about to end the line
                    file.write(b"\n")

    def append(self, value: object, *, durable: bool = False) -> None:
        """Add a line, or raise `OSError` and add nothing. A `durable` one survives a power cut."""
        line = json_lines([value])
        with self._lock, self.path.open("ab", buffering=0) as file:
            size = file.tell()
            try:
                while line:
                    line = line[file.write(line) :]
                if durable:
                    os.fsync(file.fileno())
            except OSError:
                file.truncate(size)
                raise
