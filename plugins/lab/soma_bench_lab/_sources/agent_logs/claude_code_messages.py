"""How Claude Code makes messages of the lines that lie between two replies."""

from __future__ import annotations

import re

from soma_bench import Message

_REMINDER = re.compile(r"<system-reminder>\n(.*)\n</system-reminder>", re.DOTALL)
# Any other model, known to it or not, gets most of its notes as `system` messages.
_TAKES_NO_SYSTEM_ROLE = re.compile(r"claude-(3|(opus|sonnet|haiku)-4(?![-.][89]\b))")
_ALWAYS_IN_THE_USERS_NAME = ("instructions", "session_context", "remote_session_change")


def content_blocks(content: object) -> list[Message]:
    """A message's content as blocks. Raises `ValueError`."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list) or not all(isinstance(each, dict) for each in content):
        raise ValueError("its content is neither text nor a list of blocks")
    return list(content)


def between_replies(
    results: list[Message], notes: list[tuple[str, Message]], said: list[Message], model: str
) -> list[Message]:
    """The messages for tool results, the agent's notes with their kinds, and the user's blocks."""
    as_system: list[str] = []
    as_user: list[Message] = []
    for kind, block in notes:
        reminder = _REMINDER.fullmatch(str(block.get("text")))
        is_users = kind in _ALWAYS_IN_THE_USERS_NAME or _TAKES_NO_SYSTEM_ROLE.search(model)
        if reminder and not is_users:
            as_system.append(reminder[1].strip())
        else:
            as_user.append(block)
    if results:
        texts = [each["text"] for each in as_user if _is_text(each)]
        others = [each for each in as_user if not _is_text(each)]
        blocks = [*results[:-1], _with_notes(results[-1], texts), *others, *said]
    else:
        blocks = _joined(as_user, said)
    messages = [_user(blocks)] if blocks else []
    if as_system:
        messages.append({"role": "system", "content": "\n\n".join(as_system)})
    return messages


def _with_notes(result: Message, notes: list[str]) -> Message:
    """They go inside the last tool result, where a miner sees them."""
    if not notes:
        return result
    content = result.get("content") or ""
    if isinstance(content, str):
        return result | {"content": "\n\n".join(filter(None, [content.strip(), *notes]))}
    return result | {"content": _joined(content, content_blocks("\n\n".join(notes)))}


def _joined(first: list[Message], second: list[Message]) -> list[Message]:
    """Where two texts meet, the first gets a line end."""
    if first and second and _is_text(first[-1]) and _is_text(second[0]):
        first = [*first[:-1], first[-1] | {"text": first[-1]["text"] + "\n"}]
    return [*first, *second]


def _user(blocks: list[Message]) -> Message:
    if len(blocks) == 1 and _is_text(blocks[0]):
        return {"role": "user", "content": blocks[0]["text"]}
    return {"role": "user", "content": blocks}


def _is_text(block: Message) -> bool:
    return block.get("type") == "text" and isinstance(block.get("text"), str)
