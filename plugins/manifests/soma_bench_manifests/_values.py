"""An option's value as a manifest writes it, turned into what its flag would take."""

from __future__ import annotations

import contextlib
import difflib
import json
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from soma_bench import Mount, Option, Role, UsageError, options
from soma_bench.files import read_json, read_text
from soma_bench_manifests._entries import as_path

Values = dict[Option[Any], Any]

OBJECTS = (options.AGENT_SETTINGS, options.MCP_SERVERS, options.EXTRA_BODY)
"""These take JSON, which a manifest may also give as the path of a file."""
_PRICE_LISTS = (options.PRICES, options.MINER_PRICES)


def named(name: str, offered: Iterable[Option[Any]]) -> Option[Any]:
    """The option of this name, or a `UsageError` with the nearest."""
    known = {option.name: option for option in offered if not option.secret}
    if name in known:
        return known[name]
    near = difflib.get_close_matches(name, known, 1)
    hint = f"Did you mean {near[0]}?" if near else f"It has: {', '.join(sorted(known))}."
    raise UsageError(f"it has no option {name!r}. {hint}")


def as_flag(option: Option[Any], value: Any, folder: Path) -> Any:
    """Checked, and with its paths taken from the manifest's folder."""
    if value is None:
        return None
    if option in OBJECTS:
        return _json_text(option, value, folder)
    if option.kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, Mapping):
        value = _from_object(option, value)
    items = value if option.multiple and isinstance(value, list) else [value]
    if any(isinstance(item, list | dict | None) or "\0" in str(item) for item in items):
        raise UsageError(f"{option.name} takes text, a number, or true or false.")
    items = [_located(option, item, folder) for item in items]
    value = items if option.multiple else items[0]
    option.parse(value, option.name)
    return value


def _json_text(option: Option[Any], value: Any, folder: Path) -> str:
    if isinstance(value, str):
        value = _object_in(value, folder)
    if not isinstance(value, dict):
        raise UsageError(f"{option.name} takes an object, or the path of a file with one.")
    return json.dumps(value, default=str)  # TOML has dates


def _object_in(text: str, folder: Path) -> Any:
    """The text is JSON, as for the flag, or the path of a file of JSON or TOML."""
    if not text.strip() or "\0" in text:
        return None
    try:
        if text.lstrip().startswith("{"):
            return json.loads(text)
        path = folder / as_path(text)
        return tomllib.loads(read_text(path)) if path.suffix == ".toml" else read_json(path)
    except ValueError as error:
        where = text if text.endswith(".toml") else "the text in place of an object"
        raise UsageError(str(error), where=where) from None


def _from_object(option: Option[Any], value: Mapping[str, Any]) -> Any:
    if option in _PRICE_LISTS:
        return ",".join(f"{kind}={price}" for kind, price in sorted(value.items()))
    if not option.multiple:
        raise UsageError(f"{option.name} takes one value, not an object.")
    separator = ": " if option is options.HEADER else "="
    entries = []
    for name, each in value.items():
        text = each if isinstance(each, str) else json.dumps(each)
        entries.append(name if each is None else f"{name}{separator}{text}")
    return entries


def _located(option: Option[Any], item: Any, folder: Path) -> Any:
    """A path that is only found from the working folder is left to that, as a flag's would be."""
    if not isinstance(item, str) or not item.strip() or option.passes_secrets:
        return item
    if option.role is Role.MOUNT and folder != Path.cwd():
        with contextlib.suppress(UsageError), contextlib.chdir(folder):
            mount = Mount.parse(item, option.name)
            return item if Path(item).is_absolute() else f"{mount.source}:{mount.target}"
    beside = folder / as_path(item)
    if option.kind is Path:
        return str(beside) if beside.exists() or not Path(item).exists() else item
    # Some options take a program's name or its path.
    if option.role is Role.COMPRESSION and "/" in item and beside.is_file():
        return str(beside)
    return item
