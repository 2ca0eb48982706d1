"""A stand-in for the miner's model that costs nothing. Its texts mean nothing."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from soma_bench import ServiceAnswer, Usage, files, miner_model

NOTE = "The model was scripted: its texts and token counts are made up, and nothing was spent."

_BYTES_PER_TOKEN = 4


def answer_all(bodies: Sequence[Mapping[str, Any]], seconds: float) -> list[ServiceAnswer]:
    """The same request always gets the same text, and another request another."""
    return [_reply(body) for body in bodies]


def _reply(body: Mapping[str, Any]) -> ServiceAnswer:
    data = files.dumps(miner_model.plain_messages(body["messages"]))
    whole = f"This is the scripted answer {hashlib.sha256(data).hexdigest()[:8]}."
    text = whole[: body["max_tokens"] * _BYTES_PER_TOKEN]
    usage = Usage(
        input_tokens=len(data) // _BYTES_PER_TOKEN, output_tokens=len(text) // _BYTES_PER_TOKEN
    )
    return miner_model.answer_with(text, model="scripted", was_cut=text != whole, usage=usage)
