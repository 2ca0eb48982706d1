"""A manifest's targets and tasks as records, with the form of each key."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated, Any

from attrs import field, frozen

from soma_bench import Mount, Option, options
from soma_bench.fields import Form, positive_number
from soma_bench.files import user_path

PLAIN_KEYS: dict[str, Option[Any]] = {
    "env": options.AGENT_ENV,
    "settings": options.AGENT_SETTINGS,
    "mcp_servers": options.MCP_SERVERS,
    "extra_body": options.EXTRA_BODY,
    "headers": options.HEADER,
    "base_url": options.BASE_URL,
    "host": options.PROVIDER,
    "prices": options.PRICES,
    "context_window": options.CONTEXT_WINDOW,
    "effort": options.EFFORT,
    "miner_env": options.MINER_ENV,
    "miner_model": options.MINER_MODEL,
    "miner_prices": options.MINER_PRICES,
}
"""The keys of a target that each stand for an option."""


def _found(value: object) -> ValueError:
    return ValueError(f"found {repr(value)[:80]}")


def _text(value: object) -> str:
    # No argument or path can hold a NUL.
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise _found(value)
    return value


def _texts(value: object) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise _found(value)
    return tuple(map(_text, value))


def _task_id(value: object) -> str:
    return str(value) if type(value) is int else _text(value)


def _argv(value: object) -> tuple[str, ...]:
    """A program and its arguments, which may be empty, or numbers."""
    if not isinstance(value, list) or not value:
        raise _found(value)
    if any(type(word) not in (str, int, float) or "\0" in str(word) for word in value):
        raise _found(value)
    return _text(value[0]), *map(str, value[1:])


def _checks(value: object) -> tuple[tuple[str, ...], ...]:
    if not isinstance(value, list) or not value:
        raise _found(value)
    return tuple(map(_argv, value))


def as_path(value: object) -> Path:
    """A path as a manifest gives it, which may still be relative."""
    return user_path(_text(value))


def _mounts(value: object) -> tuple[Mount, ...]:
    """With an empty target where none is given."""
    if isinstance(value, dict):
        return tuple(Mount(as_path(path), _text(target)) for path, target in value.items())
    mounts = []
    for text in _texts(value):
        path, colon, target = text.rpartition(":/")
        mounts.append(Mount(as_path(path), f"/{target}") if colon else Mount(as_path(text), ""))
    return tuple(mounts)


def _line(value: object) -> str:
    return shlex.join(_argv(value)) if isinstance(value, list) else _text(value)


TEXT = Form(_text, hint="give text in quotes, not empty")
COMMAND = Form(_argv, hint='give a list, such as ["agent", "-p"]')
_CHECKS = Form(_checks, hint='give a list of commands, such as [["python3", "verify.py"]]')
_MOUNTS = Form(_mounts, hint='give a list, such as ["hook.py:/opt/hook.py"]')


@frozen(kw_only=True)
class Target:
    """One agent to compare, which becomes an arm. It has a `command` or a `backend`."""

    name: Annotated[str, TEXT]
    command: Annotated[tuple[str, ...], COMMAND] = ()
    backend: Annotated[str | None, TEXT] = None
    provider: Annotated[str | None, TEXT] = None
    model: Annotated[str | None, TEXT] = None
    api_key_env: Annotated[str | None, TEXT] = None
    revision: Annotated[str | None, TEXT] = None
    miner: Annotated[str | None, TEXT] = None
    proxy: Annotated[str | None, Form(_line, hint="give its command line")] = None
    options: dict[str, Any] = field(factory=dict)
    """By the options' names, with what `PLAIN_KEYS` gave."""
    mounts: Annotated[tuple[Mount, ...], _MOUNTS] = ()
    programs: Annotated[tuple[str, ...], Form(_texts, hint="give a list of paths")] = ()


@frozen(kw_only=True)
class ManifestTask:
    """One task, as the manifest has it."""

    id: Annotated[str, Form(_task_id, hint="give text")]
    prompt: Annotated[str, TEXT]
    checks: Annotated[tuple[tuple[str, ...], ...], _CHECKS]
    cwd: Annotated[Path, Form(as_path, hint="give a folder's path")] = Path()
    # The default is a float like every other value, since stored hashes tell 300 from 300.0.
    timeout_seconds: Annotated[float, Form(positive_number)] = 300.0
    protected_paths: Annotated[tuple[str, ...], Form(_texts, hint="give a list of paths")] = ()
    expected_text: str | None = None
    image: Annotated[str | None, TEXT] = None
