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
    if isinstance(value, dict):
        # Pairs, since two files may have one content.
        pairs = ([placeless(name, paths), placeless(each, paths)] for name, each in value.items())
        return sorted(pairs, key=repr)
    if isinstance(value, list):
        return [placeless(each, paths) for each in value]
    if not isinstance(value, str) or not paths:
        return value
    if value in paths:
        return paths[value]
    if with_replaced(value, paths) == value:
        return value
    try:
        words = shlex.split(value)  # a path may need quotes on one machine only
    except ValueError:
        words = [value]
    return [with_replaced(word, paths) for word in words]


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
