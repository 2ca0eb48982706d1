"""A JSON Lines file that only ever holds whole lines, whenever we die or the disk fills."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from soma_bench._model.errors import UsageError
from soma_bench.files import dumps, loads


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()

    def recover(self) -> Iterator[tuple[int, Any]]:
        """Each line's number and value. A last line that was cut short is removed."""
        if not self.path.exists():
            self.path.touch(0o600)
        with self.path.open("a+b") as file:
            file.seek(0)
            for number, line in enumerate(file, 1):
                ended = line.endswith(b"\n")
                try:
                    if line.strip():
                        yield number, loads(line)
                except ValueError as error:
                    if ended:
                        remedy = "Mend or remove that line."
                        raise UsageError(f"{self.path}:{number}: {error}. {remedy}") from error
                    file.truncate(file.tell() - len(line))
                    return
                if not ended:
                    file.write(b"\n")

    def append(self, value: object, *, durable: bool = False) -> None:
        line = dumps(value) + b"\n"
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
