"""Reading Copilot's JSON output as it comes."""

from __future__ import annotations

from typing import Any, BinaryIO

from soma_bench import EventLog

_NOT_CONNECTED = ("failed", "needs-auth")


class Events(EventLog):
    """Copies each event to the trajectory, and notes how the run ended."""

    def __init__(self, trajectory: BinaryIO) -> None:
        super().__init__(trajectory)
        self.steps = 0
        """The turns of the agent and of its sub-agents."""
        self.result: dict[str, Any] | None = None
        """The closing event, which a Copilot that crashed never prints."""
        self.aborted = False
        """The agent itself was interrupted, and not one of its sub-agents."""
        self.warning: str | None = None
        """The type of the last warning."""
        self.failed_servers: list[str] = []
        self._errors: dict[str, str] = {}

    @property
    def error(self) -> str | None:
        """Why the session failed, or else why its last failed model call did."""
        return self._errors.get("session.error") or self._errors.get("model.call_failure")

    def on_event(self, event: dict[str, Any], line: bytes) -> None:
        self.keep(line)
        data = event["data"] if isinstance(event.get("data"), dict) else {}
        match event.get("type"):
            case "result":
                self.result = event
            case "assistant.turn_start":
                self.steps += 1
            case "abort" if not event.get("agentId"):
                self.aborted = True
            case "session.mcp_server_status_changed" if data.get("status") in _NOT_CONNECTED:
                self.failed_servers.append(str(data.get("serverName")))
            case "session.warning":
                self.warning = str(data.get("warningType"))
            case "session.error" | "model.call_failure" as kind:
                self._errors[kind] = str(data.get("message") or data.get("errorMessage") or "")
