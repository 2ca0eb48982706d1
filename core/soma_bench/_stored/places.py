"""Leaving out of a record what depends on the machine: where files lie, and ports on loopback."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from typing import Any

_LOOPBACK_PORT = re.compile(r"\A(\w+://(?:localhost|127(?:\.\d+){3}|\[::1\])):\d+")
_ANY_PORT = ":*"


def placeless(value: Any, paths: Mapping[str, str]) -> Any:
    """Plain JSON, with the hash of its content in place of each of these paths."""
    if not isinstance(value, str) or value in paths:
        return _with_hashes(value, paths)
    try:
        words = shlex.split(value)  # in a command line, a path may need quotes on one machine only
    except ValueError:
        words = [value]
    by_content = _with_hashes(words, paths)
    return value if by_content == words else by_content


def _with_hashes(value: Any, paths: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        # As pairs, since two files may have one content.
        return sorted((_with_hashes(list(pair), paths) for pair in value.items()), key=repr)
    if isinstance(value, list):
        return [_with_hashes(each, paths) for each in value]
    if isinstance(value, str):
        return paths.get(value) or with_replaced(value, paths)
    return value


def with_replaced(text: str, paths: Mapping[str, str]) -> str:
    """The text with each absolute path among these replaced by its value."""
    # The longest first, since one may lie inside another.
    for path in sorted(paths, key=len, reverse=True):
        if path.startswith("/") and path in text:
            # /agent is in /agent/lib, but not in /agents or /my/agent.
            around = re.split(rf"(?<![\w./-]){re.escape(path)}(?![\w.-])", text)
            text = paths[path].join(around)
    return text


def with_any_port(url: str) -> str:
    """With `*` for its port if it is on loopback, where a port says nothing about the server."""
    return _LOOPBACK_PORT.sub(rf"\1{_ANY_PORT}", url)


def is_same_url(one: str, other: str) -> bool:
    """Either may be one that `with_any_port` gave."""
    return one in (other, with_any_port(other)) or with_any_port(one) == other
