"""Checking what a context engine returns. OpenClaw would repair or choke on it, unnoticed."""

from collections import Counter
from collections.abc import Sequence

from soma_bench import Message, MinerError
from soma_bench.messages import Outline, Unpaired, blocks, unpaired

_ROLES = ("user", "assistant", "toolResult")


def checked(returned: object, shown: Sequence[Message]) -> list[Message]:
    """The messages to send. A flaw that those which it was shown had too is not the engine's."""
    if not isinstance(returned, list) or not returned:
        raise MinerError("Its assemble returned no list of messages.")
    if returned == shown:
        return returned
    messages = [_message(each, index) for index, each in enumerate(returned)]
    if new_flaws := _unpaired(messages) - _unpaired(shown):
        flaw = next(iter(new_flaws))
        if flaw.lacks == "result":
            raise MinerError(f"It returned the tool call {flaw.call_id!r} without its result.")
        raise MinerError(f"It returned the result of {flaw.call_id!r} without its tool call.")
    return messages


def _message(message: object, index: int) -> Message:
    if not isinstance(message, dict) or message.get("role") not in _ROLES:
        raise MinerError(f"Its message {index} has no role of {', '.join(_ROLES)}.")
    content = message.get("content")
    if isinstance(content, str):
        if message["role"] == "user":
            return message
        # OpenClaw takes plain text only from the user.
        return message | {"content": [{"type": "text", "text": content}]}
    if not isinstance(content, list) or not all(map(_is_block, content)):
        raise MinerError(f"The content of its message {index} is neither text nor valid blocks.")
    return message


def _is_block(block: object) -> bool:
    match block:
        case {"type": "text", "text": str()} | {"type": "toolCall", "id": str(), "name": str()}:
            return True
        case {"type": str(kind)}:
            return kind not in ("text", "toolCall")
    return False


def _unpaired(messages: Sequence[Message]) -> Counter[Unpaired]:
    return Counter(unpaired(map(_outline, messages)))


def _outline(message: Message) -> Outline:
    """Of a message in OpenClaw's own format, which is none of the providers'."""
    role = message["role"]
    if role == "toolResult":
        return Outline(role, result_ids=(str(message.get("toolCallId")),))
    return Outline(role, call_ids=tuple(call["id"] for call in blocks(message, "toolCall")))
