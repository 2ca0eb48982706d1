"""Reading an agent's JSON output as it comes, in constant memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, BinaryIO

from soma_bench._model.output import LineSplitter
from soma_bench.files import loads


class EventLog(ABC):
    """A `watch` for `Job.run` that reads one JSON object a line, and keeps a bounded trajectory."""

    longest_line = 8 << 20
    largest_trajectory = 128 << 20

    def __init__(self, trajectory: BinaryIO) -> None:
        self.left_out = 0
        """Lines that are missing from the trajectory because of its size limits."""
        self._trajectory = trajectory
        self._room = self.largest_trajectory
        self._lines = LineSplitter(self._read, limit=self.longest_line, on_too_long=self._leave_out)

    @abstractmethod
    def on_event(self, event: dict[str, Any], line: bytes) -> None:
        """Called with each object and the line that held it. Other lines are skipped."""

    def keep(self, line: bytes) -> None:
        """Add a line to the trajectory, if there is room for it."""
        if len(line) < self._room:
            self._room -= len(line) + 1
            self._trajectory.write(line + b"\n")
            self._trajectory.flush()
        else:
            self._leave_out()

    def __call__(self, chunk: bytes) -> None:
        self._lines(chunk)

    def end_line(self) -> None:
        """Read a last line that has no line break."""
        self._lines.end_line()

    def _leave_out(self) -> None:
        self.left_out += 1

    def _read(self, line: bytes) -> None:
        if not line.lstrip().startswith(b"{"):
            return
        try:
            event = loads(line)
        except ValueError:
            return
        self.on_event(event, line)
