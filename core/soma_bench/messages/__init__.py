"""Reading the messages of a model call, in any of the three APIs.

Agents and miners write them, so a malformed message is read as far as it goes and never refused.
"""

from soma_bench.messages._chat_view import as_chat, is_shown_to_miners, messages_of, route_of
from soma_bench.messages._conversion import to_blocks, to_chat
from soma_bench.messages._pairing import Unpaired, unpaired
from soma_bench.messages._parts import (
    Outline,
    blocks,
    call_ids,
    media,
    outline,
    result_ids,
    signed_reasoning,
)
from soma_bench.messages._prefix import shared_prefix
from soma_bench.messages._text import prompt_text, text_of

__all__ = [
    "Outline",
    "Unpaired",
    "as_chat",
    "blocks",
    "call_ids",
    "is_shown_to_miners",
    "media",
    "messages_of",
    "outline",
    "prompt_text",
    "result_ids",
    "route_of",
    "shared_prefix",
    "signed_reasoning",
    "text_of",
    "to_blocks",
    "to_chat",
    "unpaired",
]
