"""Reading Copilot's JSON output as it comes, in constant memory."""

from __future__ import annotations

from typing import Any, BinaryIO

from soma_bench import LineSplitter
from soma_bench.files import loads

LONGEST_LINE = 8 << 20
LARGEST_TRAJECTORY = 128 << 20


class Events:
    """A sink for stdout that copies each event to the trajectory and notes how the run ended."""

    def __init__(self, trajectory: BinaryIO) -> None:
        self.steps = 0
        """The turns of the agent and of its sub-agents."""
        self.left_out = 0
        """Lines that are missing from the trajectory because of its size limits."""
        self.result: dict[str, Any] | None = None
        """The closing event, which a Copilot that crashed never prints."""
        self.aborted = False
        """The agent itself was interrupted, and not one of its sub-agents."""
        self.warning: str | None = None
        """The type of the last warning."""
        self._trajectory = trajectory
        self._room = LARGEST_TRAJECTORY
        self._lines = LineSplitter(self._read, limit=LONGEST_LINE, on_too_long=self._leave_out)
        self._errors: dict[str, str] = {}

    @property
    def error(self) -> str | None:
        """Why the session failed, or else why its last failed model call did."""
        return self._errors.get("session.error") or self._errors.get("model.call_failure")

    def __call__(self, chunk: bytes) -> None:
        self._lines(chunk)

    def end_line(self) -> None:
        """Read a last line that has no line break."""
        self._lines.end_line()

    def _leave_out(self) -> None:
        self.left_out += 1

    def _read(self, line: bytes) -> None:
        if not line.lstrip().startswith(b"{"):  # Copilot prints plain text too
            return
        try:
            event = loads(line)
        except ValueError:
            return
        self._note(event)
        if len(line) < self._room:
            self._room -= len(line) + 1
            self._trajectory.write(line + b"\n")
            self._trajectory.flush()
        else:
            self._leave_out()

    def _note(self, event: dict[str, Any]) -> None:
        data = event["data"] if isinstance(event.get("data"), dict) else {}
        match event.get("type"):
            case "result":
                self.result = event
            case "assistant.turn_start":
                self.steps += 1
            case "abort" if not event.get("agentId"):
                self.aborted = True
            case "session.warning":
                self.warning = str(data.get("warningType"))
            case "session.error" | "model.call_failure" as kind:
                self._errors[kind] = str(data.get("message") or data.get("errorMessage") or "")
