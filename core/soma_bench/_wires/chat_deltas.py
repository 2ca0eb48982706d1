"""Joining the deltas of a Chat Completions stream, in the ways that servers cut them."""

from __future__ import annotations

import contextlib
from typing import Any

from soma_bench._wires.api import Body, Json, dig
from soma_bench.files import loads

# Servers repeat these in every delta. Any other text comes in pieces.
_LABELS = ("role", "id", "type", "name", "format")


def add_delta(whole: Json, delta: Body) -> None:
    """Join a delta to what came before, field by field, so that unknown fields are kept too."""
    for name, piece in delta.items():
        so_far = whole.get(name)
        # Mistral changes between text and a list of parts within one reply.
        if name == "content" and list in (type(so_far), type(piece)):
            so_far = whole[name] = _as_parts(so_far)
            piece = _as_parts(piece)
        if isinstance(piece, list):
            if not isinstance(so_far, list):
                whole[name] = []
            for item in piece:
                _add_item(whole[name], item)
        elif isinstance(piece, dict) and isinstance(so_far, dict):
            add_delta(so_far, piece)
        elif isinstance(piece, str) and isinstance(so_far, str) and name not in _LABELS:
            whole[name] = so_far + piece
        elif piece or so_far is None:  # an empty piece never wipes what came before
            whole[name] = piece


def _as_parts(content: object) -> list[Any]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _add_item(items: list[Any], item: object) -> None:
    """Continue the tool call, text or reasoning that this piece belongs to, or begin one."""
    if isinstance(item, dict):
        begun = [each for each in items if isinstance(each, dict)]
        same_id = [each for each in begun if item.get("id") and each.get("id") == item["id"]]
        if any(_repeats(each, item) for each in same_id):
            return
        for earlier in reversed(same_id or begun):
            if _continues(earlier, item):
                add_delta(earlier, item)
                return
    items.append(item)


def _repeats(call: Json, piece: Json) -> bool:
    """A call that is sent once more at the stream's end must not be run twice."""
    return piece.get("function") == call.get("function") and _has_all_arguments(call)


def _continues(earlier: Json, piece: Json) -> bool:
    if "index" in piece and piece["index"] != earlier.get("index"):
        return False
    # The index alone is not enough: some servers give every item the index 0.
    if _differ(earlier, piece, "type"):
        return False
    if "function" in piece:
        return _continues_call(earlier, piece)
    has_place = "index" in piece or piece.get("type") in ("text", "thinking")
    return has_place and not _differ(earlier, piece, "id")


def _continues_call(earlier: Json, piece: Json) -> bool:
    """Nor is the id enough: some servers give all calls the same, and some each piece its own."""
    arguments = dig(piece, "function", "arguments")
    if not dig(piece, "function", "name"):
        return bool(arguments) or not _differ(earlier, piece, "id")
    begins_anew = str(arguments).startswith("{") and _has_all_arguments(earlier)
    return not (begins_anew or _differ(earlier, piece, "id"))


def _has_all_arguments(call: Json) -> bool:
    arguments = dig(call, "function", "arguments")
    with contextlib.suppress(ValueError):
        return isinstance(loads(arguments) if isinstance(arguments, str) else arguments, dict)
    return False


def _differ(earlier: Json, piece: Json, name: str) -> bool:
    return bool(piece.get(name) and earlier.get(name) and piece[name] != earlier[name])
