"""Reading Copilot's JSON output as it comes."""

from __future__ import annotations

from collections.abc import Iterable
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
        self._servers: dict[str, list[str]] = {}
        """Each status that an MCP server has had."""
        self._errors: dict[str, str] = {}

    @property
    def error(self) -> str | None:
        """Why the session failed, or else why its last failed model call did."""
        return self._errors.get("session.error") or self._errors.get("model.call_failure")

    def failed_servers(self, given: Iterable[str]) -> tuple[str, ...]:
        """Those that the agent worked without. Copilot never names one with faulty settings."""

        def has_failed(name: str) -> bool:
            if name not in self._servers:
                return self.steps > 0
            return any(status in _NOT_CONNECTED for status in self._servers[name])

        return tuple(filter(has_failed, given))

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
            case "session.mcp_server_status_changed":
                name, status = str(data.get("serverName")), str(data.get("status"))
                self._servers.setdefault(name, []).append(status)
            case "session.warning":
                self.warning = str(data.get("warningType"))
            case "session.error" | "model.call_failure" as kind:
                self._errors[kind] = str(data.get("message") or data.get("errorMessage") or "")
