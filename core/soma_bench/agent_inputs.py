"""Reading what the user gives an agent, and keeping the real key out of it."""

from __future__ import annotations

import difflib
import json
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from soma_bench import options
from soma_bench._errors import UsageError
from soma_bench._model.additions import Additions
from soma_bench._model.option import Option
from soma_bench._model.sandbox import Mount
from soma_bench._model.settings import Settings
from soma_bench.files import loads, path_sha256
from soma_bench.variables import holds_key, read_variable

__all__ = [
    "check_spelling",
    "content_sha256",
    "read_additions",
    "read_hooks",
    "read_variables",
    "refuse_key",
]

_SERVER_KEYS = ("command", "args", "env", "url")
_PROXY_VARIABLES = ("OPENAI_BASE_URL", "OPENAI_API_KEY", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY")


def read_additions(settings: Settings) -> Additions:
    """From the options in `options.FOR_AGENTS`. A fault in one is a `UsageError`."""
    flag = options.AGENT_MOUNT.flag
    return Additions(
        mounts=tuple(Mount.parse(text, flag) for text in settings[options.AGENT_MOUNT]),
        variables=read_variables(options.AGENT_ENV, settings),
        settings=_object(options.AGENT_SETTINGS, settings),
        mcp_servers=_mcp_servers(settings),
    )


def read_variables(option: Option[tuple[str, ...]], settings: Settings) -> dict[str, str]:
    """Of an option whose values are `NAME[=VALUE]`. A bare name takes the user's own value."""
    variables = {}
    for text in settings[option]:
        name = text.partition("=")[0]
        origin = f"{option.flag} {name}"
        if name in _PROXY_VARIABLES:
            raise UsageError(f"{origin}: this is set for the agent, to point at the proxy.")
        _, variables[name] = read_variable(text, option.flag, settings)
        refuse_key(variables[name], origin, settings)
    return variables


def read_hooks(settings: Mapping[str, Any], events: Sequence[str]) -> dict[str, Any]:
    """The `hooks` of an agent's settings, or a `UsageError` if the agent would ignore them.

    A later release may have more `events`, so only a name that is close to one is an error.
    """
    where = options.AGENT_SETTINGS.flag
    for key in settings:
        if key in events:
            raise UsageError(f"`{key}` belongs under `hooks`.", where=where)
        check_spelling(key, ["hooks"])
    hooks = settings.get("hooks", {})
    if not isinstance(hooks, dict):
        raise UsageError("`hooks` must be an object with a list for each event.", where=where)
    for event in hooks:
        check_spelling(event, events)
    if hooks and settings.get("disableAllHooks"):
        raise UsageError("`disableAllHooks` switches these hooks off. Remove it.", where=where)
    return hooks


def check_spelling(key: str, known: Sequence[str]) -> None:
    """Raise `UsageError` if a key of the agent's settings is almost one of those known."""
    if key not in known and (near := difflib.get_close_matches(key, known, 1, cutoff=0.8)):
        cause = f"the agent does not know {key!r}. Did you mean {near[0]}?"
        raise UsageError(cause, where=options.AGENT_SETTINGS.flag)


def refuse_key(text: str, origin: str, settings: Settings) -> None:
    """Raise `UsageError` if the text holds a model's key."""
    if holds_key(text, settings):
        raise UsageError(
            f"{origin} would hand the agent your real key. The agent has a token of its own."
        )


def content_sha256(path: Path) -> str:
    """A hash of a file or folder that an agent is given, so that an edit refuses a resume."""
    try:
        if not path.is_dir() and not path.is_file():  # reading a pipe would never end
            raise UsageError("only files and folders can be mounted.", where=path)
        return path_sha256(path)
    except OSError as error:
        raise UsageError(f"cannot be read: {error.strerror}", where=error.filename) from None


def _object(option: Option[str | None], settings: Settings) -> dict[str, Any]:
    text = settings[option] or "{}"
    refuse_key(text, option.flag, settings)
    try:
        value = _json_or_toml(text.removeprefix("\ufeff"))
    except ValueError as error:
        raise UsageError(f"{option.flag} is not JSON or TOML: {error}. Give an object.") from None
    if not isinstance(value, dict):
        raise UsageError(f"{option.flag} must be a JSON object.")
    return value


def _json_or_toml(text: str) -> Any:
    """Some agents keep their settings in TOML, and a user should not have to rewrite those."""
    if text.lstrip().startswith("{") or "=" not in text:
        return loads(text)
    # The shell's `$(cat FILE)` leaves half of a last CRLF. Dates become text, as in JSON.
    return loads(json.dumps(tomllib.loads(text.strip()), default=str))


def _mcp_servers(settings: Settings) -> dict[str, Any]:
    servers = _object(options.MCP_SERVERS, settings)
    if isinstance(servers.get("mcpServers"), dict):  # as in the agents' own files
        servers = servers["mcpServers"]
    for name, server in servers.items():
        where = f"{options.MCP_SERVERS.flag}: the server {name!r}"
        if not _is_server(server):
            raise UsageError(
                f"{where} needs `command` as text, with any `args` as a list and `env` as an "
                "object, or `url`."
            )
        for value in (*server.get("args", ()), *server.get("env", {}).values()):
            if not isinstance(value, str):  # agents skip such a server
                raise UsageError(f"{where} has a value in `args` or `env` that is not in quotes.")
        # Each agent has further keys of its own.
        for key in server.keys() - _SERVER_KEYS:
            if near := difflib.get_close_matches(key, _SERVER_KEYS, 1, cutoff=0.75):
                raise UsageError(f"{where} has the unknown key {key!r}. Did you mean {near[0]}?")
    return servers


def _is_server(server: object) -> bool:
    match server:
        case {"command": str(target), **rest} | {"url": str(target), **rest} if target:
            arguments, variables = rest.get("args", []), rest.get("env", {})
            return isinstance(arguments, list) and isinstance(variables, dict)
    return False
