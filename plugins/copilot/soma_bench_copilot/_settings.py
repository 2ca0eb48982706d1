"""The user's settings and MCP servers, which go into Copilot's empty home."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from soma_bench import Job, UsageError, options
from soma_bench.agent_inputs import read_hooks

_OWN_EVENTS = (
    *("preToolUse", "preMcpToolCall", "postToolUse", "postToolUseFailure", "postResult"),
    *("userPromptSubmitted", "userPromptTransformed", "sessionStart", "sessionEnd", "agentStop"),
    *("subagentStart", "subagentStop", "preCompact", "permissionRequest", "notification"),
    *("prePRDescription", "errorOccurred"),
)
# In Claude Code's form they begin with a capital, and two have other names.
_EVENTS = (
    *_OWN_EVENTS,
    *(name[0].upper() + name[1:] for name in _OWN_EVENTS),
    *("UserPromptSubmit", "Stop"),
)


def check_settings(settings: Mapping[str, Any]) -> None:
    """Raise `UsageError` for what Copilot would ignore."""
    for key in settings.keys() & {"model", "mcpServers"}:
        raise _fault(f"`{key}` has no effect in Copilot's settings. Give it to soma-bench.")
    hook_commands(settings)  # reading them checks them


def hook_commands(settings: Mapping[str, Any]) -> list[str]:
    """The shell line of each hook, in Copilot's own form or in Claude Code's."""
    hooks = read_hooks(settings, _EVENTS)
    return [command for listed in hooks.values() for command in _commands_in(listed)]


def write_settings(job: Job, home: str) -> None:
    """Nothing is written for an arm that adds nothing."""
    if settings := job.additions.settings:
        job.sandbox.write(f"{home}/settings.json", json.dumps(settings).encode())
    if job.additions.mcp_servers:
        servers = {name: _complete(each) for name, each in job.additions.mcp_servers.items()}
        job.sandbox.write(f"{home}/mcp-config.json", json.dumps({"mcpServers": servers}).encode())


def _complete(server: Mapping[str, Any]) -> dict[str, Any]:
    usual = {"type": "stdio", "args": []} if "command" in server else {"type": "http"}
    return {"tools": ["*"], **usual, **server}


def _commands_in(listed: object) -> list[str]:
    if not isinstance(listed, list):
        raise _fault('each event needs a list, such as [{"type": "command", "bash": "..."}].')
    commands = []
    for hook in listed:
        match hook:
            case {"bash": str(command)} | {"command": str(command)}:
                commands.append(command)
            case {"hooks": inner}:
                commands += _commands_in(inner)
    return commands


def _fault(cause: str) -> UsageError:
    return UsageError(cause, where=options.AGENT_SETTINGS.flag)
