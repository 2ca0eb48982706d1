"""Reading Codex's JSON output as it comes."""

from __future__ import annotations

from typing import Any, BinaryIO

from soma_bench import EventLog


class Events(EventLog):
    """Writes each event to the trajectory, and notes how the run ended."""

    def __init__(self, trajectory: BinaryIO) -> None:
        super().__init__(trajectory)
        self.thread_id: str | None = None
        self.has_completed = False
        self.error: str | None = None
        """Why its turn failed. Other events named `error` tell of retries, or are only notices."""

    def on_event(self, event: dict[str, Any], line: bytes) -> None:
        match event:
            case {"type": "thread.started", "thread_id": str(thread_id)}:
                self.thread_id = self.thread_id or thread_id
            case {"type": "turn.started"}:
                self.has_completed, self.error = False, None
            case {"type": "turn.completed"}:
                self.has_completed = True
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                self.error = message
        self.keep(line)
