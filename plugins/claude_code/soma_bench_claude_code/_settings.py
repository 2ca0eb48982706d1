"""Checking the user's settings for Claude Code, which ignores a faulty file without a word."""

from __future__ import annotations

import fnmatch
from collections.abc import Mapping
from typing import Any

from soma_bench import UsageError, options
from soma_bench.agent_inputs import check_spelling, read_hooks
from soma_bench_claude_code import _options

_WITHOUT_EFFECT = {
    "model": "The run decides the model.",
    "apiKeyHelper": "The agent has a token of its own.",
    "mcpServers": f"Give servers with {options.MCP_SERVERS.flag}, or a manifest's `mcp_servers`.",
}
_EVENTS = (
    *("PreToolUse", "PostToolUse", "PostToolUseFailure", "PostToolBatch", "UserPromptSubmit"),
    *("SessionStart", "SessionEnd", "Stop", "StopFailure", "SubagentStart", "SubagentStop"),
    *("PreCompact", "PostCompact", "PermissionRequest", "PermissionDenied", "Notification"),
    "Setup",
)


def check_settings(settings: Mapping[str, Any]) -> None:
    """Raise `UsageError` for what would have no effect, or would lead away from the proxy."""
    for key in settings:
        if key in _WITHOUT_EFFECT:
            raise _fault(f"`{key}` has no effect here. {_WITHOUT_EFFECT[key]}")
        check_spelling(key, ("env", "permissions"))
    variables = settings.get("env", {})
    if not isinstance(variables, dict):
        raise _fault("`env` must be an object with each variable's value.")
    for name in variables:
        if any(fnmatch.fnmatchcase(name, each) for each in _options.RESERVED_VARIABLES):
            raise _fault(f"`env` sets {name}, which the backend decides. Remove it.")
    hook_commands(settings)  # reading them checks them


def hook_commands(settings: Mapping[str, Any]) -> list[str]:
    """The shell line of each hook that has one."""
    commands = []
    for event, groups in read_hooks(settings, _EVENTS).items():
        for hook in _hooks_of(event, groups):
            match hook:
                case {"type": "command", "command": str(command)}:
                    commands.append(command)
                case {"type": str(kind)} if kind != "command":
                    pass
                case _:
                    raise _fault(f'a hook of {event} needs "type": "command" and its "command".')
    return commands


def _hooks_of(event: str, groups: Any) -> list[Any]:
    if isinstance(groups, list) and all(map(_is_group, groups)):
        return [hook for group in groups for hook in group["hooks"]]
    raise _fault(f'hooks.{event} must be a list such as [{{"matcher": "Bash", "hooks": [...]}}].')


def _is_group(group: object) -> bool:
    return isinstance(group, dict) and isinstance(group.get("hooks"), list)


def _fault(cause: str) -> UsageError:
    return UsageError(cause, where=options.AGENT_SETTINGS.flag)
