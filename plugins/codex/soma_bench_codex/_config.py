"""Codex's `config.toml`: what every run needs, and the user's own settings."""

from __future__ import annotations

from typing import Any

import tomlkit

from soma_bench import Additions, ModelAccess, Option, UsageError, options

Table = dict[str, Any]

TOKEN_VARIABLE = "SOMA_CODEX_TOKEN"

_A_DAY_IN_MS = 24 * 3600 * 1000
DEFAULTS: Table = {
    "approval_policy": "never",
    "sandbox_mode": "danger-full-access",  # the task's sandbox is the confinement
    # A login shell would replace the PATH that the task's activation has set.
    "allow_login_shell": False,
    "shell_environment_policy": {"exclude": [TOKEN_VARIABLE]},
    # Each of these would reach out to the network, or have the provider do so.
    "check_for_update_on_startup": False,
    "web_search": "disabled",
    "analytics": {"enabled": False},
    "feedback": {"enabled": False},
    "otel": {"metrics_exporter": "none"},
    "skills": {"bundled": {"enabled": False}},
    "features": {
        "apps": False,
        "plugins": False,
        "daemon_auto_start": False,
        "daemon_updates": False,
        "shell_snapshot": False,  # it would run the image's profile, for login shells only
        "unbounded_connection_retries": False,  # the proxy decides how long an outage may last
    },
}
# With another value, calls would go past the meter or the run would record something untrue.
_SET_BY_THE_RUN: dict[str, Option[Any]] = {
    "model": options.MODEL,
    "model_provider": options.BASE_URL,
    "model_providers": options.BASE_URL,
    "model_context_window": options.CONTEXT_WINDOW,
}


def check(additions: Additions) -> None:
    """Raise `UsageError` for a setting that would spoil the run, or that TOML cannot hold."""
    flag = options.AGENT_SETTINGS.flag
    for name, option in _SET_BY_THE_RUN.items():
        if name in additions.settings:
            raise UsageError(f"{flag} has `{name}`, which the run sets. Use {option.flag}.")
    if not isinstance(additions.settings.get("mcp_servers", {}), dict):
        raise UsageError(f"{flag}: `mcp_servers` must be a table with each server's name.")
    try:
        tomlkit.dumps(users_config(additions))
    except (TypeError, ValueError):
        where = f"{flag} or {options.MCP_SERVERS.flag}"
        raise UsageError(f"{where} has a null, which Codex's settings cannot hold.") from None


def config_for(model: ModelAccess, additions: Additions, *, has_network: bool) -> Table:
    """All but the model's window."""
    provider = {
        "name": "SOMA Bench",
        "base_url": f"{model.url}/v1",
        "env_key": TOKEN_VARIABLE,
        "wire_api": "responses",
        # The proxy is silent while it retries, and has time limits of its own.
        "stream_idle_timeout_ms": _A_DAY_IN_MS,
    }
    ours = DEFAULTS | {
        "model": model.model,
        "model_provider": "soma",
        "model_providers": {"soma": provider},
        "include_permissions_instructions": has_network,  # they say "Network access is enabled"
    }
    return _layered(ours, users_config(additions))


def users_config(additions: Additions) -> Table:
    """Their settings, with their MCP servers among them."""
    servers = {**additions.settings.get("mcp_servers", {}), **additions.mcp_servers}
    servers = {name: _server(each, additions) for name, each in servers.items()}
    return {**additions.settings, "mcp_servers": servers}


def _server(given: Any, additions: Additions) -> Any:
    """An MCP server in Codex's form, from that or from the JSON that most agents read."""
    if not isinstance(given, dict):
        return given
    server: Table = {"required": True}  # or Codex would go on without one that does not start
    if "command" in given:
        server["env_vars"] = list(additions.variables)  # it hands on only those that are named
    server |= given
    server.pop("type", None)
    if "headers" in server:
        server["http_headers"] = server.pop("headers")
    return server


def _layered(below: Table, above: Table) -> Table:
    table = below | above
    for name in below.keys() & above.keys():
        if isinstance(below[name], dict) and isinstance(above[name], dict):
            table[name] = _layered(below[name], above[name])
    return table
