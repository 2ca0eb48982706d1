"""A message as text: for a person to read, and as a model is charged for it."""

from __future__ import annotations

import json
from collections.abc import Iterator

from soma_bench._wires.parts import MEDIA_TYPES

# In the order in which a model reads them.
_PROMPT_FIELDS = (
    *("reasoning_content", "reasoning_details", "reasoning", "thinking", "summary"),
    *("content", "text", "refusal", "output"),
    *("tool_calls", "function_call", "function", "custom", "name", "arguments", "input"),
)


def text_of(content: object) -> str:
    """A message's `content` as one text. A part without text shows its type, as in `[image]`."""
    if isinstance(content, str):
        return content
    if content is None:
        return ""
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if not isinstance(content, dict):
        return str(content)
    if "text" in content:
        return str(content["text"])
    return f"[{content.get('type', 'part')}]"


def prompt_text(value: object) -> str:
    """All the text that a model reads in a message, a part of one or a list of either.

    That includes reasoning and tool calls, but no ids, media or fields of the agent's own.
    """
    return "\n".join(_prompt_texts(value))


def _prompt_texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _prompt_texts(each)
    elif isinstance(value, dict) and value.get("type") not in MEDIA_TYPES:
        for key in _PROMPT_FIELDS:
            if key not in value:
                continue
            if key == "reasoning" and value.get("reasoning_details"):  # they say the same
                continue
            if key in ("input", "arguments") and isinstance(value[key], dict):
                # With the standard library's spacing, as models write their arguments.
                yield json.dumps(value[key], ensure_ascii=False)
            else:
                yield from _prompt_texts(value[key])
