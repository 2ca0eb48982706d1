"""Reading Claude Code's JSON output as it comes."""

from __future__ import annotations

import json
from typing import Any, BinaryIO

from soma_bench import EventLog
from soma_bench_claude_code._trajectory import Json, as_sdk_message

_USAGE_FIELDS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read_input_tokens",
    "cache_creation_tokens": "cache_creation_input_tokens",
}


class Events(EventLog):
    """Writes each event to the trajectory, and notes how the run ended."""

    def __init__(self, trajectory: BinaryIO) -> None:
        super().__init__(trajectory)
        self.result: Json | None = None
        """The last closing event, which a Claude Code that crashed never prints."""
        self.summaries = 0
        self._replies = 0

    def on_event(self, event: Json, line: bytes) -> None:
        match event:
            case {"type": "result"}:
                self.result = event
            case {"type": "assistant"}:
                self._replies += 1
            case {"type": "system", "subtype": "compact_boundary"}:
                self.summaries += 1
        self.add(**as_sdk_message(event))

    def add(self, /, **fields: Any) -> None:
        """Write one line of the trajectory."""
        self.keep(json.dumps(fields).encode())

    @property
    def steps(self) -> int:
        """The turns that Claude Code counted, or else the messages that it printed."""
        turns = (self.result or {}).get("num_turns")
        return turns if isinstance(turns, int) else self._replies

    @property
    def own_usage(self) -> Json:
        """Claude Code's own count, which nothing is scored by."""
        result = self.result or {}
        usage = result.get("usage") or {}
        found = {ours: usage.get(theirs) for ours, theirs in _USAGE_FIELDS.items()}
        found["total_cost_usd"] = result.get("total_cost_usd")
        return {name: value for name, value in found.items() if value is not None}

    @property
    def denied_tools(self) -> list[str]:
        """The tool of each call that was denied for lack of a permission."""
        denials = (self.result or {}).get("permission_denials") or ()
        return [str(denial.get("tool_name")) for denial in denials]
