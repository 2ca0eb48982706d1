"""The user's settings and MCP servers, merged into the gateway's configuration."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from soma_bench import Additions, UsageError, options

# They lead OpenClaw to the proxy, and its tools to the task's sandbox.
_RESERVED = (
    *("models", "gateway", "agents.entries", "agents.defaults.model", "agents.defaults.sandbox"),
    *("tools.elevated", "tools.exec.host", "plugins.enabled", "plugins.entries.soma-host"),
)

# What OpenClaw logs when it goes on without a plugin, and what the user is told then.
_PLUGIN_FAULTS = {
    r"\[plugins\] (\S+ failed during .{0,400})": "{}. Correct it, or remove it.",
    r"plugins\.(?:allow|entries\.\S+): plugin (?:not found|not installed|removed): (\S+)": (
        "{} was not found. Correct its id, or name its folder in `plugins.load.paths`."
    ),
    r'plugins\.allow: "(\S+)" is not a plugin': "{} is a command. Name the plugin that has it.",
    r"plugin (\S+: blocked plugin candidate: .{0,400})": "{}. Correct it, or remove it.",
    r"plugins\.load\.paths: Configured plugin load path .*?: (.+?)\. Uninspected": (
        f"folder {{}} cannot be read. Mount it with {options.AGENT_MOUNT.flag}."
    ),
}


def check_settings(settings: Mapping[str, Any], above: str = "") -> None:
    """Raise `UsageError` for one that the backend decides. OpenClaw itself checks the rest."""
    for key, value in settings.items():
        name = above + key
        holds_reserved = any(each.startswith(f"{name}.") for each in _RESERVED)
        if name in _RESERVED or (holds_reserved and not isinstance(value, dict)):
            cause = f"the backend decides `{name}`. Remove it."
            raise UsageError(cause, where=options.AGENT_SETTINGS.flag)
        if isinstance(value, dict):
            check_settings(value, f"{name}.")
    if above == "plugins.":
        _check_all_are_allowed(settings)


def plugin_paths(settings: Mapping[str, Any]) -> list[str]:
    """The folders of the user's own plugins."""
    match settings:
        case {"plugins": {"load": {"paths": list(paths)}}}:
            return [str(path) for path in paths]
    return []


def plugin_faults(log: str) -> list[str]:
    """A message for each plugin that a gateway with this log has started without."""
    faults = {
        f"OpenClaw's plugin {message.format(found)}"
        for pattern, message in _PLUGIN_FAULTS.items()
        for found in re.findall(pattern, log)
    }
    return sorted(faults)


def _check_all_are_allowed(plugins: Mapping[str, Any]) -> None:
    match plugins.get("load"), plugins.get("allow") or []:
        case {"paths": list(paths)}, list(allowed) if len(allowed) < len(paths):
            cause = "a plugin in `plugins.load` would be ignored. List each id in `plugins.allow`."
            raise UsageError(cause, where=options.AGENT_SETTINGS.flag)


def with_additions(config: Mapping[str, Any], additions: Additions) -> dict[str, Any]:
    """The same as before for an arm that adds nothing."""
    if additions.mcp_servers:
        servers = {name: _as_openclaws(each) for name, each in additions.mcp_servers.items()}
        # Their tools must be allowed both to the agent and in its sandboxed session.
        allowed = {"allow": ["bundle-mcp"], "sandbox": {"tools": {"alsoAllow": ["bundle-mcp"]}}}
        config = _merged(config, {"mcp": {"servers": servers}, "tools": allowed})
    return _merged(config, additions.settings)


def _as_openclaws(server: Mapping[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in server.items() if name != "type"}
    if "url" in server and server.get("type") != "sse":
        fields.setdefault("transport", "streamable-http")
    return fields


def _merged(base: Mapping[str, Any], addition: Mapping[str, Any]) -> dict[str, Any]:
    """Lists add up, so that the user's plugins and tools come beside the backend's own."""
    result = dict(base)
    for name, value in addition.items():
        match result.get(name), value:
            case dict(ours), dict(theirs):
                result[name] = _merged(ours, theirs)
            case list(ours), list(theirs):
                result[name] = ours + theirs
            case _:
                result[name] = value
    return result
