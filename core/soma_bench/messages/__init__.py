"""Reading the messages of a model call, in any of the three APIs.

Agents and miners write them, so a malformed message is read as far as it goes and never refused.
"""

from soma_bench._wires.cache_marks import unmarked
from soma_bench._wires.conversion import to_blocks, to_chat
from soma_bench._wires.parts import (
    Outline,
    blocks,
    call_ids,
    media,
    outline,
    result_ids,
    signed_reasoning,
)
from soma_bench._wires.text import prompt_text, text_of
from soma_bench.messages._chat_view import (
    as_chat,
    messages_of,
    preamble_of,
    route_of,
    unseen_history,
    with_messages,
)
from soma_bench.messages._pairing import Unpaired, unpaired
from soma_bench.messages._prefix import shared_prefix

__all__ = [
    "Outline",
    "Unpaired",
    "as_chat",
    "blocks",
    "call_ids",
    "media",
    "messages_of",
    "outline",
    "preamble_of",
    "prompt_text",
    "result_ids",
    "route_of",
    "shared_prefix",
    "signed_reasoning",
    "text_of",
    "to_blocks",
    "to_chat",
    "unmarked",
    "unpaired",
    "unseen_history",
    "with_messages",
]
