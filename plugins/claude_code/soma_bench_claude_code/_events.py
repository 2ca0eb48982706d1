"""Reading Claude Code's JSON output as it comes."""

from __future__ import annotations

import json
from typing import Any, BinaryIO

from soma_bench import EventLog, HookRuns
from soma_bench_claude_code._trajectory import Json, as_sdk_message

_USAGE_FIELDS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read_input_tokens",
    "cache_creation_tokens": "cache_creation_input_tokens",
}
_NOT_CONNECTED = ("failed", "needs-auth")


class Events(EventLog):
    """Writes each event to the trajectory, and notes how the run ended."""

    def __init__(self, trajectory: BinaryIO) -> None:
        super().__init__(trajectory)
        self.results: list[Json] = []
        """The closing events. A task that ends in the background starts the agent once more."""
        self.summaries = 0
        self.hook_runs = HookRuns()
        self.failed_servers: tuple[str, ...] = ()
        self._replies = 0

    def on_event(self, event: Json, line: bytes) -> None:
        match event:
            case {"type": "result"}:
                self.results.append(event)
            case {"type": "assistant"}:
                self._replies += 1
            case {"type": "system", "subtype": "compact_boundary"}:
                self.summaries += 1
            case {"type": "system", "subtype": "hook_response"}:
                # With exit code 2 a hook blocks the tool call on purpose.
                worked = event.get("outcome") == "success" or event.get("exit_code") == 2
                self.hook_runs = self.hook_runs.with_one(worked=worked)
            case {"type": "system", "subtype": "init", "mcp_servers": list(servers)}:
                failed = [each for each in servers if each.get("status") in _NOT_CONNECTED]
                failed += event.get("mcp_server_errors") or ()  # it refused their settings
                self.failed_servers = tuple(str(each.get("name")) for each in failed)
        self.add(**as_sdk_message(event))

    def add(self, /, **fields: Any) -> None:
        """Write one line of the trajectory."""
        self.keep(json.dumps(fields).encode())

    @property
    def result(self) -> Json | None:
        """The last closing event, which a Claude Code that crashed never prints."""
        return self.results[-1] if self.results else None

    @property
    def steps(self) -> int:
        """The turns that Claude Code counted, or else the messages that it printed."""
        return sum(result.get("num_turns") or 0 for result in self.results) or self._replies

    @property
    def own_usage(self) -> Json:
        """Claude Code's own count, which nothing is scored by."""
        usages = [result["usage"] for result in self.results if result.get("usage")]
        if not usages:
            return {}
        found = {
            ours: sum(usage.get(theirs) or 0 for usage in usages)
            for ours, theirs in _USAGE_FIELDS.items()
        }
        cost = self.results[-1].get("total_cost_usd")  # unlike the counts, it runs on
        return found if cost is None else found | {"total_cost_usd": cost}

    @property
    def denied_tools(self) -> list[str]:
        """The tool of each call that was denied for lack of a permission."""
        denials = [each for result in self.results for each in result.get("permission_denials", ())]
        return [str(denial.get("tool_name")) for denial in denials]
